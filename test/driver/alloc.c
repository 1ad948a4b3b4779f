/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Allocating, freeing and asking about memory, with Intel's pools and reuse. */

#include "compression.h"
#include "event.h"
#include "placement.h"
#include "release.h"

#include <limits.h>
#include <unistd.h>

#define SIM_PIECE_ALIGNMENT  64
#define SIM_SMALL_PIECE_SIZE (64UL << 10)
#define SIM_SMALL_POOL_SIZE  (2UL << 20)
#define SIM_LARGE_PIECE_SIZE (2UL << 20)
#define SIM_LARGE_POOL_SIZE  (16UL << 20)
#define SIM_MAX_HELD_SIZE    (256UL << 20)
#define SIM_MAX_HELD         4

static sim_object_t *sim_pools;
static sim_object_t *sim_held; /* the newest first */

static void sim_count_allocation(ze_memory_type_t type, sim_device_t *device,
                                 int change)
{
    if (type == ZE_MEMORY_TYPE_HOST) {
        sim_live.host_allocations += change;
    } else if (type == ZE_MEMORY_TYPE_DEVICE) {
        sim_live.device_allocations += change;
    } else {
        sim_live.shared_allocations += change;
    }
    if (device != NULL) {
        device->allocations += change;
    }
}

static void sim_give_back(sim_object_t *object)
{
    sim_backing_destroy(object->type, &object->backing);
    sim_object_destroy(object);
}

/* Spares what is still in use. Returns whether it released any. */
static bool sim_trim_held(unsigned keep)
{
    sim_object_t **link = &sim_held;
    bool has_released   = false;

    for (unsigned count = 0; *link != NULL; ++count) {
        sim_object_t *object = *link;

        if ((count < keep) ||
            sim_backend_is_using(&object->backing,
                                 object->was_bound_indirectly)) {
            link = &object->next;
        } else {
            *link = object->next;
            sim_give_back(object);
            has_released = true;
        }
    }
    return has_released;
}

static sim_object_t *sim_new_object(ze_memory_type_t type, sim_device_t *device,
                                    size_t size, size_t alignment,
                                    bool is_compressed)
{
    unsigned flags = SIM_MAY_SPAN | (is_compressed ? SIM_COMPRESSED : 0);
    sim_backing_t backing;
    sim_object_t *object;

    while (sim_backing_create(type, device, size, alignment, flags, &backing) !=
           ZE_RESULT_SUCCESS) {
        if (!sim_trim_held(0)) {
            return NULL;
        }
    }

    object = sim_object_create(type, device, &backing);
    if (object == NULL) {
        sim_backing_destroy(type, &backing);
        return NULL;
    }

    object->is_compressed = is_compressed;
    return object;
}

/* A pool of host memory has no device. */
static uintptr_t sim_alloc_piece(ze_memory_type_t type, sim_device_t *device,
                                 size_t size, size_t alignment)
{
    size_t pool_size = (size <= SIM_SMALL_PIECE_SIZE) ? SIM_SMALL_POOL_SIZE :
                                                        SIM_LARGE_POOL_SIZE;
    sim_object_t *pool;

    for (sim_object_t **link = &sim_pools; *link != NULL; link = &pool->next) {
        uintptr_t address;

        pool    = *link;
        address = ((pool->size == pool_size) && (pool->device == device)) ?
                          sim_ranges_take(&pool->pieces, size, alignment) :
                          0;
        if (address != 0) {
            /* To the front, so that full pools are not searched each time */
            *link      = pool->next;
            pool->next = sim_pools;
            sim_pools  = pool;
            return address;
        }
    }

    /* A piece is as its pool, whatever its hints. */
    pool = sim_new_object(type, device, pool_size, alignment,
                          (device != NULL) && sim_compresses(device, NULL));
    if (pool == NULL) {
        return 0;
    }

    pool->pieces.whole = (sim_range_t){pool->backing.address,
                                       pool->backing.address + pool_size};
    pool->next         = sim_pools;
    sim_pools          = pool;

    /* Intel's first piece is not at the start either; offset 0 hides bugs. */
    pool->pieces.whole.start += 4096;
    return sim_ranges_take(&pool->pieces, size, alignment);
}

