/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "queue.h"
#include "extensions.h"
#include "memory.h"

#include <stdlib.h>

static ze_result_t sim_check_engine(uint32_t group, uint32_t index)
{
    if (index >= sim_count_queues(group)) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                          "there is no queue %u in group %u", index, group);
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeCommandQueueCreate(ze_context_handle_t context,
                                     ze_device_handle_t device,
                                     const ze_command_queue_desc_t *desc,
                                     ze_command_queue_handle_t *queue_p)
{
    ze_result_t result = sim_check_engine(desc->ordinal, desc->index);
    sim_queue_t *queue;

    if (result != ZE_RESULT_SUCCESS) {
        return result;
    }

    queue = malloc(sizeof(*queue));
    if (queue != NULL) {
        sim_engine_t *engine = &device->engines[desc->ordinal][desc->index];

        *queue = (sim_queue_t){device, engine, desc->ordinal,
                               desc->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS,
                               sim_stream_create(device, engine)};
    }
    if ((queue == NULL) || (queue->stream == NULL)) {
        free(queue);
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    ++device->queues;
    ++sim_live.queues;
    *queue_p = queue;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t sim_queue_query(void *subject)
{
    const sim_queue_t *queue = subject;

    return queue->device->root->lost ? ZE_RESULT_ERROR_DEVICE_LOST :
                                       sim_stream_query(queue->stream);
}

ze_result_t sim_zeCommandQueueSynchronize(ze_command_queue_handle_t queue,
                                          uint64_t timeout)
{
    return sim_wait(sim_queue_query, queue, timeout);
}

ze_result_t sim_zeCommandQueueDestroy(ze_command_queue_handle_t queue)
{
    sim_zeCommandQueueSynchronize(queue, UINT64_MAX);
    sim_stream_destroy(queue->stream);
    --queue->device->queues;
    --sim_live.queues;
    free(queue);
    return ZE_RESULT_SUCCESS;
}

/* The back end that is timed needs no residency, and is spared the work. */
static ze_result_t sim_queue_bind(sim_queue_t *queue,
                                  const sim_command_t *command)
{
    return (sim_backend_is_host && sim_command_has_buffers(command)) ?
                   sim_memory_bind(queue->device, queue->engine, command) :
                   ZE_RESULT_SUCCESS;
}

static ze_result_t sim_queue_submit(sim_queue_t *queue,
                                    const sim_command_t *command)
{
    sim_device_t *root = queue->device->root;

    if ((command->opcode == SIM_COPY) &&
        (command->length == sim_config.fatal_copy_size)) {
        root->lost = true;
    }
    if ((command->opcode == SIM_COPY) &&
        (command->length == sim_config.ignored_copy_size)) {
        return ZE_RESULT_SUCCESS;
    }

    /* A lost device takes work in silence, and never finishes it. */
    return root->lost ? ZE_RESULT_SUCCESS :
                        sim_stream_submit(queue->stream, command);
}

static ze_result_t sim_queue_end_call(sim_queue_t *queue, ze_result_t result)
{
    sim_stream_flush(queue->stream);
    return ((result == ZE_RESULT_SUCCESS) && queue->is_synchronous) ?
                   sim_zeCommandQueueSynchronize(queue, UINT64_MAX) :
                   result;
}

static sim_command_t sim_signal_command(sim_event_t *event,
                                        sim_device_t *device)
{
    event->device = device;
    return (sim_command_t){
            .opcode = SIM_WRITE, .dst = (uintptr_t)event->word, .length = 1};
}

/* Stops at the first command for which the step fails. */
static ze_result_t
sim_queue_for_each(sim_queue_t *queue, uint32_t num_lists, sim_list_t **lists,
                   ze_result_t (*step)(sim_queue_t *, const sim_command_t *))
{
    ze_result_t result = ZE_RESULT_SUCCESS;

    for (uint32_t i = 0; i < num_lists; ++i) {
        for (size_t at = 0;
             (at < lists[i]->count) && (result == ZE_RESULT_SUCCESS); ++at) {
            result = step(queue, &lists[i]->commands[at]);
        }
    }
    return result;
}

ze_result_t sim_zeCommandQueueExecuteCommandLists(
        ze_command_queue_handle_t queue, uint32_t num_lists,
        ze_command_list_handle_t *lists, ze_fence_handle_t fence)
{
    ze_result_t result;

    for (uint32_t i = 0; i < num_lists; ++i) {
        if (!lists[i]->is_closed || (lists[i]->queue != NULL) ||
            (lists[i]->group != queue->group)) {
            return sim_refuse(
                    ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
                    "a list to execute is open, immediate or of another group");
        }
    }
    if ((fence != NULL) && (fence->queue != queue)) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT,
                          "the fence belongs to another queue");
    }

    result = sim_queue_for_each(queue, num_lists, lists, sim_queue_bind);
    if (result == ZE_RESULT_SUCCESS) {
        result = sim_queue_for_each(queue, num_lists, lists, sim_queue_submit);
    }
    if ((fence != NULL) && (result == ZE_RESULT_SUCCESS)) {
        sim_command_t signal = sim_signal_command(&fence->event, queue->device);

        sim_zeFenceReset(fence);
        result = sim_queue_submit(queue, &signal);
    }
    return sim_queue_end_call(queue, result);
}

