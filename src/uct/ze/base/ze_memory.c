/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_memory.h"
#include "ze_pinned.h"

#include <ucs/sys/math.h>

#include <stdbool.h> /* which ze_loader.h of 1.32 needs first */

#include <level_zero/loader/ze_loader.h>

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

/* Intel GPUs allocate at addresses that no host buffer can have. */
#define UCT_ZE_GPU_ADDRESS_BIT UCS_BIT(63)

static const uct_ze_device_t *_Atomic uct_ze_recent_device;
static _Atomic uint64_t uct_ze_used_devices;

static uct_ze_fixed_t uct_ze_fixed = {.heap = UINTPTR_MAX};

static ucs_memory_type_t uct_ze_memory_type(ze_memory_type_t type)
{
    switch (type) {
    case ZE_MEMORY_TYPE_HOST:
        return UCS_MEMORY_TYPE_ZE_HOST;
    case ZE_MEMORY_TYPE_DEVICE:
        return UCS_MEMORY_TYPE_ZE_DEVICE;
    case ZE_MEMORY_TYPE_SHARED:
        return UCS_MEMORY_TYPE_ZE_MANAGED;
    default:
        return UCS_MEMORY_TYPE_HOST;
    }
}

/* A failure is not logged, as some drivers answer so for every host buffer. */
static ucs_status_t uct_ze_memory_ask(const uct_ze_driver_t *driver,
                                      const void *address,
                                      uct_ze_memory_t *memory)
{
    ze_memory_allocation_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
    ze_device_handle_t device = NULL;
    void *base;

    if ((driver->context == NULL) ||
        (zeMemGetAllocProperties(driver->context, address, &props, &device) !=
         ZE_RESULT_SUCCESS) ||
        (uct_ze_memory_type(props.type) == UCS_MEMORY_TYPE_HOST)) {
        return UCS_ERR_NO_ELEM;
    }

    /* A free piece of a pool still has properties, but no range. */
    if (zeMemGetAddressRange(driver->context, address, &base, &memory->size) !=
        ZE_RESULT_SUCCESS) {
        return UCS_ERR_INVALID_ADDR;
    }

    memory->type   = uct_ze_memory_type(props.type);
    memory->driver = driver;
    memory->device = uct_ze_device_by_handle(device);
    memory->id     = props.id;
    memory->base   = (uintptr_t)base;
    if (!uct_ze_range_contains(memory->base, memory->size, (uintptr_t)address,
                               1) ||
        ((memory->type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
         (memory->device == NULL))) {
        return UCS_ERR_INVALID_ADDR;
    }
    return UCS_OK;
}

/* The same, but what is pinned for us stays ordinary host memory. */
static ucs_status_t uct_ze_memory_identify(const uct_ze_driver_t *driver,
                                           uintptr_t address,
                                           uct_ze_memory_t *memory)
{
    ucs_status_t status;
    unsigned epoch;

    /* A pin may end between any two of these questions. */
    do {
        epoch  = uct_ze_pinned_epoch;
        status = uct_ze_memory_ask(driver, (const void *)address, memory);
        if ((status == UCS_ERR_NO_ELEM) ||
            ((status == UCS_OK) && (memory->type != UCS_MEMORY_TYPE_ZE_HOST))) {
            return status;
        }
        if (uct_ze_pinned_contains(address)) {
            memory->type = UCS_MEMORY_TYPE_HOST;
            return (status == UCS_OK) ? UCS_OK : UCS_ERR_NO_ELEM;
        }
    } while (epoch != uct_ze_pinned_epoch);
    return status;
}

/* Returns 0, or the error of reading there as a debugger does. */
static int uct_ze_memory_peek(uintptr_t address)
{
    char byte;
    const struct iovec to = {&byte, 1}, from = {(void *)address, 1};

    if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0) {
        return errno;
    }
    return 0;
}

int uct_ze_memory_is_pinnable(uintptr_t address)
{
    return uct_ze_memory_peek(address) == 0;
}

int uct_ze_memory_is_virtual(uintptr_t address)
{
    ze_memory_access_attribute_t access;
    const uct_ze_driver_t *driver;
    size_t size;

    for (unsigned i = 0; (driver = uct_ze_driver_at(i)) != NULL; ++i) {
        ze_result_t result;

        if (driver->context == NULL) {
            continue;
        }
        result = zeVirtualMemGetAccessAttribute(
                driver->context, (void *)address, 1, &access, &size);

        /* Where the driver gives no answer, the CPU's page tables do. */
        if ((result == ZE_RESULT_SUCCESS) ||
            ((result != ZE_RESULT_ERROR_INVALID_ARGUMENT) &&
             (uct_ze_memory_peek(address) == EFAULT))) {
            return 1;
        }
    }
    return 0;
}

ze_result_t uct_ze_memory_ask_virtual(const uct_ze_memory_t *memory)
{
    ze_memory_access_attribute_t access;
    size_t size;

    return zeVirtualMemGetAccessAttribute(memory->driver->context,
                                          (void *)memory->base, memory->size,
                                          &access, &size);
}

static void uct_ze_find_heap_and_stack(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL, *end;
    size_t size;

    while ((maps != NULL) && (getline(&line, &size, maps) > 0)) {
        uintptr_t start  = strtoul(line, &end, 16);
        const char *name = line + strcspn(line, "[/");

        if (strcmp(name, "[heap]\n") == 0) {
            uct_ze_fixed.heap = ucs_min(uct_ze_fixed.heap, start);
        } else if (strcmp(name, "[stack]\n") == 0) {
            uct_ze_fixed.stack      = start;
            uct_ze_fixed.stack_size = strtoul(end + 1, NULL, 16) - start;
        }
    }
    free(line);
    if (maps != NULL) {
        fclose(maps);
    }
}

