/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The ioctls that make address spaces and bind memory into them. A bind is
 * complete when its ioctl returns.
 */

#include "ioctl.h"
#include "report.h"
#include "setting.h"
#include "vm.h"

#include <sys/mman.h>

#define XE_BIND_KNOWN_FLAGS \
    (XE_BIND_READ_ONLY | XE_BIND_IMMEDIATE | XE_BIND_DUMPABLE | \
     XE_BIND_DECOMPRESS)

/* What Linux makes of Xe2's 32 PAT indexes, with a bit for each index. */
#define XE_PAT_COUNT      32
#define XE_PAT_COHERENT   0xccc000b6u /* 1 2 4 5 7 22 23 26 27 30 31 */
#define XE_PAT_COMPRESSED 0x2220de00u /* 9 10 11 12 14 15 21 25 29 */

static bool xe_bind_pat_is(const xe_bind_t *bind, uint32_t indexes)
{
    return (bind->pat_index < XE_PAT_COUNT) &&
           ((indexes >> bind->pat_index) & 1);
}

int xe_ioctl_vm_create(xe_node_t *node, void *arg)
{
    xe_vm_create_args_t *args = arg;
    xe_vm_t *vm;

    if (args->extensions != NULL) {
        return xe_refuse("VM_CREATE with an extension");
    }
    if (args->flags & ~XE_VM_LONG_RUNNING) {
        return xe_refuse("VM_CREATE with flags 0x%x", args->flags);
    }

    vm = xe_vm_create(node->model);
    if (vm == NULL) {
        return -ENOMEM;
    }

    args->vm = xe_table_add(&node->vms, vm);
    if (args->vm == 0) {
        xe_vm_release(vm);
        return -ENOMEM;
    }
    return 0;
}

int xe_ioctl_vm_destroy(xe_node_t *node, void *arg)
{
    const xe_destroy_args_t *args = arg;
    xe_vm_t *vm                   = xe_table_remove(&node->vms, args->id);

    if (vm == NULL) {
        return -ENOENT;
    }

    xe_vm_release(vm);
    return 0;
}

static int xe_bind_map(xe_vm_t *vm, const xe_bind_t *bind, char *bytes,
                       xe_object_t *object)
{
    xe_mapping_t mapping = {.start     = bind->gpu_address,
                            .length    = bind->length,
                            .bytes     = bytes,
                            .object    = object,
                            .read_only = bind->flags & XE_BIND_READ_ONLY,
                            .compressed =
                                    xe_bind_pat_is(bind, XE_PAT_COMPRESSED)};

    return xe_vm_map(vm, &mapping);
}

/*
 * Compressed bytes outlast the binding that wrote them, so unbinding or a plain
 * bind changes nothing.
 */
static int xe_bind_track_compression(xe_object_t *object, const xe_bind_t *bind)
{
    bool compressed = xe_bind_pat_is(bind, XE_PAT_COMPRESSED);

    if (object->is_imported ||
        !(compressed || (bind->flags & XE_BIND_DECOMPRESS))) {
        return 0;
    }
    return xe_object_set_compressed(object, compressed);
}

static int xe_bind_object(xe_node_t *node, xe_vm_t *vm, const xe_bind_t *bind)
{
    xe_object_t *object = xe_table_get(&node->objects, bind->handle);
    int result;

    if (object == NULL) {
        return -ENOENT;
    }
    if ((bind->length > object->size) ||
        (bind->offset > object->size - bind->length)) {
        return -EINVAL;
    }
    /*
     * Linux cannot know how another card's object is cached. An import on the
     * object's own card is the original, and is exempt.
     */
    if ((object->card != node->card) &&
        !xe_bind_pat_is(bind, XE_PAT_COHERENT)) {
        return -EINVAL;
    }

    result = xe_bind_map(vm, bind, object->bytes + bind->offset, object);
    if (result != 0) {
        return result;
    }

    object->awaits_vram = false;
    return xe_bind_track_compression(object, bind);
}

static int xe_bind_user_memory(xe_vm_t *vm, const xe_bind_t *bind)
{
    /* This does nothing but fail where a page is not mapped. */
    if (msync(bind->user_memory, bind->length, MS_ASYNC) != 0) {
        return -EFAULT;
    }
    return xe_bind_map(vm, bind, bind->user_memory, NULL);
}

static bool xe_bind_range_is_valid(const xe_node_t *node, const xe_bind_t *bind)
{
    uint64_t limit = UINT64_C(1) << node->model->address_bits;
    uint64_t all   = bind->gpu_address | bind->length | bind->offset;

    return (all % XE_PAGE_SIZE == 0) && (bind->length > 0) &&
           (bind->length <= limit) &&
           (bind->gpu_address <= limit - bind->length);
}

/*
 * The driver probes for decompression, and most kernels say no. Exported memory
 * then stays compressed, which is the harder case and so the default.
 */
static bool xe_bind_can_decompress(const xe_bind_t *bind)
{
    return xe_setting_is_on("XE_EMULATION_DECOMPRESS") &&
           (bind->action == XE_BIND_MAP) &&
           !xe_bind_pat_is(bind, XE_PAT_COMPRESSED);
}

static int xe_bind_apply(xe_node_t *node, xe_vm_t *vm, const xe_bind_t *bind)
{
    if (!xe_bind_range_is_valid(node, bind) ||
        ((bind->flags & XE_BIND_DECOMPRESS) && !xe_bind_can_decompress(bind))) {
        return -EINVAL;
    }
    if (bind->extensions != NULL) {
        return xe_refuse("VM_BIND with an extension");
    }
    if (bind->flags & ~XE_BIND_KNOWN_FLAGS) {
        return xe_refuse("VM_BIND with flags 0x%x", bind->flags);
    }

    switch (bind->action) {
    case XE_BIND_MAP:
        return xe_bind_object(node, vm, bind);
    case XE_BIND_MAP_USERPTR:
        return xe_bind_user_memory(vm, bind);
    case XE_BIND_UNMAP:
        return xe_vm_unmap(vm, bind->gpu_address, bind->length);
    default:
        return xe_refuse("VM_BIND with operation %u", bind->action);
    }
}

int xe_ioctl_vm_bind(xe_node_t *node, void *arg)
{
    const xe_vm_bind_args_t *args = arg;
    xe_vm_t *vm                   = xe_table_get(&node->vms, args->vm);
    int result;

    if (vm == NULL) {
        return -ENOENT;
    }
    if (args->bind_count != 1) {
        return xe_refuse("VM_BIND of %u ranges at once", args->bind_count);
    }
    if (!xe_is_user_fence_or_none(args->syncs, args->sync_count)) {
        return xe_refuse("VM_BIND with anything but one user fence");
    }

    result = xe_bind_apply(node, vm, &args->bind);
    if ((result == 0) && (args->sync_count > 0)) {
        __atomic_store_n(args->syncs->cpu_address, args->syncs->value,
                         __ATOMIC_RELEASE);
    }
    return result;
}