static ze_result_t sim_list_create(sim_device_t *device, uint32_t group,
                                   sim_queue_t *queue, sim_list_t **list_p)
{
    *list_p = malloc(sizeof(**list_p));
    if (*list_p == NULL) {
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    **list_p = (sim_list_t){.device = device, .group = group, .queue = queue};
    ++device->lists;
    ++sim_live.lists;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeCommandListCreate(ze_context_handle_t context,
                                    ze_device_handle_t device,
                                    const ze_command_list_desc_t *desc,
                                    ze_command_list_handle_t *list_p)
{
    ze_result_t result = sim_check_engine(desc->commandQueueGroupOrdinal, 0);

    return (result == ZE_RESULT_SUCCESS) ?
                   sim_list_create(device, desc->commandQueueGroupOrdinal, NULL,
                                   list_p) :
                   result;
}

static ze_result_t
sim_list_create_immediate(sim_device_t *device,
                          const ze_command_queue_desc_t *desc,
                          sim_list_t **list_p)
{
    sim_queue_t *queue;
    ze_result_t result = sim_zeCommandQueueCreate(NULL, device, desc, &queue);

    if (result != ZE_RESULT_SUCCESS) {
        return result;
    }

    result = sim_list_create(device, desc->ordinal, queue, list_p);
    if (result != ZE_RESULT_SUCCESS) {
        sim_zeCommandQueueDestroy(queue);
    }
    return result;
}

static bool sim_asks_for_offload(const ze_command_queue_desc_t *desc)
{
    const sim_copy_offload_t *hint =
            sim_find_extension(desc->pNext, SIM_COPY_OFFLOAD_TYPE);

    return (hint != NULL) && hint->is_enabled &&
           (desc->ordinal == SIM_GROUP_COMPUTE) &&
           (desc->flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER) &&
           (sim_count_queues(SIM_GROUP_COPY) > 0);
}

ze_result_t sim_zeCommandListCreateImmediate(
        ze_context_handle_t context, ze_device_handle_t device,
        const ze_command_queue_desc_t *desc, ze_command_list_handle_t *list_p)
{
    const ze_command_queue_desc_t for_copies = {.ordinal = SIM_GROUP_COPY};
    ze_result_t result = sim_list_create_immediate(device, desc, list_p);

    if ((result != ZE_RESULT_SUCCESS) || !sim_asks_for_offload(desc)) {
        return result;
    }

    result = sim_zeFenceCreate((*list_p)->queue, &(ze_fence_desc_t){0},
                               &(*list_p)->baton);
    if (result == ZE_RESULT_SUCCESS) {
        result = sim_list_create_immediate(device, &for_copies,
                                           &(*list_p)->offload);
    }
    if (result != ZE_RESULT_SUCCESS) {
        sim_zeCommandListDestroy(*list_p);
    }
    return result;
}

static void sim_list_destroy(sim_list_t *list)
{
    if (list->queue != NULL) {
        sim_zeCommandQueueDestroy(list->queue);
    }
    if (list->baton != NULL) {
        sim_zeFenceDestroy(list->baton);
    }
    --list->device->lists;
    --sim_live.lists;
    free(list->commands);
    free(list);
}

ze_result_t sim_zeCommandListDestroy(ze_command_list_handle_t list)
{
    if (list->offload != NULL) {
        sim_list_destroy(list->offload);
    }
    sim_list_destroy(list);
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeCommandListClose(ze_command_list_handle_t list)
{
    list->is_closed = (list->queue == NULL);
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeCommandListReset(ze_command_list_handle_t list)
{
    list->is_closed = false;
    list->count     = 0;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeCommandListHostSynchronize(ze_command_list_handle_t list,
                                             uint64_t timeout)
{
    if (list->queue == NULL) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                          "only an immediate list can be waited for");
    }
    return sim_zeCommandQueueSynchronize(list->queue, timeout);
}

static ze_result_t sim_list_add(sim_list_t *list, const sim_command_t *command)
{
    if (list->queue != NULL) {
        return sim_queue_submit(list->queue, command);
    }

    if (list->count == list->capacity) {
        size_t capacity = (2 * list->capacity) + 16;
        sim_command_t *commands =
                reallocarray(list->commands, capacity, sizeof(*commands));

        if (commands == NULL) {
            return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
        }
        list->commands = commands;
        list->capacity = capacity;
    }
    list->commands[list->count++] = *command;
    return ZE_RESULT_SUCCESS;
}

/*
 * In Intel's driver a command whose memory cannot be bound stays in an
 * immediate list. The list refuses all others until that memory is closed, and
 * then runs it after all.
 */
static ze_result_t sim_list_bind(sim_list_t *list, const sim_command_t *command)
{
    ze_result_t result = ZE_RESULT_SUCCESS;

    if (list->is_stuck) {
        result = sim_queue_bind(list->queue, &list->refused);
        if (result != ZE_RESULT_SUCCESS) {
            return result;
        }
        list->is_stuck = false;
        result         = sim_queue_submit(list->queue, &list->refused);
    }
    if ((command != NULL) && (result == ZE_RESULT_SUCCESS)) {
        result         = sim_queue_bind(list->queue, command);
        list->is_stuck = (result != ZE_RESULT_SUCCESS);
        list->refused  = *command;
    }
    return result;
}

/* Has the second of an offloading list's queues wait for the first. */
static ze_result_t sim_list_hand_over(sim_list_t *list, sim_queue_t *from,
                                      sim_queue_t *to)
{
    uintptr_t word     = (uintptr_t)list->baton->event.word;
    ze_result_t result = sim_queue_submit(
            from, &(sim_command_t){.opcode = SIM_WRITE,
                                   .dst    = word,
                                   .length = list->num_handovers + 1});

    sim_stream_flush(from->stream);
    if (result != ZE_RESULT_SUCCESS) {
        return result;
    }
    return sim_queue_submit(to,
                            &(sim_command_t){.opcode = SIM_WAIT,
                                             .dst    = word,
                                             .length = list->num_handovers++});
}

/*
 * The copy holds the copy engine's ring until the list's earlier work is done.
 */
static ze_result_t sim_list_offload(sim_list_t *list, const sim_command_t *copy)
{
    sim_queue_t *copier = list->offload->queue;
    ze_result_t result  = sim_list_hand_over(list, list->queue, copier);

    if (result == ZE_RESULT_SUCCESS) {
        result = sim_queue_submit(copier, copy);
    }
    if (result == ZE_RESULT_SUCCESS) {
        result = sim_list_hand_over(list, copier, list->queue);
    }
    return result;
}

ze_result_t sim_list_append(sim_list_t *list, const sim_command_t *command,
                            sim_event_t *signal, uint32_t num_waits,
                            sim_event_t **waits)
{
    ze_result_t result = ZE_RESULT_SUCCESS;

    if (list->is_closed) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                          "a closed list takes no command");
    }
    if (list->queue != NULL) {
        result = sim_list_bind(list, command);
    }

    for (uint32_t i = 0; (i < num_waits) && (result == ZE_RESULT_SUCCESS);
         ++i) {
        result = sim_list_add(
                list, &(sim_command_t){.opcode = SIM_WAIT,
                                       .dst    = (uintptr_t)waits[i]->word});
    }
    if ((command != NULL) && (result == ZE_RESULT_SUCCESS)) {
        if ((list->queue != NULL) && (list->offload != NULL) &&
            (command->opcode == SIM_COPY)) {
            result = sim_list_offload(list, command);
        } else {
            result = sim_list_add(list, command);
        }
    }
    if ((signal != NULL) && (result == ZE_RESULT_SUCCESS)) {
        result = sim_event_rearm(signal, list->queue != NULL);
    }
    if ((signal != NULL) && (result == ZE_RESULT_SUCCESS)) {
        sim_command_t write = sim_signal_command(signal, list->device);

        result = sim_list_add(list, &write);
    }
    return (list->queue != NULL) ? sim_queue_end_call(list->queue, result) :
                                   result;
}