/* It comes back with the same address and id, and perhaps another size. */
static sim_object_t *sim_take_held(sim_device_t *device, size_t size,
                                   size_t alignment, bool is_compressed)
{
    for (sim_object_t **link = &sim_held; *link != NULL;
         link                = &(*link)->next) {
        sim_object_t *object = *link;

        if ((object->device == device) &&
            (object->is_compressed == is_compressed) &&
            (size <= object->backing.size) &&
            (size > object->backing.size / 2) &&
            (object->backing.address % alignment == 0) &&
            !sim_backend_is_using(&object->backing,
                                  object->was_bound_indirectly)) {
            *link           = object->next;
            object->is_held = false;
            return object;
        }
    }
    return NULL;
}

static uintptr_t sim_alloc_whole(ze_memory_type_t type, sim_device_t *device,
                                 const void *extensions, size_t size,
                                 size_t alignment)
{
    bool is_compressed = (type == ZE_MEMORY_TYPE_DEVICE) &&
                         sim_compresses(device, extensions);
    sim_object_t *object =
            (type != ZE_MEMORY_TYPE_SHARED) ?
                    sim_take_held(device, size, alignment, is_compressed) :
                    NULL;

    if (object == NULL) {
        object = sim_new_object(type, device, size, alignment, is_compressed);
    }
    if (object == NULL) {
        return 0;
    }

    object->size = size;
    return object->backing.address;
}

static ze_result_t sim_alloc(ze_memory_type_t type, sim_device_t *device,
                             const void *extensions, bool has_flags,
                             size_t size, size_t alignment, void **address_p)
{
    bool is_relaxed =
            sim_find_extension(
                    extensions,
                    ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC) !=
            NULL;
    bool is_pooled = sim_config.pools && (type != ZE_MEMORY_TYPE_SHARED) &&
                     (size <= SIM_LARGE_PIECE_SIZE) &&
                     (alignment <= SIM_SMALL_PIECE_SIZE) && !has_flags &&
                     !sim_asks_for_export(extensions);
    uintptr_t address;

    if ((size == 0) || (size > (is_relaxed ? INT64_MAX : SIM_MAX_ALLOC_SIZE))) {
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    }
    if ((alignment & (alignment - 1)) != 0) {
        return ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT;
    }
    if (alignment < SIM_PIECE_ALIGNMENT) {
        alignment = SIM_PIECE_ALIGNMENT;
    }

    pthread_rwlock_wrlock(&sim_memory_lock);
    address = is_pooled ? sim_alloc_piece(type, device, size, alignment) :
                          sim_alloc_whole(type, device, extensions, size,
                                          alignment);
    pthread_rwlock_unlock(&sim_memory_lock);

    if (address == 0) {
        return (type == ZE_MEMORY_TYPE_HOST) ?
                       ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY :
                       ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    }

    sim_count_allocation(type, device, 1);
    *address_p = (void *)address;
    return ZE_RESULT_SUCCESS;
}

