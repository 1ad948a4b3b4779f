/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What a pointer is. The answer always comes from the drivers, as no hook sees
 * what was allocated before it. Any thread may call these functions while the
 * base is open.
 */

#ifndef UCT_ZE_MEMORY_H
#define UCT_ZE_MEMORY_H

#include "ze_base.h"

#define UCT_ZE_MEMORY_TYPES \
    (UCS_BIT(UCS_MEMORY_TYPE_ZE_HOST) | UCS_BIT(UCS_MEMORY_TYPE_ZE_DEVICE) | \
     UCS_BIT(UCS_MEMORY_TYPE_ZE_MANAGED))

/*
 * One allocation. For ordinary host memory all but the type is zero, unless a
 * driver has pinned it for us.
 */
typedef struct {
    ucs_memory_type_t type;
    const uct_ze_driver_t *driver;
    const uct_ze_device_t *device; /* NULL if no GPU owns it */
    uint64_t id; /* of the backing object, which pooled allocations share */
    uintptr_t base;
    size_t size;
} uct_ze_memory_t;

/* Whether a GPU of that driver can reach it in the host's memory */
static inline int uct_ze_memory_is_pinned(const uct_ze_memory_t *memory,
                                          const uct_ze_driver_t *driver)
{
    return (memory->driver == driver) &&
           ((memory->type == UCS_MEMORY_TYPE_ZE_HOST) ||
            (memory->type == UCS_MEMORY_TYPE_HOST));
}

/* Tells the object from all others of the process, past or present. Never 0. */
static inline uintptr_t uct_ze_memory_name(const uct_ze_memory_t *memory)
{
    return ((memory->id + 1) * UCT_ZE_MAX_DRIVERS) + memory->driver->index;
}

static inline int uct_ze_memory_equals(const uct_ze_memory_t *first,
                                       const uct_ze_memory_t *second)
{
    return (first->id == second->id) && (first->driver == second->driver) &&
           (first->base == second->base) && (first->size == second->size);
}

/* Whether it lies in a reservation of virtual memory, mapped or not */
int uct_ze_memory_is_virtual(uintptr_t address);

/* Success means virtual memory, and an invalid argument any other. */
ze_result_t uct_ze_memory_ask_virtual(const uct_ze_memory_t *memory);

/*
 * The heap and the main thread's stack, each empty if it is unknown. Any other
 * host memory may have been unmapped since, and no hook sees all that.
 */
typedef struct {
    uintptr_t heap;
    uintptr_t stack;
    size_t stack_size;
} uct_ze_fixed_t;

/* The end of the heap, as glibc and UCX's hooks keep it */
extern void *__curbrk;

const uct_ze_fixed_t *uct_ze_memory_fixed(void);

static inline int uct_ze_fixed_contains(const uct_ze_fixed_t *fixed,
                                        uintptr_t address)
{
    return (address - fixed->stack < fixed->stack_size) ||
           ((address >= fixed->heap) && (address < (uintptr_t)__curbrk));
}

/* Whether the CPU has an ordinary page there, which Linux can pin */
int uct_ze_memory_is_pinnable(uintptr_t address);

/* Whether no host buffer can be there, even if the GPU has none there either */
int uct_ze_memory_is_gpu_address(uintptr_t address);

/* Returns UCS_ERR_INVALID_ADDR for a GPU address that is not allocated. */
ucs_status_t uct_ze_memory_query(uintptr_t address, uct_ze_memory_t *memory);

/*
 * Whether the address still belongs to that object. Where the driver gives no
 * answer, it says yes.
 */
int uct_ze_memory_has_id(const uct_ze_driver_t *driver, uintptr_t address,
                         uint64_t id);

/* Whether it is a piece of one of the driver's pools */
int uct_ze_memory_shares_object(const uct_ze_memory_t *memory);

/* The same, for device memory alone */
int uct_ze_memory_is_pooled(const uct_ze_memory_t *memory);

/*
 * Makes an allocation resident on a GPU. It refuses a pooled one with
 * UCS_ERR_UNSUPPORTED: freeing that piece would then evict the whole pool,
 * under any work that uses the others. So it does on a GPU that cannot rebind.
 */
ucs_status_t uct_ze_memory_make_resident(const uct_ze_memory_t *memory,
                                         const uct_ze_device_t *device);

/*
 * Checks a range that starts in `first` and runs past its end. That is right
 * for virtual memory, where each mapping counts as an allocation, so it is an
 * error only if memory of the same type does not follow without a gap.
 */
ucs_status_t uct_ze_memory_check_span(const uct_ze_memory_t *first,
                                      uintptr_t address, size_t length);

/* Intel's call that maps device memory for the CPU, until the memory's free */
typedef ze_result_t (*uct_ze_map_func_t)(ze_context_handle_t,
                                         const void *address, void **host_p,
                                         void *extensions);

/* Returns NULL if the driver has none. */
uct_ze_map_func_t uct_ze_memory_find_map(const uct_ze_driver_t *driver);

/* Two threads that map one object at once make the driver leak a mapping. */
ze_result_t uct_ze_memory_map(const uct_ze_driver_t *driver,
                              uct_ze_map_func_t map, const void *base,
                              void **host_p);

/* The GPUs that the application works on, as far as its buffers have shown */
void uct_ze_memory_note_use(const uct_ze_memory_t *memory);
const uct_ze_device_t *uct_ze_memory_recent_device(void);
uint64_t uct_ze_memory_used_devices(void); /* a bit for each index */

/* Whether [address, address + length) lies in [base, base + size) */
static inline int uct_ze_range_contains(uint64_t base, uint64_t size,
                                        uint64_t address, uint64_t length)
{
    return (address - base <= size) && (length <= size - (address - base));
}

#endif
