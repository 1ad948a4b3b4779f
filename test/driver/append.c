/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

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

/*
 * Intel's driver takes a range that lies only in part in pinned pages of the
 * caller's for ordinary memory. Here it is cut at their edges.
 */
static size_t sim_until_pin_edge(const void *pointer, size_t length)
{
    uintptr_t address = (uintptr_t)pointer;
    const sim_object_t *object;

    pthread_rwlock_rdlock(&sim_memory_lock);
    while ((length > 0) &&
           ((object = sim_object_find_within(address, length)) != NULL) &&
           object->backing.is_borrowed) {
        const sim_backing_t *pin = &object->backing;

        if (pin->address <= address) {
            length = SIM_MIN(length, pin->address + pin->size - address);
            break;
        }
        length = pin->address - address;
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return length;
}

static ze_result_t sim_append_copy(sim_list_t *list, void *dst, const void *src,
                                   size_t length, sim_event_t *signal,
                                   uint32_t num_waits, sim_event_t **waits)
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

ze_result_t
sim_zeCommandListAppendMemoryCopy(ze_command_list_handle_t list, void *dst,
                                  const void *src, size_t length,
                                  ze_event_handle_t signal, uint32_t num_waits,
                                  ze_event_handle_t *waits)
{
    ze_result_t result;
    size_t done = 0;

    do {
        size_t piece = sim_until_pin_edge(
                (char *)dst + done,
                sim_until_pin_edge((const char *)src + done, length - done));

        result = sim_append_copy(list, (char *)dst + done,
                                 (const char *)src + done, piece,
                                 (done + piece == length) ? signal : NULL,
                                 (done == 0) ? num_waits : 0, waits);
        done += piece;
    } while ((done < length) && (result == ZE_RESULT_SUCCESS));
    return result;
}

ze_result_t sim_zeCommandListAppendMemoryCopyFromContext(
        ze_command_list_handle_t list, void *dst, ze_context_handle_t context,
        const void *src, size_t length, ze_event_handle_t signal,
        uint32_t num_waits, ze_event_handle_t *waits)
{
    return sim_zeCommandListAppendMemoryCopy(list, dst, src, length, signal,
                                             num_waits, waits);
}

/* Like Intel's driver, this cuts the offset within an object to 32 bits. */
static ze_result_t sim_region_start(const sim_list_t *list, const void *pointer,
                                    const ze_copy_region_t *region,
                                    size_t pitch, char **start_p)
{
    uintptr_t address = (uintptr_t)pointer, base = address;
    const sim_object_t *object;

    pthread_rwlock_rdlock(&sim_memory_lock);
    object = sim_object_find(address);
    if (object != NULL) {
        base = object->backing.address;
    }
    pthread_rwlock_unlock(&sim_memory_lock);

    *start_p = (char *)(base + (uint32_t)(address - base + region->originX) +
                        (region->originY * pitch));
    return sim_check_buffer(list, pointer,
                            ((region->originY + region->height - 1) * pitch) +
                                    region->originX + region->width,
                            &(bool){false});
}

/* Each row becomes a copy. */
ze_result_t sim_zeCommandListAppendMemoryCopyRegion(
        ze_command_list_handle_t list, void *dst,
        const ze_copy_region_t *dst_region, uint32_t dst_pitch,
        uint32_t dst_slice_pitch, const void *src,
        const ze_copy_region_t *src_region, uint32_t src_pitch,
        uint32_t src_slice_pitch, ze_event_handle_t signal, uint32_t num_waits,
        ze_event_handle_t *waits)
{
    ze_result_t result;
    char *to, *from;

    if ((src_region->depth > 1) || (src_region->height == 0) ||
        (src_region->originZ != 0) || (dst_region->originZ != 0)) {
        return sim_refuse(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
                          "a region must be one slice with some rows");
    }

    if (sim_config.fault == SIM_FAULT_REGION_WRONG) {
        src_pitch = (uint16_t)src_pitch;
    }

    result = sim_region_start(list, dst, dst_region, dst_pitch, &to);
    if (result == ZE_RESULT_SUCCESS) {
        result = sim_region_start(list, src, src_region, src_pitch, &from);
    }

    /*
     * Rows without gaps are one copy, which is how the cuda back end is timed.
     */
    if ((result == ZE_RESULT_SUCCESS) && (dst_pitch == src_region->width) &&
        (src_pitch == src_region->width)) {
        return sim_zeCommandListAppendMemoryCopy(
                list, to, from, (size_t)src_pitch * src_region->height, signal,
                num_waits, waits);
    }
    for (size_t row = 0;
         (row < src_region->height) && (result == ZE_RESULT_SUCCESS); ++row) {
        result = sim_zeCommandListAppendMemoryCopy(
                list, to + (row * dst_pitch), from + (row * src_pitch),
                src_region->width,
                (row + 1 == src_region->height) ? signal : NULL,
                (row == 0) ? num_waits : 0, waits);
    }
    return result;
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