/* Without a context, the pages are for all cards. */
static ze_result_t sim_borrow(const sim_context_t *context,
                              const sim_memmap_t *pages, void **address_p)
{
    sim_backing_t backing = {
            .address     = (uintptr_t)pages->address,
            .size        = pages->size,
            .bytes       = pages->address,
            .is_borrowed = true,
            .is_for_all  = context == NULL,
            .num_parts   = 1,
            .parts = {{.size = pages->size,
                       .card = (context != NULL) ? context->first_card : 0}}};
    const sim_object_t *object;

    if ((context != NULL) && (sim_release() < SIM_RELEASE_25_40)) {
        return ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION;
    }
    if ((((backing.address | backing.size) % SIM_HOST_PAGE) != 0) ||
        !sim_backend_pin(&backing)) {
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    pthread_rwlock_wrlock(&sim_memory_lock);
    object = sim_object_create(ZE_MEMORY_TYPE_HOST, NULL, &backing);
    pthread_rwlock_unlock(&sim_memory_lock);
    if (object == NULL) {
        sim_backend_unpin(&backing);
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    sim_count_allocation(ZE_MEMORY_TYPE_HOST, NULL, 1);
    *address_p = pages->address;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeMemAllocHost(ze_context_handle_t context,
                               const ze_host_mem_alloc_desc_t *desc,
                               size_t size, size_t alignment, void **address_p)
{
    const sim_memmap_t *pages =
            sim_find_extension(desc->pNext, SIM_MEMMAP_TYPE);

    if (pages != NULL) {
        return sim_borrow(context, pages, address_p);
    }
    if (desc->flags & SIM_USE_HOST_POINTER) {
        size_t unit = (size < SIM_LARGE_HOST_PAGE) ? SIM_HOST_PAGE :
                                                     SIM_LARGE_HOST_PAGE;

        return sim_borrow(NULL,
                          &(sim_memmap_t){.address = *address_p,
                                          .size    = SIM_ALIGN_UP(size, unit)},
                          address_p);
    }
    return sim_alloc(ZE_MEMORY_TYPE_HOST, NULL, desc->pNext, desc->flags != 0,
                     size, alignment, address_p);
}

ze_result_t sim_zeMemAllocShared(ze_context_handle_t context,
                                 const ze_device_mem_alloc_desc_t *device_desc,
                                 const ze_host_mem_alloc_desc_t *host_desc,
                                 size_t size, size_t alignment,
                                 ze_device_handle_t device, void **address_p)
{
    return sim_alloc(ZE_MEMORY_TYPE_SHARED, device, device_desc->pNext,
                     device_desc->flags != 0, size, alignment, address_p);
}

ze_result_t sim_zeMemAllocDevice(ze_context_handle_t context,
                                 const ze_device_mem_alloc_desc_t *desc,
                                 size_t size, size_t alignment,
                                 ze_device_handle_t device, void **address_p)
{
    const ze_external_memory_import_fd_t *import = sim_find_extension(
            desc->pNext, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
    ze_result_t result;

    if (device == NULL) {
        return ZE_RESULT_ERROR_INVALID_NULL_HANDLE;
    }
    if (import == NULL) {
        return sim_alloc(ZE_MEMORY_TYPE_DEVICE, device, desc->pNext,
                         desc->flags != 0, size, alignment, address_p);
    }

    /* Intel's driver takes this descriptor over, from 26.14. */
    result = sim_memory_import(device,
                               &(sim_import_t){.type  = ZE_MEMORY_TYPE_DEVICE,
                                               .fds   = &import->fd,
                                               .count = 1,
                                               .size_hint = size},
                               address_p);
    if (result == ZE_RESULT_SUCCESS) {
        close(import->fd);
    }
    return result;
}

/*
 * Whether the memory outlives a free, in its pool or for reuse. Up to 26.31,
 * even the caller's own pages do.
 */
static bool sim_is_kept(const sim_object_t *object)
{
    return sim_config.pools && (object->type != ZE_MEMORY_TYPE_SHARED) &&
           (!object->backing.is_borrowed ||
            (sim_release() < SIM_RELEASE_NEXT)) &&
           !object->backing.is_imported &&
           (object->backing.size <= SIM_MAX_HELD_SIZE);
}

static void sim_free(sim_object_t *object, uintptr_t address)
{
    if (object->backing.is_imported) {
        sim_count_import(object->device, -1);
    } else {
        sim_count_allocation(object->type, object->device, -1);
    }

    if (sim_object_is_pool(object)) {
        /* Whether or not it was this piece that was exported */
        sim_backing_unexport(&object->backing, 1);
        sim_pool_evict_piece(object, address);
        sim_ranges_give_back(&object->pieces, address);
    } else if (sim_is_kept(object)) {
        sim_backing_unexport(&object->backing, UINT_MAX);
        object->is_held = true;
        object->next    = sim_held;
        sim_held        = object;
        sim_trim_held(SIM_MAX_HELD);
    } else {
        sim_give_back(object);
    }
}

/* Intel's driver waits for work only where it gives the memory back. */
static ze_result_t sim_try_free(void *pointer)
{
    ze_result_t result = ZE_RESULT_SUCCESS;
    uintptr_t address  = (uintptr_t)pointer;
    sim_object_t *object;
    sim_range_t range;

    /* An imported pool is closed through the address of any piece. */
    pthread_rwlock_wrlock(&sim_memory_lock);
    object = sim_object_find(address);
    if ((object == NULL) || object->is_held || (object->physical != NULL) ||
        !sim_object_range(object, address, &range) ||
        (!object->backing.is_imported && (range.start != address))) {
        result = sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                            "no allocation starts at %p", pointer);
    } else if (!sim_is_kept(object) &&
               sim_backend_is_using(&object->backing,
                                    object->was_bound_indirectly)) {
        result = ZE_RESULT_NOT_READY;
    } else {
        sim_free(object, address);
    }
    pthread_rwlock_unlock(&sim_memory_lock);

    if (result == ZE_RESULT_NOT_READY) {
        sim_backend_poll();
    }
    return result;
}

ze_result_t sim_zeMemFree(ze_context_handle_t context, void *pointer)
{
    return sim_wait(sim_try_free, pointer, UINT64_MAX);
}

/* Both policies let the work that uses the memory finish first. */
ze_result_t sim_zeMemFreeExt(ze_context_handle_t context,
                             const ze_memory_free_ext_desc_t *desc,
                             void *pointer)
{
    if (desc->freePolicy != 0) {
        sim_backend_drain();
    }
    return sim_zeMemFree(context, pointer);
}

ze_result_t
sim_zeMemGetAllocProperties(ze_context_handle_t context, const void *pointer,
                            ze_memory_allocation_properties_t *props,
                            ze_device_handle_t *device_p)
{
    ze_external_memory_export_fd_t *export = sim_find_extension(
            props->pNext, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
    ze_result_t result = ZE_RESULT_SUCCESS;
    sim_object_t *object;

    ((export != NULL) ? pthread_rwlock_wrlock :
                        pthread_rwlock_rdlock)(&sim_memory_lock);
    object = sim_object_find((uintptr_t)pointer);

    /* What rounds an allocation up to whole pages is not part of it. */
    if ((object != NULL) && !sim_object_is_pool(object) && !object->is_held &&
        ((uintptr_t)pointer - object->backing.address >= object->size)) {
        object = NULL;
    }

    props->type = (object != NULL) ? object->type : ZE_MEMORY_TYPE_UNKNOWN;
    if (object != NULL) {
        props->id       = object->id;
        props->pageSize = SIM_SMALL_PIECE_SIZE;
        if (device_p != NULL) {
            *device_p = object->device;
        }
        if (export != NULL) {
            export->fd = (object->type != ZE_MEMORY_TYPE_SHARED) ?
                                 sim_object_export(object, 0) :
                                 -1;
        }
        if ((export != NULL) && (export->fd < 0)) {
            result = ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
        }
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return result;
}

ze_result_t sim_zeMemGetAddressRange(ze_context_handle_t context,
                                     const void *pointer, void **base_p,
                                     size_t *size_p)
{
    const sim_object_t *object;
    sim_range_t range;
    bool found;

    pthread_rwlock_rdlock(&sim_memory_lock);
    object = sim_object_find((uintptr_t)pointer);
    found  = (object != NULL) &&
             sim_object_range(object, (uintptr_t)pointer, &range);
    pthread_rwlock_unlock(&sim_memory_lock);
    if (!found) {
        return ZE_RESULT_ERROR_UNKNOWN;
    }

    if (base_p != NULL) {
        *base_p = (void *)range.start;
    }
    if (size_p != NULL) {
        *size_p = range.end - range.start;
    }
    return ZE_RESULT_SUCCESS;
}
