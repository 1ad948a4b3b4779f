/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * libucm_ze: tells UCX of Level Zero allocations and frees, so that it drops
 * registrations, and ze_ipc its exports, as soon as memory is freed.
 *
 * The hooks are jumps over the start of the loader's functions, so they also
 * see SYCL, which finds those by name. They miss whatever came before them, and
 * a caller that goes to the driver's own tables.
 *
 * UCX's tree builds this before libucs, so it may call only libucm.
 */

#include <abi/abi.h>
#include <abi/ucm.h>
#include <uct/ze/base/ze_init.h>

#include <stdbool.h> /* which ze_loader.h of 1.32 needs first */

#include <level_zero/loader/ze_loader.h>
#include <level_zero/ze_ddi.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The loader's, and those of its layers */
#define UCM_ZE_MAX_COMPONENTS 8

/* A later loader has longer tables than our headers. */
#define UCM_ZE_MAX_TABLE_SLOTS 256

/*
 * Where the loader's functions lead. UCX cannot build a way back into those, as
 * it cannot move their first instruction.
 */
static struct {
    union {
        ze_mem_dditable_t mem;
        void *room_for_mem[UCM_ZE_MAX_TABLE_SLOTS];
    };
    union {
        ze_virtual_mem_dditable_t virtual_mem;
        void *room_for_virtual_mem[UCM_ZE_MAX_TABLE_SLOTS];
    };
} ucm_ze_next;

/*
 * The loader remembers the version that it was last asked for, and gives it to
 * drivers that start later. So ask for its own, which is the newest.
 */
static void ucm_ze_find_next(void)
{
    zel_component_version_t parts[UCM_ZE_MAX_COMPONENTS] = {0};
    size_t count = UCM_ZE_MAX_COMPONENTS;

    zelLoaderGetVersions(&count, parts);
    for (size_t i = 0; i < UCM_ZE_MAX_COMPONENTS; ++i) {
        if (strcmp(parts[i].component_name, "loader") == 0) {
            zeGetMemProcAddrTable(parts[i].spec_version, &ucm_ze_next.mem);
            zeGetVirtualMemProcAddrTable(parts[i].spec_version,
                                         &ucm_ze_next.virtual_mem);
        }
    }
}

/*
 * A call may come before the loader has started, or from a destructor after it
 * has unloaded the driver. Its own functions then refuse, and so must ours.
 */
static int ucm_ze_loader_runs(ze_context_handle_t context)
{
    static pthread_once_t once              = PTHREAD_ONCE_INIT;
    ze_memory_allocation_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};

    if ((context == NULL) && !uct_ze_init_has_begun()) {
        return 0;
    }
    if ((context != NULL) &&
        (zeMemGetAllocProperties(context, &props, &props, NULL) ==
         ZE_RESULT_ERROR_UNINITIALIZED)) {
        return 0;
    }
    pthread_once(&once, ucm_ze_find_next);
    return 1;
}

#define UCM_ZE_NEXT(_slot, _context, ...) \
    ({ \
        ze_result_t _result = ZE_RESULT_ERROR_UNSUPPORTED_FEATURE; \
        if (!ucm_ze_loader_runs(_context)) { \
            _result = ZE_RESULT_ERROR_UNINITIALIZED; \
        } else if (ucm_ze_next._slot != NULL) { \
            _result = ucm_ze_next._slot(_context, __VA_ARGS__); \
        } \
        _result; \
    })

/* With no device and no flags, UCP asks ze_copy for the details. */
static void ucm_ze_dispatch(ucm_event_type_t type, const void *address,
                            size_t size, ucs_memory_type_t mem_type)
{
    ucm_event_t event = {.mem_type = {.address  = (void *)address,
                                      .size     = size,
                                      .mem_type = mem_type,
                                      .sys_dev  = UCS_SYS_DEVICE_ID_UNKNOWN}};

    ucm_event_enter();
    ucm_event_dispatch(type, &event);
    ucm_event_leave();
}

static ze_result_t ucm_ze_allocated(ze_result_t result, void *const *address_p,
                                    size_t size, ucs_memory_type_t mem_type)
{
    if (result == ZE_RESULT_SUCCESS) {
        ucm_ze_dispatch(UCM_EVENT_MEM_TYPE_ALLOC, *address_p, size, mem_type);
    }
    return result;
}

/*
 * Comes before the free, while the address cannot yet belong to another.
 * Returns how far the allocation reaches from there, or 0 if there is none.
 */
static size_t ucm_ze_freeing(ze_context_handle_t context, const void *address)
{
    ze_memory_allocation_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
    ucs_memory_type_t mem_type = UCS_MEMORY_TYPE_ZE_DEVICE;
    void *base;
    size_t size;

    if ((context == NULL) || (address == NULL) ||
        (zeMemGetAllocProperties(context, address, &props, NULL) !=
         ZE_RESULT_SUCCESS) ||
        (props.type == ZE_MEMORY_TYPE_UNKNOWN) ||
        (zeMemGetAddressRange(context, address, &base, &size) !=
         ZE_RESULT_SUCCESS)) {
        return 0;
    }

    if (props.type == ZE_MEMORY_TYPE_HOST) {
        mem_type = UCS_MEMORY_TYPE_ZE_HOST;
    } else if (props.type == ZE_MEMORY_TYPE_SHARED) {
        mem_type = UCS_MEMORY_TYPE_ZE_MANAGED;
    }
    ucm_ze_dispatch(UCM_EVENT_MEM_TYPE_FREE, base, size, mem_type);
    return size - UCS_PTR_BYTE_DIFF(base, address);
}

