/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The ioctls that make queues, submit batches to them and wait for the end.
 */

#include "clock.h"
#include "ioctl.h"
#include "queue.h"
#include "report.h"

/* Each queue has a thread to itself, so how they share an engine is moot. */
static int xe_exec_check_settings(const xe_queue_setting_t *setting)
{
    for (; setting != NULL; setting = setting->next) {
        if ((setting->property != XE_QUEUE_PRIORITY) &&
            (setting->property != XE_QUEUE_TIMESLICE)) {
            return xe_refuse("EXEC_QUEUE_CREATE with property %u",
                             setting->property);
        }
    }
    return 0;
}

int xe_ioctl_queue_create(xe_node_t *node, void *arg)
{
    xe_queue_create_args_t *args = arg;
    xe_vm_t *vm                  = xe_table_get(&node->vms, args->vm);
    xe_queue_t *queue;

    if (vm == NULL) {
        return -ENOENT;
    }
    if (xe_exec_check_settings(args->settings) != 0) {
        return -EINVAL;
    }

    queue = xe_queue_create(vm);
    if (queue == NULL) {
        return -ENOMEM;
    }

    args->queue = xe_table_add(&node->queues, queue);
    if (args->queue == 0) {
        xe_queue_destroy(queue);
        return -ENOMEM;
    }
    return 0;
}

int xe_ioctl_queue_destroy(xe_node_t *node, void *arg)
{
    const xe_destroy_args_t *args = arg;
    xe_queue_t *queue             = xe_table_remove(&node->queues, args->id);

    if (queue == NULL) {
        return -ENOENT;
    }

    xe_queue_destroy(queue);
    return 0;
}

int xe_ioctl_queue_get_property(xe_node_t *node, void *arg)
{
    xe_queue_property_args_t *args = arg;
    const xe_queue_t *queue        = xe_table_get(&node->queues, args->queue);

    if (queue == NULL) {
        return -ENOENT;
    }
    if (args->property != XE_QUEUE_IS_BANNED) {
        return xe_refuse("EXEC_QUEUE_GET_PROPERTY of %u", args->property);
    }

    args->value = xe_queue_is_banned(queue);
    return 0;
}

int xe_ioctl_exec(xe_node_t *node, void *arg)
{
    const xe_exec_args_t *args = arg;
    xe_queue_t *queue          = xe_table_get(&node->queues, args->queue);
    xe_batch_t batch           = {.address = args->batch_address};

    if (queue == NULL) {
        return -ENOENT;
    }
    if (args->batch_count != 1) {
        return xe_refuse("EXEC of %u batches at once", args->batch_count);
    }
    if (!xe_is_user_fence_or_none(args->syncs, args->sync_count)) {
        return xe_refuse("EXEC with anything but one user fence");
    }

    if (args->sync_count > 0) {
        batch.fence_address = args->syncs->gpu_address;
        batch.fence_value   = args->syncs->value;
    }
    return xe_queue_submit(queue, &batch);
}

static bool xe_exec_fence_is_reached(const xe_wait_args_t *args)
{
    uint64_t seen = __atomic_load_n(args->fence, __ATOMIC_ACQUIRE) & args->mask;
    uint64_t wanted      = args->value & args->mask;
    const bool reached[] = {[XE_WAIT_EQUAL]            = (seen == wanted),
                            [XE_WAIT_NOT_EQUAL]        = (seen != wanted),
                            [XE_WAIT_GREATER]          = (seen > wanted),
                            [XE_WAIT_GREATER_OR_EQUAL] = (seen >= wanted),
                            [XE_WAIT_LESS]             = (seen < wanted),
                            [XE_WAIT_LESS_OR_EQUAL]    = (seen <= wanted)};

    return reached[args->comparison];
}

bool xe_exec_pause(xe_node_t *node, uint64_t start_ns, int64_t timeout_ns)
{
    int64_t waited_ns = (int64_t)(xe_clock_ns(CLOCK_MONOTONIC) - start_ns);

    if ((timeout_ns >= 0) && (waited_ns >= timeout_ns)) {
        return false;
    }

    pthread_mutex_unlock(&node->lock);
    xe_clock_pause(start_ns);
    pthread_mutex_lock(&node->lock);
    return true;
}

int xe_ioctl_wait_user_fence(xe_node_t *node, void *arg)
{
    const xe_wait_args_t *args = arg;
    uint64_t start_ns          = xe_clock_ns(CLOCK_MONOTONIC);

    if (args->comparison > XE_WAIT_LESS_OR_EQUAL) {
        return -EINVAL;
    }
    if (args->flags != 0) {
        return xe_refuse("WAIT_USER_FENCE with flags 0x%x", args->flags);
    }

    while (!xe_exec_fence_is_reached(args)) {
        const xe_queue_t *queue = xe_table_get(&node->queues, args->queue);

        if ((args->queue != 0) &&
            ((queue == NULL) || xe_queue_is_banned(queue))) {
            return -EIO;
        }
        if (!xe_exec_pause(node, start_ns, args->timeout_ns)) {
            return -ETIME;
        }
    }
    return 0;
}
