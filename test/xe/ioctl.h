/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The kernel's side of a render node. Any thread may call xe_ioctl and
 * xe_gem_open_offset. Everything here returns a negative errno on failure.
 */

#ifndef XE_IOCTL_H
#define XE_IOCTL_H

#include "node.h"
#include "object.h"
#include "uapi.h"

int xe_ioctl(xe_node_t *node, uint32_t request, void *arg);

/*
 * Returns a new fd for the memory that an mmap offset of the node stands for,
 * from its start.
 */
int xe_gem_open_offset(xe_node_t *node, uint64_t offset);

/* The only way of synchronizing that the driver uses. */
static inline bool xe_is_user_fence_or_none(const xe_sync_t *syncs,
                                            uint32_t count)
{
    return (count == 0) ||
           ((count == 1) && (syncs->kind == XE_SYNC_USER_FENCE));
}

/*
 * The bytes of an answer that has a count, and room for more entries than that
 */
#define XE_LIST_SIZE(list) \
    (sizeof(list) - sizeof((list).at) + ((list).count * sizeof(*(list).at)))

/* The handlers, which xe_ioctl calls with the node locked. */

/* card.c */
int xe_ioctl_version(xe_node_t *node, void *arg);
int xe_ioctl_device_query(xe_node_t *node, void *arg);

/* gem.c */
int xe_ioctl_gem_create(xe_node_t *node, void *arg);
int xe_ioctl_gem_close(xe_node_t *node, void *arg);
int xe_ioctl_gem_mmap_offset(xe_node_t *node, void *arg);
int xe_ioctl_handle_to_fd(xe_node_t *node, void *arg);
int xe_ioctl_fd_to_handle(xe_node_t *node, void *arg);

/* bind.c */
int xe_ioctl_vm_create(xe_node_t *node, void *arg);
int xe_ioctl_vm_destroy(xe_node_t *node, void *arg);
int xe_ioctl_vm_bind(xe_node_t *node, void *arg);

/* exec.c */
int xe_ioctl_queue_create(xe_node_t *node, void *arg);
int xe_ioctl_queue_destroy(xe_node_t *node, void *arg);
int xe_ioctl_queue_get_property(xe_node_t *node, void *arg);
int xe_ioctl_exec(xe_node_t *node, void *arg);
int xe_ioctl_wait_user_fence(xe_node_t *node, void *arg); /* unlocks to sleep */

/* The rest need the node's lock too. */

/* Gives the object a handle, and takes over the reference to it. */
int xe_gem_add(xe_node_t *node, xe_object_t *object, uint32_t *handle);

/* The tile's memory that this open node has taken */
uint64_t xe_gem_vram_used(const xe_node_t *node, unsigned tile);

/*
 * Sleeps unlocked between two polls of a wait. Returns false once its time is
 * up, which a negative timeout never is.
 */
bool xe_exec_pause(xe_node_t *node, uint64_t start_ns, int64_t timeout_ns);

#endif
