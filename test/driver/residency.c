/* What a device may touch, and whose memory is resident on it. */

#include "memory.h"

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

bool sim_object_is_resident(const sim_object_t *object,
                            const sim_device_t *device)
{
    return (object->resident & sim_bit(device)) != 0;
}

void sim_object_make_resident(sim_object_t *object, sim_device_t *device)
{
    if (sim_is_peer_memory(object, device) &&
        !sim_object_is_resident(object, device) &&
        !(atomic_fetch_or(&object->resident, sim_bit(device)) &
          sim_bit(device))) {
        device->resident_peer_bytes += object->backing.size;
    }
}

void sim_object_evict(sim_object_t *object, uint64_t devices)
{
    devices &= atomic_fetch_and(&object->resident, ~devices);
    for (; devices != 0; devices &= devices - 1) {
        sim_device_at(__builtin_ctzl(devices))->resident_peer_bytes -=
                object->backing.size;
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
        if (sim_object_is_in(object, device, sim_config.no_peer)) {
            return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
        }
        if (is_submitted) {
            sim_object_make_resident(object, device);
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

ze_result_t sim_memory_use(sim_device_t *device, uintptr_t address,
                           size_t length, bool is_submitted, bool *is_peers)
{
    ze_result_t result = ZE_RESULT_SUCCESS;
    sim_object_t *object;

    pthread_rwlock_rdlock(&sim_memory_lock);
    object = sim_object_find(address);
    if (object != NULL) {
        *is_peers |= sim_is_peer_memory(object, device);
        result = sim_object_use(object, device, address, length, is_submitted);
    } else if ((address == 0) || (address >= INT64_MAX)) {
        result = ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return result;
}

/* Both take the whole allocation at the pointer, as Intel's do. */
ze_result_t sim_zeContextMakeMemoryResident(ze_context_handle_t context,
                                            ze_device_handle_t device,
                                            void *pointer, size_t size)
{
    ze_result_t result = ZE_RESULT_SUCCESS;
    sim_object_t *object;

    pthread_rwlock_rdlock(&sim_memory_lock);
    object = sim_object_find((uintptr_t)pointer);
    if (object == NULL) {
        result = ZE_RESULT_ERROR_INVALID_ARGUMENT;
    } else if (sim_object_is_in(object, device, sim_config.no_peer) ||
               (object->backing.is_imported &&
                (sim_config.fault == SIM_FAULT_PEER_ACCESS))) {
        result = ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    } else {
        sim_object_make_resident(object, device);
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return result;
}

ze_result_t sim_zeContextEvictMemory(ze_context_handle_t context,
                                     ze_device_handle_t device, void *pointer,
                                     size_t size)
{
    sim_object_t *object;

    pthread_rwlock_rdlock(&sim_memory_lock);
    object = sim_object_find((uintptr_t)pointer);
    if (object != NULL) {
        sim_object_evict(object, sim_bit(device));
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return (object != NULL) ? ZE_RESULT_SUCCESS :
                              ZE_RESULT_ERROR_INVALID_ARGUMENT;
}
