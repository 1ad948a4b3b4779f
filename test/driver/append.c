/* The commands that a list takes, but for kernels. */

#include "memory.h"
#include "queue.h"

#include <string.h>

static ze_result_t sim_check_buffer(const sim_list_t *list, const void *pointer,
                                    size_t length, bool *is_ordinary)
{
    ze_result_t result =
            (length > 0) ? sim_memory_check(list->device, (uintptr_t)pointer,
                                            length, is_ordinary) :
                           ZE_RESULT_SUCCESS;

    if (result == ZE_RESULT_ERROR_INVALID_ARGUMENT) {
        sim_refuse(result, "the %zu bytes at %p are not within one allocation",
                   length, pointer);
    }
    return result;
}

ze_result_t
sim_zeCommandListAppendMemoryCopy(ze_command_list_handle_t list, void *dst,
                                  const void *src, size_t length,
                                  ze_event_handle_t signal, uint32_t num_waits,
                                  ze_event_handle_t *waits)
{
    sim_command_t copy = {.opcode       = SIM_COPY,
                          .is_immediate = list->queue != NULL,
                          .dst          = (uintptr_t)dst,
                          .src          = (uintptr_t)src,
                          .length       = length};
    ze_result_t result =
            sim_check_buffer(list, dst, length, &copy.has_ordinary_memory);

    if (result == ZE_RESULT_SUCCESS) {
        result = sim_check_buffer(list, src, length, &copy.has_ordinary_memory);
    }
    if (result != ZE_RESULT_SUCCESS) {
        return result;
    }
    return sim_list_append(list, (length > 0) ? &copy : NULL, signal, num_waits,
                           waits);
}

ze_result_t sim_zeCommandListAppendMemoryCopyFromContext(
        ze_command_list_handle_t list, void *dst, ze_context_handle_t context,
        const void *src, size_t length, ze_event_handle_t signal,
        uint32_t num_waits, ze_event_handle_t *waits)
{
    return sim_zeCommandListAppendMemoryCopy(list, dst, src, length, signal,
                                             num_waits, waits);
}

ze_result_t
sim_zeCommandListAppendMemoryFill(ze_command_list_handle_t list, void *dst,
                                  const void *pattern, size_t pattern_size,
                                  size_t length, ze_event_handle_t signal,
                                  uint32_t num_waits, ze_event_handle_t *waits)
{
    sim_command_t fill = {.opcode       = SIM_FILL,
                          .is_immediate = list->queue != NULL,
                          .dst          = (uintptr_t)dst,
                          .length       = length,
                          .pattern.size = pattern_size};
    ze_result_t result;

    if ((pattern_size == 0) || (SIM_MAX_PATTERN % pattern_size != 0)) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_SIZE,
                          "a pattern cannot have %zu bytes", pattern_size);
    }

    result = sim_check_buffer(list, dst, length, &fill.has_ordinary_memory);
    if (result != ZE_RESULT_SUCCESS) {
        return result;
    }

    memcpy(fill.pattern.bytes, pattern, pattern_size);
    return sim_list_append(list, (length > 0) ? &fill : NULL, signal, num_waits,
                           waits);
}

/* Shared memory never moves here, so both hints have nothing to do. */
ze_result_t sim_zeCommandListAppendMemoryPrefetch(ze_command_list_handle_t list,
                                                  const void *pointer,
                                                  size_t length)
{
    return sim_check_buffer(list, pointer, length, &(bool){false});
}

ze_result_t sim_zeCommandListAppendMemAdvise(ze_command_list_handle_t list,
                                             ze_device_handle_t device,
                                             const void *pointer, size_t length,
                                             ze_memory_advice_t advice)
{
    return sim_check_buffer(list, pointer, length, &(bool){false});
}

/* A stream runs in order, so a barrier is only its waits and its signal. */
ze_result_t sim_zeCommandListAppendBarrier(ze_command_list_handle_t list,
                                           ze_event_handle_t signal,
                                           uint32_t num_waits,
                                           ze_event_handle_t *waits)
{
    return sim_list_append(list, NULL, signal, num_waits, waits);
}

ze_result_t sim_zeCommandListAppendSignalEvent(ze_command_list_handle_t list,
                                               ze_event_handle_t event)
{
    return sim_list_append(list, NULL, event, 0, NULL);
}

ze_result_t sim_zeCommandListAppendWaitOnEvents(ze_command_list_handle_t list,
                                                uint32_t count,
                                                ze_event_handle_t *events)
{
    return sim_list_append(list, NULL, NULL, count, events);
}

ze_result_t sim_zeCommandListAppendEventReset(ze_command_list_handle_t list,
                                              ze_event_handle_t event)
{
    return sim_list_append(list,
                           &(sim_command_t){.opcode = SIM_WRITE,
                                            .dst    = (uintptr_t)event->word},
                           NULL, 0, NULL);
}
