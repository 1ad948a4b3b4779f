/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ioctl.h"
#include "i915.h"
#include "report.h"

#include <linux/ioctl.h>

typedef struct {
    const char *name;
    int (*handler)(xe_node_t *node, void *arg);
    size_t size;      /* of the argument, which tells an ioctl's forms apart */
    unsigned kernels; /* a bit for each that has it */
    uint8_t number;
} xe_ioctl_t;

enum {
    XE_IN_XE    = 1 << XE_KERNEL_XE,
    XE_IN_INTEL = 1 << XE_KERNEL_I915_INTEL,
    XE_IN_I915  = (1 << XE_KERNEL_I915) | XE_IN_INTEL
};

#define XE_SHARED(name, handler, type) \
    {#name, handler, sizeof(type), XE_IN_XE | XE_IN_I915, XE_IOCTL_##name}
#define XE_ANSWERED(name, handler, type) \
    {#name, handler, sizeof(type), XE_IN_XE, XE_IOCTL_##name}
#define XE_REFUSED(name) {#name, NULL, 0, XE_IN_XE, XE_IOCTL_##name}
#define XE_I915(name, handler, type) \
    {#name, handler, sizeof(type), XE_IN_I915, I915_IOCTL_##name}
#define XE_INTEL(name, handler, type) \
    {#name, handler, sizeof(type), XE_IN_INTEL, I915_IOCTL_##name}

/*
 * For hints: all memory is alike here, and each queue has a thread to itself.
 */
static int xe_ioctl_no_effect(xe_node_t *node, void *arg)
{
    return 0;
}

static const xe_ioctl_t xe_ioctls[] = {
        XE_SHARED(VERSION, xe_ioctl_version, xe_version_args_t),
        XE_SHARED(GEM_CLOSE, xe_ioctl_gem_close, xe_gem_close_args_t),
        XE_SHARED(PRIME_HANDLE_TO_FD, xe_ioctl_handle_to_fd, xe_prime_args_t),
        XE_SHARED(PRIME_FD_TO_HANDLE, xe_ioctl_fd_to_handle, xe_prime_args_t),

        XE_ANSWERED(DEVICE_QUERY, xe_ioctl_device_query, xe_query_args_t),
        XE_ANSWERED(GEM_CREATE, xe_ioctl_gem_create, xe_gem_create_args_t),
        XE_ANSWERED(GEM_MMAP_OFFSET, xe_ioctl_gem_mmap_offset,
                    xe_mmap_offset_args_t),
        XE_ANSWERED(VM_CREATE, xe_ioctl_vm_create, xe_vm_create_args_t),
        XE_ANSWERED(VM_DESTROY, xe_ioctl_vm_destroy, xe_destroy_args_t),
        XE_ANSWERED(VM_BIND, xe_ioctl_vm_bind, xe_vm_bind_args_t),
        XE_ANSWERED(EXEC_QUEUE_CREATE, xe_ioctl_queue_create,
                    xe_queue_create_args_t),
        XE_ANSWERED(EXEC_QUEUE_DESTROY, xe_ioctl_queue_destroy,
                    xe_destroy_args_t),
        XE_ANSWERED(EXEC_QUEUE_GET_PROPERTY, xe_ioctl_queue_get_property,
                    xe_queue_property_args_t),
        XE_ANSWERED(EXEC, xe_ioctl_exec, xe_exec_args_t),
        XE_ANSWERED(WAIT_USER_FENCE, xe_ioctl_wait_user_fence, xe_wait_args_t),
        XE_REFUSED(OBSERVATION),
        XE_REFUSED(MADVISE),
        XE_REFUSED(VM_QUERY_MEM_RANGE_ATTRS),
        XE_REFUSED(EXEC_QUEUE_SET_PROPERTY),
        XE_REFUSED(VM_GET_PROPERTY),

        XE_I915(GETPARAM, i915_ioctl_getparam, i915_getparam_args_t),
        XE_I915(QUERY, i915_ioctl_query, i915_query_args_t),
        XE_I915(REG_READ, i915_ioctl_reg_read, i915_register_args_t),
        XE_I915(GEM_CREATE, i915_ioctl_create, i915_create_args_t),
        XE_I915(GEM_CREATE_EXT, i915_ioctl_create_ext, i915_create_ext_args_t),
        XE_I915(GEM_USERPTR, i915_ioctl_userptr, i915_userptr_args_t),
        XE_I915(GEM_MMAP_OFFSET, i915_ioctl_mmap_offset,
                i915_mmap_offset_args_t),
        XE_I915(GEM_SET_DOMAIN, xe_ioctl_no_effect, i915_set_domain_args_t),
        XE_I915(GEM_VM_CREATE, i915_ioctl_vm_create, i915_vm_args_t),
        XE_I915(GEM_VM_DESTROY, i915_ioctl_vm_destroy, i915_vm_args_t),
        XE_I915(GEM_CONTEXT_CREATE, i915_ioctl_context_create,
                i915_context_create_args_t),
        XE_I915(GEM_CONTEXT_DESTROY, i915_ioctl_context_destroy,
                i915_context_destroy_args_t),
        XE_I915(GEM_CONTEXT_GETPARAM, i915_ioctl_context_getparam,
                i915_context_param_args_t),
        XE_I915(GEM_CONTEXT_SETPARAM, xe_ioctl_no_effect,
                i915_context_param_args_t),
        XE_I915(GET_RESET_STATS, i915_ioctl_reset_stats,
                i915_reset_stats_args_t),
        XE_I915(GEM_EXECBUFFER2, i915_ioctl_exec, i915_exec_args_t),
        XE_I915(GEM_WAIT, i915_ioctl_wait, i915_wait_args_t),

        XE_INTEL(GEM_CREATE, i915_ioctl_create_ext, i915_create_ext_args_t),
        XE_INTEL(INTEL_VM_BIND, i915_ioctl_vm_bind, i915_bind_args_t),
        XE_INTEL(INTEL_VM_UNBIND, i915_ioctl_vm_unbind, i915_bind_args_t),
        XE_INTEL(INTEL_VM_ADVISE, xe_ioctl_no_effect, i915_advise_args_t),
        XE_INTEL(INTEL_VM_PREFETCH, xe_ioctl_no_effect, i915_prefetch_args_t),
        XE_INTEL(INTEL_WAIT_USER_FENCE, i915_ioctl_wait_fence,
                 i915_wait_fence_args_t),
        XE_INTEL(INTEL_GET_RESET_STATS, i915_ioctl_reset_stats,
                 i915_intel_reset_stats_args_t),
        {0}};

/* Returns the form of that size if there is one, or else any, or NULL. */
static const xe_ioctl_t *xe_ioctl_find(xe_kernel_t kernel, uint32_t request)
{
    const xe_ioctl_t *found = NULL;

    for (const xe_ioctl_t *entry = xe_ioctls; entry->name != NULL; entry++) {
        if ((entry->number == _IOC_NR(request)) &&
            (entry->kernels & (1u << kernel)) &&
            ((found == NULL) || (entry->size == _IOC_SIZE(request)))) {
            found = entry;
        }
    }
    return found;
}

int xe_ioctl(xe_node_t *node, uint32_t request, void *arg)
{
    const xe_ioctl_t *entry = xe_ioctl_find(node->model->kernel, request);
    int result;

    if ((_IOC_TYPE(request) != XE_IOCTL_TYPE) || (entry == NULL)) {
        return xe_refuse("ioctl of unknown name (0x%08x)", request);
    }
    if (entry->handler == NULL) {
        return xe_refuse("ioctl %s", entry->name);
    }
    if (_IOC_SIZE(request) != entry->size) {
        return xe_refuse("ioctl %s with an argument of %u bytes", entry->name,
                         _IOC_SIZE(request));
    }

    pthread_mutex_lock(&node->lock);
    result = entry->handler(node, arg);
    pthread_mutex_unlock(&node->lock);
    return result;
}
