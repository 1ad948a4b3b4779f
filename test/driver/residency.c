/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What a device may touch, and whose memory is resident on it. Residency covers
 * a whole allocation or mapping, of any kind. It comes from:
 * - zeContextMakeMemoryResident;
 * - the submission of a copy, fill or launch that names the memory;
 * - zeVirtualMemMap, on the device of the physical memory;
 * - a launch with an indirect access flag, for all host memory and all that was
 *   allocated or opened on that card.
 * zeContextEvictMemory undoes each of these. A pool is evicted whole, when the
 * last piece that was made resident by name is evicted or freed.
 */

#include "compression.h"

static uint64_t sim_bit(const sim_device_t *device)
{
    return 1UL << device->index;
}

static bool sim_is_peer_memory(const sim_object_t *object,
                               const sim_device_t *device)
{
    const sim_part_t *part = object->backing.parts;

    return object->backing.is_imported ||
           (part->is_on_gpu && (part->card != device->card));
}

bool sim_object_is_in(const sim_object_t *object, const sim_device_t *device,
                      const sim_pairs_t pairs)
{
    const sim_part_t *part = object->backing.parts;

    return part->is_on_gpu && pairs[device->card][part->card];
}

/* Whether it was allocated or opened for the device's card, or for all cards */
static bool sim_belongs_to(const sim_object_t *object,
                           const sim_device_t *device)
{
    return (object->device == NULL) || (object->device->root == device->root);
}

/* What is resident on a root device is so on its tiles. */
bool sim_object_is_resident(const sim_object_t *object,
                            const sim_device_t *device)
{
    return (object->resident & (sim_bit(device) | sim_bit(device->root))) != 0;
}

