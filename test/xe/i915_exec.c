/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The i915 ioctls that make contexts, submit batches to them and wait for the
 * end. The driver gives a context one engine, so it is a queue here.
 */

#include "clock.h"
#include "i915.h"
#include "queue.h"
#include "report.h"

int i915_ioctl_context_create(xe_node_t *node, void *arg)
{
    i915_context_create_args_t *args = arg;
    xe_queue_create_args_t create    = {0};
    int result;

    for (const i915_extension_t *at = args->settings; at != NULL;
         at                         = at->next) {
        const i915_context_setting_t *setting = (const void *)at;

        if (setting->param.name == I915_CONTEXT_VM) {
            create.vm = setting->param.value;
        }
    }
    if (create.vm == 0) {
        return xe_refuse("GEM_CONTEXT_CREATE without an address space");
    }

    result        = xe_ioctl_queue_create(node, &create);
    args->context = create.queue;
    return result;
}

int i915_ioctl_context_destroy(xe_node_t *node, void *arg)
{
    const i915_context_destroy_args_t *args = arg;

    return xe_ioctl_queue_destroy(node,
                                  &(xe_destroy_args_t){.id = args->context});
}

/* The driver asks for more, and does without. */
int i915_ioctl_context_getparam(xe_node_t *node, void *arg)
{
    i915_context_param_args_t *args = arg;

    if (args->name != I915_CONTEXT_ADDRESS_SPACE_SIZE) {
        return -EINVAL;
    }

    args->value = UINT64_C(1) << node->model->address_bits;
    return 0;
}

int i915_ioctl_reset_stats(xe_node_t *node, void *arg)
{
    i915_reset_stats_args_t *args = arg;
    const xe_queue_t *queue       = xe_table_get(&node->queues, args->context);

    if (queue == NULL) {
        return -ENOENT;
    }

    args->batches_running = xe_queue_is_banned(queue);
    return 0;
}

static int i915_exec_place(const xe_node_t *node, xe_vm_t *vm,
                           const i915_exec_object_t *entry)
{
    xe_object_t *object = xe_table_get(&node->objects, entry->handle);
    xe_mapping_t mapping;

    if (object == NULL) {
        return -ENOENT;
    }

    mapping = (xe_mapping_t){
            .start  = xe_vm_unsigned(node->model, entry->gpu_address),
            .length = object->size,
            .bytes  = object->bytes,
            .object = object};
    return xe_vm_map(vm, &mapping);
}

/*
 * Linux's own driver promises a batch only the objects that it lists, so each
 * gets an address space of just those.
 */
static int i915_exec_with_list(const xe_node_t *node, xe_queue_t *queue,
                               const i915_exec_args_t *args, xe_batch_t *batch)
{
    int result = 0;

    batch->vm = xe_vm_create(node->model);
    if (batch->vm == NULL) {
        return -ENOMEM;
    }

    for (uint32_t i = 0; (result == 0) && (i < args->count); i++) {
        result = i915_exec_place(node, batch->vm, &args->objects[i]);
    }
    if (result == 0) {
        result = xe_queue_submit(queue, batch);
    }
    xe_vm_release(batch->vm);
    return result;
}

int i915_ioctl_exec(xe_node_t *node, void *arg)
{
    const i915_exec_args_t *args = arg;
    xe_queue_t *queue            = xe_table_get(&node->queues, args->context);
    const i915_fence_t *fence    = NULL;
    xe_batch_t batch             = {0};

    if (queue == NULL) {
        return -ENOENT;
    }
    if ((args->count == 0) || (args->flags & I915_EXEC_BATCH_FIRST)) {
        return xe_refuse("GEM_EXECBUFFER2 whose last object is not the batch");
    }

    batch.address =
            args->objects[args->count - 1].gpu_address + args->batch_offset;
    if (node->model->kernel == XE_KERNEL_I915) {
        return i915_exec_with_list(node, queue, args, &batch);
    }

    if (args->flags & I915_EXEC_HAS_EXTENSIONS) {
        fence = i915_find_extension(args->extensions, I915_EXEC_INTEL_FENCE);
    }
    if (fence != NULL) {
        batch.fence_address = fence->gpu_address;
        batch.fence_value   = fence->value;
    }
    return xe_queue_submit(queue, &batch);
}

/* Besides its handle, only the batches that list an object hold it. */
int i915_ioctl_wait(xe_node_t *node, void *arg)
{
    const i915_wait_args_t *args = arg;
    uint64_t start_ns            = xe_clock_ns(CLOCK_MONOTONIC);

    for (;;) {
        const xe_object_t *object = xe_table_get(&node->objects, args->handle);

        if (object == NULL) {
            return -ENOENT;
        }
        if ((node->model->kernel != XE_KERNEL_I915) ||
            (object->references == 1)) {
            return 0;
        }
        if (!xe_exec_pause(node, start_ns, args->timeout_ns)) {
            return -ETIME;
        }
    }
}

int i915_ioctl_wait_fence(xe_node_t *node, void *arg)
{
    const i915_wait_fence_args_t *args = arg;
    bool has_context    = !(args->flags & I915_WAIT_INTEL_NO_CONTEXT);
    xe_wait_args_t wait = {.fence      = args->fence,
                           .comparison = args->comparison ^
                                         I915_WAIT_INTEL_COMPARISON,
                           .flags = args->flags & ~I915_WAIT_INTEL_NO_CONTEXT,
                           .value = args->value,
                           .mask  = args->mask,
                           .timeout_ns = args->timeout_ns,
                           .queue      = has_context ? args->context : 0};

    return xe_ioctl_wait_user_fence(node, &wait);
}
