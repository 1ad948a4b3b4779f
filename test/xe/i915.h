/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The handlers of i915's ioctls, both Linux's own and those of Intel's
 * out-of-tree driver. xe_ioctl calls them with the node locked. Where xe has
 * the same operation, they put their arguments in its terms.
 */

#ifndef XE_I915_H
#define XE_I915_H

#include "i915_uapi.h"
#include "ioctl.h"

/* Returns the first extension of that name in the chain, or NULL. */
static inline const void *i915_find_extension(const i915_extension_t *chain,
                                              uint32_t name)
{
    while ((chain != NULL) && (chain->name != name)) {
        chain = chain->next;
    }
    return chain;
}

/* i915_card.c */
int i915_ioctl_getparam(xe_node_t *node, void *arg);
int i915_ioctl_query(xe_node_t *node, void *arg);
int i915_ioctl_reg_read(xe_node_t *node, void *arg);

/* i915_memory.c */
int i915_ioctl_create(xe_node_t *node, void *arg);
int i915_ioctl_create_ext(xe_node_t *node, void *arg);
int i915_ioctl_userptr(xe_node_t *node, void *arg);
int i915_ioctl_mmap_offset(xe_node_t *node, void *arg);
int i915_ioctl_vm_create(xe_node_t *node, void *arg);
int i915_ioctl_vm_destroy(xe_node_t *node, void *arg);
int i915_ioctl_vm_bind(xe_node_t *node, void *arg);
int i915_ioctl_vm_unbind(xe_node_t *node, void *arg);

/* i915_exec.c; the waits unlock to sleep */
int i915_ioctl_context_create(xe_node_t *node, void *arg);
int i915_ioctl_context_destroy(xe_node_t *node, void *arg);
int i915_ioctl_context_getparam(xe_node_t *node, void *arg);
int i915_ioctl_reset_stats(xe_node_t *node, void *arg);
int i915_ioctl_exec(xe_node_t *node, void *arg);
int i915_ioctl_wait(xe_node_t *node, void *arg);
int i915_ioctl_wait_fence(xe_node_t *node, void *arg);

#endif
