/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What Intel's driver has beyond the Level Zero headers that we build with. */

#ifndef SIM_EXTENSIONS_H
#define SIM_EXTENSIONS_H

#include <level_zero/ze_api.h>

#define SIM_USABLE_MEMORY_NAME "ZE_extension_device_usablemem_size_properties"
#define SIM_USABLE_MEMORY_TYPE 0x00020041

/* Chains on ze_device_properties_t. */
typedef struct {
    uint32_t stype;
    void *pNext;
    uint64_t free_bytes;
} sim_usable_memory_t;

#define SIM_MEMMAP_TYPE ((ze_structure_type_t)0x00020037)

/* Has zeMemAllocHost pin the caller's pages, for the context's first card. */
typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    void *address;
    uint64_t size;
} sim_memmap_t;

/*
 * Has it pin the pages at the pointer that it would return, for all cards. From
 * 2 MiB on, it rounds their size up to a multiple of that.
 */
#define SIM_USE_HOST_POINTER (1U << 30)
#define SIM_LARGE_HOST_PAGE  (2UL << 20)

#define SIM_COPY_OFFLOAD_TYPE ((ze_structure_type_t)0x0003001b)

/*
 * Sends the copies of an in-order immediate list of the compute engine to the
 * copy engine. SYCL asks for this.
 */
typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_bool_t is_enabled;
} sim_copy_offload_t;

/* From zeDriverGetExtensionFunctionAddress; placement.h says what they do. */
#define SIM_PARAMETERS_zexMemGetIpcHandles \
    (ze_context_handle_t context, const void *pointer, uint32_t *count, \
     ze_ipc_mem_handle_t *handles)
#define SIM_ARGUMENTS_zexMemGetIpcHandles (context, pointer, count, handles)

#define SIM_PARAMETERS_zexMemOpenIpcHandles \
    (ze_context_handle_t context, ze_device_handle_t device, uint32_t count, \
     ze_ipc_mem_handle_t *handles, ze_ipc_memory_flags_t flags, \
     void **address_p)
#define SIM_ARGUMENTS_zexMemOpenIpcHandles \
    (context, device, count, handles, flags, address_p)

/* Gives the CPU an address for device memory, unless that is compressed. */
#define SIM_PARAMETERS_zeIntelMemMapDeviceMemToHost \
    (ze_context_handle_t context, const void *pointer, void **address_p, \
     void *extensions)
#define SIM_ARGUMENTS_zeIntelMemMapDeviceMemToHost \
    (context, pointer, address_p, extensions)

#define SIM_INCOMPATIBLE_RESOURCE ((ze_result_t)0x7fff0003)

typedef ze_result_t sim_map_to_host_t
        SIM_PARAMETERS_zeIntelMemMapDeviceMemToHost;
typedef ze_result_t sim_get_handles_t SIM_PARAMETERS_zexMemGetIpcHandles;
typedef ze_result_t sim_open_handles_t SIM_PARAMETERS_zexMemOpenIpcHandles;

#endif
