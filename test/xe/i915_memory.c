/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The i915 ioctls that make buffer objects and address spaces, and bind the one
 * into the other.
 */

#include "i915.h"
#include "vm.h"

#include <errno.h>
#include <sys/param.h>

/* xe has a bit for system memory, and then one for each tile's. */
static uint32_t i915_memory_region_mask(const i915_part_t *regions,
                                        uint32_t count)
{
    uint32_t mask = 0;

    for (uint32_t i = 0; i < count; i++) {
        bool is_vram = regions[i].kind == I915_REGION_VRAM;

        mask |= 1u << (is_vram ? XE_REGION_VRAM + regions[i].instance :
                                 XE_REGION_SYSTEM);
    }
    return mask;
}

static uint32_t i915_memory_placement(const i915_extension_t *extensions)
{
    const i915_create_regions_t *own =
            i915_find_extension(extensions, I915_CREATE_REGIONS);
    const i915_create_setting_t *intel =
            i915_find_extension(extensions, I915_CREATE_INTEL_SETTING);

    if (own != NULL) {
        return i915_memory_region_mask(own->regions, own->count);
    }
    if ((intel != NULL) && (intel->name == I915_SETTING_INTEL_REGIONS)) {
        return i915_memory_region_mask(intel->regions, intel->count);
    }
    return 1u << XE_REGION_SYSTEM;
}

static int i915_memory_create(xe_node_t *node, i915_create_args_t *args,
                              const i915_extension_t *extensions)
{
    xe_gem_create_args_t create = {.size = roundup(args->size, XE_PAGE_SIZE),
                                   .regions =
                                           i915_memory_placement(extensions)};
    int result                  = xe_ioctl_gem_create(node, &create);

    args->size   = create.size;
    args->handle = create.handle;
    return result;
}

int i915_ioctl_create(xe_node_t *node, void *arg)
{
    return i915_memory_create(node, arg, NULL);
}

int i915_ioctl_create_ext(xe_node_t *node, void *arg)
{
    i915_create_ext_args_t *args = arg;

    return i915_memory_create(node, &args->plain, args->extensions);
}

int i915_ioctl_userptr(xe_node_t *node, void *arg)
{
    i915_userptr_args_t *args = arg;
    xe_object_t *object;

    if ((args->size == 0) ||
        (((uintptr_t)args->memory | args->size) % XE_PAGE_SIZE != 0)) {
        return -EINVAL;
    }

    object = xe_object_wrap(args->memory, args->size, node->card);
    if (object == NULL) {
        return -ENOMEM;
    }
    return xe_gem_add(node, object, &args->handle);
}

int i915_ioctl_mmap_offset(xe_node_t *node, void *arg)
{
    i915_mmap_offset_args_t *args = arg;
    xe_mmap_offset_args_t request = {.handle = args->handle};
    int result                    = xe_ioctl_gem_mmap_offset(node, &request);

    args->offset = request.offset;
    return result;
}

int i915_ioctl_vm_create(xe_node_t *node, void *arg)
{
    i915_vm_args_t *args       = arg;
    xe_vm_create_args_t create = {0};
    int result                 = xe_ioctl_vm_create(node, &create);

    args->vm = create.vm;
    return result;
}

int i915_ioctl_vm_destroy(xe_node_t *node, void *arg)
{
    const i915_vm_args_t *args = arg;

    return xe_ioctl_vm_destroy(node, &(xe_destroy_args_t){.id = args->vm});
}

static int i915_memory_bind(xe_node_t *node, const i915_bind_args_t *args,
                            uint32_t action)
{
    const i915_fence_t *fence =
            i915_find_extension(args->extensions, I915_BIND_INTEL_FENCE);
    bool read_only            = args->flags & I915_BIND_READ_ONLY;
    xe_sync_t sync            = {.kind = XE_SYNC_USER_FENCE};
    xe_vm_bind_args_t request = {
            .vm         = args->vm,
            .bind_count = 1,
            .bind  = {.handle    = args->handle,
                      .pat_index = XE_PAT_PLAIN,
                      .offset    = args->offset,
                      .length    = args->length,
                      .gpu_address =
                              xe_vm_unsigned(node->model, args->gpu_address),
                      .action = action,
                      .flags  = read_only ? XE_BIND_READ_ONLY : 0},
            .syncs = &sync};

    if (fence != NULL) {
        request.sync_count = 1;
        sync.cpu_address   = fence->cpu_address;
        sync.value         = fence->value;
    }
    return xe_ioctl_vm_bind(node, &request);
}

int i915_ioctl_vm_bind(xe_node_t *node, void *arg)
{
    return i915_memory_bind(node, arg, XE_BIND_MAP);
}

int i915_ioctl_vm_unbind(xe_node_t *node, void *arg)
{
    return i915_memory_bind(node, arg, XE_BIND_UNMAP);
}
