/*
 * libucm_ze: tells UCX of Level Zero allocations and frees, so that it drops
 * registrations, and ze_ipc its exports, as soon as memory is freed.
 *
 * The hooks replace relocations, and so miss a caller that found the functions
 * with dlsym. Nothing may depend on them for correctness.
 *
 * UCX's tree builds this before libucs, so it may call only libucm.
 */

#include <abi/abi.h>
#include <abi/ucm.h>
#include <uct/ze/base/ze_init.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

/* clang-format off */
#define UCM_ZE_HOOKS(_) \
    _(zeMemAllocHost) \
    _(zeMemAllocDevice) \
    _(zeMemAllocShared) \
    _(zeMemFree) \
    _(zeMemFreeExt) \
    _(zeVirtualMemUnmap)
/* clang-format on */

/* Our own calls are redirected too, so the hooks go through these. */
#define UCM_ZE_DECLARE_ORIGINAL(_name) \
    static ucs_typeof(_name) * ucm_orig_##_name;
UCM_ZE_HOOKS(UCM_ZE_DECLARE_ORIGINAL)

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
    return ucm_ze_allocated(
            ucm_orig_zeMemAllocHost(context, desc, size, alignment, address_p),
            address_p, size, UCS_MEMORY_TYPE_ZE_HOST);
}

static ze_result_t ucm_zeMemAllocDevice(ze_context_handle_t context,
                                        const ze_device_mem_alloc_desc_t *desc,
                                        size_t size, size_t alignment,
                                        ze_device_handle_t device,
                                        void **address_p)
{
    return ucm_ze_allocated(ucm_orig_zeMemAllocDevice(context, desc, size,
                                                      alignment, device,
                                                      address_p),
                            address_p, size, UCS_MEMORY_TYPE_ZE_DEVICE);
}

static ze_result_t
ucm_zeMemAllocShared(ze_context_handle_t context,
                     const ze_device_mem_alloc_desc_t *device_desc,
                     const ze_host_mem_alloc_desc_t *host_desc, size_t size,
                     size_t alignment, ze_device_handle_t device,
                     void **address_p)
{
    return ucm_ze_allocated(
            ucm_orig_zeMemAllocShared(context, device_desc, host_desc, size,
                                      alignment, device, address_p),
            address_p, size, UCS_MEMORY_TYPE_ZE_MANAGED);
}

static ze_result_t ucm_zeMemFree(ze_context_handle_t context, void *address)
{
    ucm_ze_freeing(context, address);
    return ucm_orig_zeMemFree(context, address);
}

static ze_result_t ucm_zeMemFreeExt(ze_context_handle_t context,
                                    const ze_memory_free_ext_desc_t *desc,
                                    void *address)
{
    ucm_ze_freeing(context, address);
    return ucm_orig_zeMemFreeExt(context, desc, address);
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

    result = ucm_orig_zeVirtualMemUnmap(context, address, size);
    for (size_t i = 0, done = 0; i < count; done += steps[i++]) {
        ucm_ze_dispatch(UCM_EVENT_MEM_TYPE_FREE,
                        UCS_PTR_BYTE_OFFSET(address, done), steps[i],
                        UCS_MEMORY_TYPE_ZE_DEVICE);
    }
    free(steps);
    return result;
}

#define UCM_ZE_PATCH(_name) \
    {{.symbol = #_name, .value = ucm_##_name}, (void **)&ucm_orig_##_name},

static void ucm_ze_install_once(void)
{
    static struct {
        ucm_reloc_patch_t patch;
        void **original;
    } hooks[] = {UCM_ZE_HOOKS(UCM_ZE_PATCH)};

    /* Without a GPU, the process stays as it would be without the plugin. */
    if (!uct_ze_init_finds_gpu()) {
        return;
    }

    uct_ze_abi_patch_search();

    /* A hook that is missing only delays a release, so go on without it. */
    for (size_t i = 0; i < ucs_static_array_size(hooks); ++i) {
        *hooks[i].original = dlsym(RTLD_NEXT, hooks[i].patch.symbol);
        if ((*hooks[i].original == NULL) ||
            (ucm_reloc_modify(&hooks[i].patch) != UCS_OK)) {
            ucm_debug("ze: no events from %s", hooks[i].patch.symbol);
        }
    }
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
