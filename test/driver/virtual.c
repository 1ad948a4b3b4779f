/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Virtual memory. As in Intel's driver:
 * - Pages are 64 KiB for sizes below 2 MiB, and 2 MiB from there on.
 * - A reservation has addresses like the CPU's, at which the CPU faults.
 *   zeVirtualMemGetAccessAttribute succeeds there, and nowhere else.
 * - Each mapping is an allocation with a new id. It may show a part of its
 *   physical memory, but its descriptor is that of the whole.
 * - zePhysicalMemCreate can import a descriptor, which the destroy then closes.
 */

#include "memory.h"
#include "placement.h"

#include <search.h>
#include <stdlib.h>
#include <unistd.h>

#define SIM_LARGE_PAGE (2UL << 20)

typedef struct {
    sim_range_t range;
    ze_memory_access_attribute_t access; /* of its latest mapping */
} sim_reservation_t;

static void *sim_reservations; /* a tree, under the memory lock */

static int sim_compare_reservations(const void *first, const void *second)
{
    const sim_range_t *a = &((const sim_reservation_t *)first)->range;
    const sim_range_t *b = &((const sim_reservation_t *)second)->range;

    return (a->start >= b->end) - (b->start >= a->end);
}

static bool sim_reservation_add(uintptr_t address, size_t size)
{
    sim_reservation_t *reservation = malloc(sizeof(*reservation));

    if (reservation != NULL) {
        *reservation = (sim_reservation_t){{address, address + size},
                                           ZE_MEMORY_ACCESS_ATTRIBUTE_NONE};
    }
    if ((reservation == NULL) || (tsearch(reservation, &sim_reservations,
                                          sim_compare_reservations) == NULL)) {
        free(reservation);
        return false;
    }
    return true;
}

/* The one that holds all of the range, or NULL */
static sim_reservation_t *sim_reservation_find(uintptr_t address, size_t size)
{
    sim_reservation_t key     = {.range = {address, address + 1}};
    sim_reservation_t **found = (sim_reservation_t **)tfind(
            &key, &sim_reservations, sim_compare_reservations);

    return ((found != NULL) && (size <= (*found)->range.end - address)) ?
                   *found :
                   NULL;
}

bool sim_is_host_address(uintptr_t address)
{
    return (address < INT64_MAX) && (sim_reservation_find(address, 1) == NULL);
}

static size_t sim_page_size(size_t size)
{
    return (sim_backend_is_host && (size < SIM_LARGE_PAGE)) ? SIM_DEVICE_PAGE :
                                                              SIM_LARGE_PAGE;
}

static bool sim_is_whole_pages(size_t size)
{
    return (size > 0) && (size < INT64_MAX) &&
           (size % sim_page_size(size) == 0);
}

static ze_result_t sim_check_pages(const void *address, size_t size)
{
    if (!sim_is_whole_pages(size)) {
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    }
    return ((uintptr_t)address % sim_page_size(size) == 0) ?
                   ZE_RESULT_SUCCESS :
                   ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT;
}