static ze_result_t ucm_zeMemAllocHost(ze_context_handle_t context,
                                      const ze_host_mem_alloc_desc_t *desc,
                                      size_t size, size_t alignment,
                                      void **address_p)
{
    return ucm_ze_allocated(UCM_ZE_NEXT(mem.pfnAllocHost, context, desc, size,
                                        alignment, address_p),
                            address_p, size, UCS_MEMORY_TYPE_ZE_HOST);
}

static ze_result_t ucm_zeMemAllocDevice(ze_context_handle_t context,
                                        const ze_device_mem_alloc_desc_t *desc,
                                        size_t size, size_t alignment,
                                        ze_device_handle_t device,
                                        void **address_p)
{
    return ucm_ze_allocated(UCM_ZE_NEXT(mem.pfnAllocDevice, context, desc, size,
                                        alignment, device, address_p),
                            address_p, size, UCS_MEMORY_TYPE_ZE_DEVICE);
}

static ze_result_t
ucm_zeMemAllocShared(ze_context_handle_t context,
                     const ze_device_mem_alloc_desc_t *device_desc,
                     const ze_host_mem_alloc_desc_t *host_desc, size_t size,
                     size_t alignment, ze_device_handle_t device,
                     void **address_p)
{
    return ucm_ze_allocated(UCM_ZE_NEXT(mem.pfnAllocShared, context,
                                        device_desc, host_desc, size, alignment,
                                        device, address_p),
                            address_p, size, UCS_MEMORY_TYPE_ZE_MANAGED);
}

static ze_result_t ucm_zeMemFree(ze_context_handle_t context, void *address)
{
    ucm_ze_freeing(context, address);
    return UCM_ZE_NEXT(mem.pfnFree, context, address);
}

static ze_result_t ucm_zeMemFreeExt(ze_context_handle_t context,
                                    const ze_memory_free_ext_desc_t *desc,
                                    void *address)
{
    ucm_ze_freeing(context, address);
    return UCM_ZE_NEXT(mem.pfnFreeExt, context, desc, address);
}

/*
 * Each mapping in the range counts as an allocation. A peer may ask for it
 * again between the event and the unmap, so the event is repeated afterwards,
 * while the address is still the caller's.
 */
static ze_result_t ucm_zeVirtualMemUnmap(ze_context_handle_t context,
                                         const void *address, size_t size)
{
    size_t *steps = NULL, count = 0;
    ze_result_t result;

    for (size_t done = 0, step; done < size; done += step) {
        size_t *more;

        step = ucm_ze_freeing(context, UCS_PTR_BYTE_OFFSET(address, done));
        if (step == 0) {
            break;
        }

        more = realloc(steps, (count + 1) * sizeof(*steps));
        if (more == NULL) {
            free(steps);
            return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
        }
        steps          = more;
        steps[count++] = step;
    }

    result = UCM_ZE_NEXT(virtual_mem.pfnUnmap, context, address, size);
    for (size_t i = 0, done = 0; i < count; done += steps[i++]) {
        ucm_ze_dispatch(UCM_EVENT_MEM_TYPE_FREE,
                        UCS_PTR_BYTE_OFFSET(address, done), steps[i],
                        UCS_MEMORY_TYPE_ZE_DEVICE);
    }
    free(steps);
    return result;
}

/* A hook that is missing only delays a release, so go on without it. */
static void ucm_ze_patch(const char *symbol, void *hook)
{
    void *function = dlsym(RTLD_NEXT, symbol);

    if ((function == NULL) ||
        (ucm_bistro_patch(function, hook, symbol, NULL, NULL) != UCS_OK)) {
        ucm_debug("ze: no events from %s", symbol);
    }
}

#define UCM_ZE_PATCH(_name) ucm_ze_patch(#_name, ucm_##_name)

static void ucm_ze_install_once(void)
{
    /* Without a GPU, the process stays as it would be without the plugin. */
    if (!uct_ze_init_is_needed()) {
        return;
    }

    uct_ze_abi_patch_search();
    UCM_ZE_PATCH(zeMemFree);
    UCM_ZE_PATCH(zeMemFreeExt);
    UCM_ZE_PATCH(zeVirtualMemUnmap);
    UCM_ZE_PATCH(zeMemAllocHost);
    UCM_ZE_PATCH(zeMemAllocDevice);
    UCM_ZE_PATCH(zeMemAllocShared);
}

static ucs_status_t ucm_ze_install(int events)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (events & (UCM_EVENT_MEM_TYPE_ALLOC | UCM_EVENT_MEM_TYPE_FREE)) {
        pthread_once(&once, ucm_ze_install_once);
    }
    return UCS_OK;
}

/* Level Zero cannot list what was allocated earlier. */
static void ucm_ze_get_existing_alloc(ucm_event_handler_t *handler)
{
}

ucs_status_t ucs_module_global_init(void)
{
    static ucm_event_installer_t installer = {
            .install            = ucm_ze_install,
            .get_existing_alloc = ucm_ze_get_existing_alloc};

    /* libuct_ze tells the user of a UCX that we do not support. */
    if (uct_ze_abi_bind(__builtin_return_address(0), 0) != NULL) {
        return UCS_ERR_UNSUPPORTED;
    }

    ucs_list_add_tail(&ucm_event_installer_list, &installer.list);
    return UCS_OK;
}
