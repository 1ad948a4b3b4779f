#include "ioctl.h"
#include "report.h"

#include <linux/ioctl.h>

typedef struct {
    const char *name;
    int (*handler)(xe_node_t *node, void *arg);
    size_t size; /* of the argument */
} xe_ioctl_t;

#define XE_ANSWERED(name, handler, type) \
    [XE_IOCTL_##name] = {#name, handler, sizeof(type)}
#define XE_REFUSED(name) [XE_IOCTL_##name] = {#name, NULL, 0}

static const xe_ioctl_t xe_ioctls[_IOC_NRMASK + 1] = {
        XE_ANSWERED(VERSION, xe_ioctl_version, xe_version_args_t),
        XE_ANSWERED(GEM_CLOSE, xe_ioctl_gem_close, xe_gem_close_args_t),
        XE_ANSWERED(PRIME_HANDLE_TO_FD, xe_ioctl_handle_to_fd, xe_prime_args_t),
        XE_ANSWERED(PRIME_FD_TO_HANDLE, xe_ioctl_fd_to_handle, xe_prime_args_t),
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
        XE_REFUSED(VM_GET_PROPERTY)};

int xe_ioctl(xe_node_t *node, uint32_t request, void *arg)
{
    const xe_ioctl_t *entry = &xe_ioctls[_IOC_NR(request)];
    int result;

    if ((_IOC_TYPE(request) != XE_IOCTL_TYPE) || (entry->name == NULL)) {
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