ze_result_t sim_object_make_resident(sim_object_t *object, sim_device_t *device)
{
    uint64_t bit = sim_bit(device);

    if (sim_object_is_in(object, device, sim_config.no_peer) ||
        !sim_compression_allows_bind(object, device) ||
        (object->backing.is_borrowed && !object->backing.is_for_all &&
         (object->backing.parts[0].card != device->card))) {
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    if (object->resident & bit) {
        return ZE_RESULT_SUCCESS;
    }

    if (!sim_is_peer_memory(object, device)) {
        object->was_bound = true;
        object->resident |= bit;
    } else if (!(atomic_fetch_or(&object->resident, bit) & bit)) {
        device->resident_peer_bytes += object->backing.size;
    }
    return ZE_RESULT_SUCCESS;
}

void sim_object_evict(sim_object_t *object, uint64_t devices)
{
    devices &= atomic_fetch_and(&object->resident, ~devices);
    for (; devices != 0; devices &= devices - 1) {
        sim_device_t *device = sim_device_at(__builtin_ctzl(devices));

        if (sim_is_peer_memory(object, device)) {
            device->resident_peer_bytes -= object->backing.size;
        }
    }
}

/* There are pools only where there is a single device. */
void sim_pool_evict_piece(sim_object_t *pool, uintptr_t start)
{
    if (sim_ranges_find(&pool->resident_pieces, start) != NULL) {
        sim_ranges_give_back(&pool->resident_pieces, start);
        if (sim_ranges_are_empty(&pool->resident_pieces)) {
            sim_object_evict(pool, UINT64_MAX);
        }
    }
}

/*
 * Virtual memory lets a range go on into the next mapping. Intel's driver does
 * not look for holes there, so one is a fault when the command runs.
 */
static ze_result_t sim_object_use(sim_object_t *object, sim_device_t *device,
                                  uintptr_t address, size_t length,
                                  bool is_submitted)
{
    sim_range_t range;

    while ((object != NULL) && !object->is_held &&
           sim_object_range(object, address, &range)) {
        if (sim_object_is_in(object, device, sim_config.no_peer) ||
            (is_submitted &&
             (sim_object_make_resident(object, device) != ZE_RESULT_SUCCESS))) {
            return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
        }
        if (length <= range.end - address) {
            return ZE_RESULT_SUCCESS;
        }
        if (object->physical == NULL) {
            break;
        }

        length -= range.end - address;
        address = range.end;
        object  = sim_object_find(address);
        if (object == NULL) {
            return ZE_RESULT_SUCCESS;
        }
    }
    return ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

ze_result_t sim_memory_check(sim_device_t *device, uintptr_t address,
                             size_t length, bool *is_ordinary)
{
    ze_result_t result = ZE_RESULT_SUCCESS;
    sim_object_t *object;

    pthread_rwlock_rdlock(&sim_memory_lock);
    object = sim_object_find(address);
    if (object != NULL) {
        result = sim_object_use(object, device, address, length, false);
    } else if ((address == 0) || !sim_is_host_address(address)) {
        result = ZE_RESULT_ERROR_INVALID_ARGUMENT;
    } else {
        *is_ordinary = true;
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return result;
}

/*
 * Any of the flags takes memory of every kind. Like Intel's driver, this never
 * looks at an id twice, and so misses what was evicted since.
 */
static void sim_bind_indirect(sim_device_t *device, sim_engine_t *engine)
{
    sim_object_t *object = sim_object_before(NULL);
    uint64_t seen        = engine->newest_id;
    uint64_t newest      = (object != NULL) ? SIM_MAX(object->id, seen) : seen;

    for (; (object != NULL) && (object->id > seen);
         object = sim_object_before(object)) {
        if (sim_belongs_to(object, device)) {
            sim_object_make_resident(object, device);
            object->was_bound_indirectly = true;
        }
    }
    engine->newest_id = newest;
}

static bool sim_bind_range(sim_device_t *device, uintptr_t address,
                           size_t length)
{
    return sim_object_use(sim_object_find(address), device, address, length,
                          true) != ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
}

ze_result_t sim_memory_bind(sim_device_t *device, sim_engine_t *engine,
                            const sim_command_t *command)
{
    bool is_bound;

    pthread_rwlock_rdlock(&sim_memory_lock);
    is_bound = sim_bind_range(device, command->dst, command->length) &&
               sim_bind_range(device, command->src, command->length);
    for (unsigned i = 0; (command->opcode == SIM_GATHER) && (i < 2); ++i) {
        is_bound = is_bound &&
                   sim_bind_range(device, command->launch.buffers[i], 0);
    }
    if ((command->opcode == SIM_GATHER) && command->launch.is_indirect) {
        sim_bind_indirect(device, engine);
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return is_bound ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
}

static ze_result_t sim_make_resident(sim_object_t *object, sim_device_t *device,
                                     const sim_range_t *range)
{
    if (object->backing.is_imported &&
        (sim_config.fault == SIM_FAULT_PEER_ACCESS)) {
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    }

    /* Only a pool of device memory counts its resident pieces. */
    if (sim_object_is_pool(object) && (object->device != NULL) &&
        (sim_ranges_find(&object->resident_pieces, range->start) == NULL) &&
        !sim_ranges_add(&object->resident_pieces, range->start,
                        range->end - range->start)) {
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }
    return sim_object_make_resident(object, device);
}

/*
 * Both calls take the whole allocation at the pointer, as Intel's do. Of a
 * range of virtual memory, that is only the first mapping.
 */
static sim_object_t *sim_find_allocation(const void *pointer, size_t size,
                                         sim_range_t *range)
{
    uintptr_t address    = (uintptr_t)pointer;
    sim_object_t *object = sim_object_find(address);

    if ((object == NULL) || !sim_object_range(object, address, range)) {
        return NULL;
    }
    return ((size <= range->end - address) || (object->physical != NULL) ||
            sim_object_is_pool(object)) ?
                   object :
                   NULL;
}

ze_result_t sim_zeContextMakeMemoryResident(ze_context_handle_t context,
                                            ze_device_handle_t device,
                                            void *pointer, size_t size)
{
    sim_object_t *object;
    ze_result_t result;
    sim_range_t range;

    pthread_rwlock_wrlock(&sim_memory_lock);
    object = sim_find_allocation(pointer, size, &range);
    result = (object != NULL) ? sim_make_resident(object, device, &range) :
                                ZE_RESULT_ERROR_INVALID_ARGUMENT;
    pthread_rwlock_unlock(&sim_memory_lock);
    return result;
}

/* Intel's driver cannot evict an allocation from another card than its own. */
ze_result_t sim_zeContextEvictMemory(ze_context_handle_t context,
                                     ze_device_handle_t device, void *pointer,
                                     size_t size)
{
    ze_result_t result = ZE_RESULT_SUCCESS;
    sim_object_t *object;
    sim_range_t range;

    pthread_rwlock_wrlock(&sim_memory_lock);
    object = sim_find_allocation(pointer, size, &range);
    if ((object == NULL) ||
        (sim_backend_is_host && !sim_belongs_to(object, device))) {
        result = ZE_RESULT_ERROR_INVALID_ARGUMENT;
    } else if (sim_object_is_pool(object)) {
        sim_pool_evict_piece(object, range.start);
    } else {
        sim_object_evict(object, sim_bit(device));
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return result;
}