ze_result_t sim_zeVirtualMemQueryPageSize(ze_context_handle_t context,
                                          ze_device_handle_t device,
                                          size_t size, size_t *page_size)
{
    *page_size = sim_page_size(size);
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeVirtualMemReserve(ze_context_handle_t context,
                                    const void *hint, size_t size,
                                    void **address_p)
{
    uintptr_t address;
    bool is_noted;

    if ((size == 0) || (size > INT64_MAX) || (size % SIM_HOST_PAGE != 0)) {
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    }

    address = sim_backend_reserve(SIM_ALIGN_UP(size, SIM_LARGE_PAGE),
                                  SIM_LARGE_PAGE);
    if (address == 0) {
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    }

    pthread_rwlock_wrlock(&sim_memory_lock);
    is_noted = sim_reservation_add(address, size);
    pthread_rwlock_unlock(&sim_memory_lock);
    if (!is_noted) {
        sim_backend_unreserve(address, SIM_ALIGN_UP(size, SIM_LARGE_PAGE));
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    ++sim_live.reservations;
    *address_p = (void *)address;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeVirtualMemFree(ze_context_handle_t context,
                                 const void *pointer, size_t size)
{
    uintptr_t address = (uintptr_t)pointer;
    sim_reservation_t *reservation;
    bool is_valid;

    pthread_rwlock_wrlock(&sim_memory_lock);
    reservation = sim_reservation_find(address, size);
    is_valid    = (reservation != NULL) &&
                  (reservation->range.end - reservation->range.start == size) &&
                  (sim_object_find_within(address, size) == NULL);
    if (is_valid) {
        tdelete(reservation, &sim_reservations, sim_compare_reservations);
        free(reservation);
        sim_backend_unreserve(address, SIM_ALIGN_UP(size, SIM_LARGE_PAGE));
        --sim_live.reservations;
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return is_valid ? ZE_RESULT_SUCCESS :
                      sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                                 "a reservation is freed whole, and unmapped");
}

ze_result_t sim_zeVirtualMemGetAccessAttribute(
        ze_context_handle_t context, const void *address, size_t size,
        ze_memory_access_attribute_t *access, size_t *size_p)
{
    const sim_reservation_t *reservation;

    pthread_rwlock_rdlock(&sim_memory_lock);
    reservation = sim_reservation_find((uintptr_t)address, size);
    if (reservation != NULL) {
        *access = reservation->access;
        *size_p = reservation->range.end - reservation->range.start;
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return (reservation != NULL) ? ZE_RESULT_SUCCESS :
                                   ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

static LIST_HEAD(, _ze_physical_mem_handle_t) sim_physicals;

sim_physical_t *sim_physical_find(const void *handle)
{
    sim_physical_t *physical = LIST_FIRST(&sim_physicals);

    while ((physical != NULL) && (physical != handle)) {
        physical = LIST_NEXT(physical, link);
    }
    return physical;
}

ze_result_t sim_zePhysicalMemCreate(ze_context_handle_t context,
                                    ze_device_handle_t device,
                                    ze_physical_mem_desc_t *desc,
                                    ze_physical_mem_handle_t *physical_p)
{
    const ze_external_memory_import_fd_t *import = sim_find_extension(
            desc->pNext, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
    ze_memory_type_t type =
            (desc->flags & ZE_PHYSICAL_MEM_FLAG_ALLOCATE_ON_HOST) ?
                    ZE_MEMORY_TYPE_HOST :
                    ZE_MEMORY_TYPE_DEVICE;
    sim_physical_t *physical;
    sim_backing_t backing;
    ze_result_t result;

    if (!sim_is_whole_pages(desc->size)) {
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    }

    result = (import != NULL) ? sim_backing_import(type, device, &import->fd, 1,
                                                   desc->size, &backing) :
                                sim_backing_create(type, device, desc->size, 1,
                                                   0, &backing);
    if (result != ZE_RESULT_SUCCESS) {
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    }

    physical = malloc(sizeof(*physical));
    if (physical == NULL) {
        sim_backing_destroy(type, &backing);
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    *physical =
            (sim_physical_t){.backing   = backing,
                             .type      = type,
                             .device    = device,
                             .import_fd = (import != NULL) ? import->fd : -1};
    pthread_rwlock_wrlock(&sim_memory_lock);
    LIST_INSERT_HEAD(&sim_physicals, physical, link);
    pthread_rwlock_unlock(&sim_memory_lock);
    ++sim_live.physical_memories;
    if (import != NULL) {
        sim_count_import(device, 1);
    }
    *physical_p = physical;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zePhysicalMemDestroy(ze_context_handle_t context,
                                     ze_physical_mem_handle_t physical)
{
    if (physical->is_mapped) {
        return sim_refuse(ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
                          "physical memory is destroyed while it is mapped");
    }

    /* As in Intel's driver, only a put closes what was exported of it. */
    pthread_rwlock_wrlock(&sim_memory_lock);
    sim_backing_abandon_exports(&physical->backing);
    LIST_REMOVE(physical, link);
    pthread_rwlock_unlock(&sim_memory_lock);

    if (physical->backing.is_imported) {
        close(physical->import_fd);
        sim_count_import(physical->device, -1);
    }
    sim_backing_destroy(physical->type, &physical->backing);
    free(physical);
    --sim_live.physical_memories;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t sim_map_physical(sim_physical_t *physical, size_t offset,
                                    uintptr_t address, size_t size)
{
    sim_backing_t backing = physical->backing;
    sim_object_t *object;

    backing.address         = address;
    backing.size            = size;
    backing.parts[0].export = NULL;
    if (offset != 0) {
        backing.bytes += offset;
    }
    if (!sim_backend_map(&backing)) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }

    object = sim_object_create(ZE_MEMORY_TYPE_DEVICE, physical->device,
                               &backing);
    if (object == NULL) {
        sim_backend_unmap(&backing);
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    object->physical        = physical;
    object->physical_offset = offset;
    physical->is_mapped     = true;
    ++sim_live.mappings;

    /* Unlike an allocation, Intel's driver binds a mapping at once. */
    sim_object_make_resident(object, physical->device);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t sim_check_physical(const sim_physical_t *physical,
                                      size_t offset, size_t size)
{
    size_t whole = physical->backing.size;

    if ((offset != 0) && !sim_is_whole_pages(offset)) {
        return ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT;
    }
    if (physical->is_mapped || (offset > whole) || (size > whole - offset)) {
        return sim_refuse(
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "physical memory is mapped once, and within its size");
    }
    if (!sim_backend_is_host && (size != whole)) {
        return sim_refuse(
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "only the host back end maps a part of physical memory");
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t sim_map(uintptr_t address, size_t size,
                           sim_physical_t *physical, size_t offset,
                           ze_memory_access_attribute_t access)
{
    sim_reservation_t *reservation = sim_reservation_find(address, size);
    ze_result_t result             = sim_check_physical(physical, offset, size);

    if (result != ZE_RESULT_SUCCESS) {
        return result;
    }
    if ((reservation == NULL) ||
        (sim_object_find_within(address, size) != NULL)) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                          "0x%lx is not reserved, or is mapped already",
                          address);
    }

    reservation->access = access;
    return sim_map_physical(physical, offset, address, size);
}

ze_result_t
sim_zeVirtualMemMap(ze_context_handle_t context, const void *address,
                    size_t size, ze_physical_mem_handle_t physical,
                    size_t offset, ze_memory_access_attribute_t access)
{
    ze_result_t result = sim_check_pages(address, size);

    if (result == ZE_RESULT_SUCCESS) {
        pthread_rwlock_wrlock(&sim_memory_lock);
        result = sim_map((uintptr_t)address, size, physical, offset, access);
        pthread_rwlock_unlock(&sim_memory_lock);
    }
    return result;
}

/* Like Intel's, it leaves a mapping that lies only partly in the range. */
ze_result_t sim_zeVirtualMemUnmap(ze_context_handle_t context,
                                  const void *address, size_t size)
{
    ze_result_t result = sim_check_pages(address, size);

    if (result != ZE_RESULT_SUCCESS) {
        return result;
    }

    pthread_rwlock_wrlock(&sim_memory_lock);
    for (size_t at = 0; at < size; at += SIM_DEVICE_PAGE) {
        sim_object_t *object = sim_object_find((uintptr_t)address + at);

        if ((object != NULL) && (object->physical != NULL) &&
            (object->backing.address == (uintptr_t)address + at) &&
            (object->backing.size <= size - at)) {
            object->physical->is_mapped = false;
            sim_backend_unmap(&object->backing);
            sim_object_destroy(object);
            --sim_live.mappings;
        }
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return ZE_RESULT_SUCCESS;
}