const uct_ze_fixed_t *uct_ze_memory_fixed(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, uct_ze_find_heap_and_stack);
    return &uct_ze_fixed;
}

/* Intel's driver takes reservations from among the CPU's free addresses. */
int uct_ze_memory_is_gpu_address(uintptr_t address)
{
    return (address & UCT_ZE_GPU_ADDRESS_BIT) ||
           ((address != 0) &&
            !uct_ze_fixed_contains(uct_ze_memory_fixed(), address) &&
            uct_ze_memory_is_virtual(address));
}

ucs_status_t uct_ze_memory_query(uintptr_t address, uct_ze_memory_t *memory)
{
    ucs_status_t status = UCS_ERR_NO_ELEM;
    const uct_ze_driver_t *driver;

    for (unsigned i = 0; (status == UCS_ERR_NO_ELEM) &&
                         ((driver = uct_ze_driver_at(i)) != NULL);
         ++i) {
        status = uct_ze_memory_identify(driver, address, memory);
    }
    if (status == UCS_OK) {
        return status;
    }

    *memory = (uct_ze_memory_t){.type = UCS_MEMORY_TYPE_HOST};
    if ((status != UCS_ERR_NO_ELEM) || (address == 0) ||
        uct_ze_memory_is_gpu_address(address)) {
        return UCS_ERR_INVALID_ADDR;
    }
    return UCS_OK;
}

int uct_ze_memory_has_id(const uct_ze_driver_t *driver, uintptr_t address,
                         uint64_t id)
{
    ze_memory_allocation_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};

    return (zeMemGetAllocProperties(driver->context, (const void *)address,
                                    &props, NULL) != ZE_RESULT_SUCCESS) ||
           ((props.type != ZE_MEMORY_TYPE_UNKNOWN) && (props.id == id));
}

/* The rest of a pool has its id, whether that is allocated or not. */
int uct_ze_memory_shares_object(const uct_ze_memory_t *memory)
{
    uintptr_t end = memory->base + memory->size;

    return uct_ze_memory_has_id(memory->driver, memory->base - 1, memory->id) ||
           ((end != 0) &&
            uct_ze_memory_has_id(memory->driver, end, memory->id));
}

int uct_ze_memory_is_pooled(const uct_ze_memory_t *memory)
{
    return (memory->type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
           uct_ze_memory_shares_object(memory);
}

ucs_status_t uct_ze_memory_make_resident(const uct_ze_memory_t *memory,
                                         const uct_ze_device_t *device)
{
    if ((memory->driver != device->driver) ||
        !uct_ze_device_can_rebind(device) || uct_ze_memory_is_pooled(memory)) {
        return UCS_ERR_UNSUPPORTED;
    }
    return UCT_ZE_TRY(zeContextMakeMemoryResident, device->driver->context,
                      device->handle, (void *)memory->base, memory->size);
}

ucs_status_t uct_ze_memory_check_span(const uct_ze_memory_t *first,
                                      uintptr_t address, size_t length)
{
    uct_ze_memory_t piece = *first;

    while (piece.base + piece.size - address < length) {
        if ((uct_ze_memory_query(piece.base + piece.size, &piece) != UCS_OK) ||
            (piece.type != first->type)) {
            ucs_error("ze: %zu bytes at 0x%lx overrun the allocation of %zu "
                      "bytes at 0x%lx",
                      length, address, first->size, first->base);
            return UCS_ERR_INVALID_ADDR;
        }
    }
    return UCS_OK;
}

static void *uct_ze_memory_extension(const uct_ze_driver_t *driver,
                                     const char *name)
{
    void *function = NULL;

    UCT_ZE_CALL_LOG(UCS_LOG_LEVEL_DEBUG, zeDriverGetExtensionFunctionAddress,
                    driver->handle, name, &function);
    return function;
}

uct_ze_map_func_t uct_ze_memory_find_map(const uct_ze_driver_t *driver)
{
    static const char name[] = "zeIntelMemMapDeviceMemToHost";
    void *map                = uct_ze_memory_extension(driver, name);
    void *library            = NULL;
    Dl_info info;

    /* Before 26.09 the driver exports it, but does not list it. */
    if ((map == NULL) &&
        (dladdr(uct_ze_memory_extension(driver, "zexMemGetIpcHandles"),
                &info) != 0)) {
        library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    }
    if (library != NULL) {
        map = dlsym(library, name);
        dlclose(library);
    }
    return (uct_ze_map_func_t)map;
}

/* The function is the driver's own, and knows no handle of the loader's. */
ze_result_t uct_ze_memory_map(const uct_ze_driver_t *driver,
                              uct_ze_map_func_t map, const void *base,
                              void **host_p)
{
    void *context      = NULL;
    ze_result_t result = zelLoaderTranslateHandle(ZEL_HANDLE_CONTEXT,
                                                  driver->context, &context);

    if (result != ZE_RESULT_SUCCESS) {
        return result;
    }
    return map(context, base, host_p, NULL);
}

void uct_ze_memory_note_use(const uct_ze_memory_t *memory)
{
    /* Reading first keeps the cache line shared between threads. */
    if ((memory->device != NULL) && (uct_ze_recent_device != memory->device)) {
        uct_ze_used_devices |= UCS_BIT(memory->device->index);
        uct_ze_recent_device = memory->device;
    }
}

const uct_ze_device_t *uct_ze_memory_recent_device(void)
{
    return uct_ze_recent_device;
}

uint64_t uct_ze_memory_used_devices(void)
{
    return uct_ze_used_devices;
}
