/*
 * The kernel's side of a render node. Any thread may call xe_ioctl and
 * xe_gem_open_offset. Everything here returns a negative errno on failure.
 */

#ifndef XE_IOCTL_H
#define XE_IOCTL_H

#include "node.h"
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

/* The card's memory that this open node has taken. Needs the node's lock. */
uint64_t xe_gem_vram_used(const xe_node_t *node);

#endif
