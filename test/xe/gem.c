/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The ioctls that create, share and map buffer objects.
 */

#include "i915_uapi.h"
#include "ioctl.h"
#include "report.h"
#include "setting.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

/* An object's mmap offset is its handle in the upper bits. No object has
 * handle 0, which stands for the page that the driver writes to in order to
 * flush its writes across PCI. */
#define XE_GEM_OFFSET_SHIFT   32
#define XE_GEM_BARRIER_OFFSET 0

int xe_gem_add(xe_node_t *node, xe_object_t *object, uint32_t *handle)
{
    *handle = xe_table_add(&node->objects, object);
    if (*handle == 0) {
        xe_object_release(object);
        return -ENOMEM;
    }
    return 0;
}

/*
 * All memory is the host's, so placement hardly matters. Linux's own i915 lends
 * another card only what it may move to system memory, though.
 */
int xe_ioctl_gem_create(xe_node_t *node, void *arg)
{
    xe_gem_create_args_t *args = arg;
    bool is_private            = (node->model->kernel == XE_KERNEL_I915) &&
                                 !(args->regions & (1u << XE_REGION_SYSTEM));
    xe_object_t *object;
    int result;

    if (args->extensions != NULL) {
        return xe_refuse("GEM_CREATE with an extension");
    }
    if ((args->size == 0) || (args->size % XE_PAGE_SIZE != 0)) {
        return -EINVAL;
    }

    result = xe_object_create(args->size, node->card, is_private, &object);
    if (result != 0) {
        return result;
    }

    object->tiles = args->regions >> XE_REGION_VRAM;
    object->awaits_vram =
            (object->tiles != 0) && (args->flags & XE_CREATE_DEFER_BACKING);
    return xe_gem_add(node, object, &args->handle);
}

uint64_t xe_gem_vram_used(const xe_node_t *node, unsigned tile)
{
    uint64_t used = 0;

    for (uint32_t handle = 1; handle <= node->objects.capacity; handle++) {
        const xe_object_t *object = xe_table_get(&node->objects, handle);

        if ((object != NULL) && (object->tiles & (1u << tile))) {
            used += object->size;
        }
    }
    return MIN(used, node->model->vram_size);
}

int xe_ioctl_gem_close(xe_node_t *node, void *arg)
{
    const xe_gem_close_args_t *args = arg;
    xe_object_t *object = xe_table_remove(&node->objects, args->handle);

    if (object == NULL) {
        return -EINVAL;
    }

    xe_object_release(object);
    return 0;
}

/*
 * Nothing goes wrong here, where all memory is the host's, so a line is the
 * only way to show the cost.
 */
static void xe_gem_back_for_export(xe_object_t *object)
{
    if (object->awaits_vram &&
        xe_setting_is_on("XE_EMULATION_REPORT_UNBOUND")) {
        xe_report("export of %" PRIu64 " bytes of VRAM that were never bound: "
                  "Linux 6.18 backs them with host RAM",
                  object->size);
    }
    object->awaits_vram = false;
}

int xe_ioctl_handle_to_fd(xe_node_t *node, void *arg)
{
    xe_prime_args_t *args = arg;
    xe_object_t *object   = xe_table_get(&node->objects, args->handle);
    int fd;

    if (object == NULL) {
        return -ENOENT;
    }

    fd = xe_object_export(object, args->open_flags);
    if (fd < 0) {
        return fd;
    }

    xe_gem_back_for_export(object);
    args->fd = fd;
    return 0;
}

/* Returns the handle that the node has for the file, or 0. */
static uint32_t xe_gem_find(const xe_node_t *node, int fd)
{
    struct stat status;

    if (fstat(fd, &status) != 0) {
        return 0;
    }

    for (uint32_t handle = 1; handle <= node->objects.capacity; handle++) {
        const xe_object_t *object = xe_table_get(&node->objects, handle);

        if ((object != NULL) && (object->inode == status.st_ino) &&
            (object->device == status.st_dev)) {
            return handle;
        }
    }
    return 0;
}

/*
 * An object has one handle however often it is imported, and the driver counts
 * on that.
 */
int xe_ioctl_fd_to_handle(xe_node_t *node, void *arg)
{
    xe_prime_args_t *args = arg;
    xe_object_t *object;
    int result;

    args->handle = xe_gem_find(node, args->fd);
    if (args->handle != 0) {
        return 0;
    }

    result = xe_object_import(args->fd, &object);
    if (result != 0) {
        return result;
    }
    if (object->is_private && (object->card != node->card)) {
        xe_object_release(object);
        return -EOPNOTSUPP;
    }
    return xe_gem_add(node, object, &args->handle);
}

int xe_ioctl_gem_mmap_offset(xe_node_t *node, void *arg)
{
    xe_mmap_offset_args_t *args = arg;

    if (args->flags == XE_MMAP_PCI_BARRIER) {
        args->offset = XE_GEM_BARRIER_OFFSET;
        return 0;
    }
    if (args->flags != 0) {
        return xe_refuse("GEM_MMAP_OFFSET with flags 0x%x", args->flags);
    }
    if (xe_table_get(&node->objects, args->handle) == NULL) {
        return -ENOENT;
    }

    args->offset = (uint64_t)args->handle << XE_GEM_OFFSET_SHIFT;
    return 0;
}

/*
 * Linux maps another card's object, and answers each access with SIGBUS. So it
 * does beyond the end of a file.
 */
static int xe_gem_open_object(const xe_node_t *node, const xe_object_t *object)
{
    int fd;

    if (object->card == node->card) {
        return xe_object_export(object, O_CLOEXEC);
    }

    fd = memfd_create("xe-foreign", MFD_CLOEXEC);
    return (fd < 0) ? -errno : fd;
}

int xe_gem_open_offset(xe_node_t *node, uint64_t offset)
{
    const xe_object_t *object;
    int fd;

    if ((offset == XE_GEM_BARRIER_OFFSET) ||
        (offset == I915_INTEL_BARRIER_OFFSET)) {
        fd = open("/dev/zero", O_RDWR | O_CLOEXEC);
        return (fd < 0) ? -errno : fd;
    }
    if (offset % (UINT64_C(1) << XE_GEM_OFFSET_SHIFT) != 0) {
        return -EINVAL;
    }

    pthread_mutex_lock(&node->lock);
    object = xe_table_get(&node->objects, offset >> XE_GEM_OFFSET_SHIFT);
    fd     = (object == NULL) ? -EINVAL : xe_gem_open_object(node, object);
    pthread_mutex_unlock(&node->lock);
    return fd;
}
