/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The tables and names through which the driver is called. On the host back end
 * each call passes sim_calls_enter first; the other is timed, and goes
 * straight.
 */

#include "calls.h"
#include "compression.h"
#include "release.h"

#include <string.h>

/* SIM_PARAMETERS_name and SIM_ARGUMENTS_name, from the Level Zero headers */
#include "prototypes.inc"

#define SIM_WRAP(_name) \
    static ze_result_t sim_enter_##_name SIM_PARAMETERS_##_name \
    { \
        ze_result_t result = sim_calls_enter(#_name); \
\
        return (result != ZE_RESULT_SUCCESS) ? \
                       result : \
                       sim_##_name SIM_ARGUMENTS_##_name; \
    }

#define SIM_ENTRY(_name) (sim_backend_is_host ? sim_enter_##_name : sim_##_name)

#define SIM_WRAP_ze(_table, _entry, _minor)  SIM_WRAP(ze##_table##_entry)
#define SIM_WRAP_zes(_table, _entry, _minor) SIM_WRAP(zes##_table##_entry)

SIM_CORE_FUNCTIONS(SIM_WRAP_ze)
SIM_SYSMAN_FUNCTIONS(SIM_WRAP_zes)
SIM_WRAP(zexMemGetIpcHandles)
SIM_WRAP(zexMemOpenIpcHandles)
SIM_WRAP(zeIntelMemMapDeviceMemToHost)

/* Intel's library exports it, and some releases offer no other way to it. */
__attribute__((
        visibility("default"))) sim_map_to_host_t zeIntelMemMapDeviceMemToHost;

ze_result_t zeIntelMemMapDeviceMemToHost(ze_context_handle_t context,
                                         const void *pointer, void **address_p,
                                         void *extensions)
{
    return SIM_ENTRY(zeIntelMemMapDeviceMemToHost)(context, pointer, address_p,
                                                   extensions);
}

/* A test can reach the controls whatever fails. */
static ze_result_t sim_get_function(ze_driver_handle_t driver, const char *name,
                                    void **function_p)
{
    return (strcmp(name, SIM_GET_CONTROL) == 0) ?
                   sim_zeDriverGetExtensionFunctionAddress(driver, name,
                                                           function_p) :
                   SIM_ENTRY(zeDriverGetExtensionFunctionAddress)(driver, name,
                                                                  function_p);
}

ze_result_t sim_zeDriverGetExtensionFunctionAddress(ze_driver_handle_t driver,
                                                    const char *name,
                                                    void **function_p)
{
    if (strcmp(name, "zexMemGetIpcHandles") == 0) {
        *function_p = (void *)SIM_ENTRY(zexMemGetIpcHandles);
    } else if (strcmp(name, "zexMemOpenIpcHandles") == 0) {
        *function_p = (void *)SIM_ENTRY(zexMemOpenIpcHandles);
    } else if ((strcmp(name, "zeIntelMemMapDeviceMemToHost") == 0) &&
               sim_backend_is_host && (sim_release() >= SIM_RELEASE_26_09)) {
        *function_p = (void *)SIM_ENTRY(zeIntelMemMapDeviceMemToHost);
    } else if (strcmp(name, SIM_GET_CONTROL) != 0) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    } else if (!sim_backend_is_host) {
        return sim_refuse(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
                          "only the host back end has controls");
    } else {
        *function_p = (void *)zeSimGetControl;
    }
    return ZE_RESULT_SUCCESS;
}

/* An older loader's tables are shorter, so write only what its version has. */
#define SIM_FILL(_entry, _minor, _function) \
    if (version >= ZE_MAKE_VERSION(1, _minor)) { \
        table->pfn##_entry = _function; \
    }

#define SIM_FILL_ze(_table, _entry, _minor) \
    SIM_FILL(_entry, _minor, SIM_ENTRY(ze##_table##_entry))
#define SIM_FILL_zes(_table, _entry, _minor) \
    SIM_FILL(_entry, _minor, SIM_ENTRY(zes##_table##_entry))

#define SIM_DRIVER_ROWS(_) \
    SIM_DRIVER_TABLE(_) \
    SIM_FILL(GetExtensionFunctionAddress, 1, sim_get_function)

#define SIM_GETTER(_api, _name, _type, _rows) \
    ze_result_t _api##Get##_name##ProcAddrTable( \
            ze_api_version_t version, _api##_##_type##_dditable_t *table) \
    { \
        if (ZE_MAJOR_VERSION(version) != 1) { \
            return ZE_RESULT_ERROR_UNSUPPORTED_VERSION; \
        } \
        _rows(SIM_FILL_##_api) return ZE_RESULT_SUCCESS; \
    }

SIM_GETTER(ze, Global, global, SIM_GLOBAL_TABLE)
SIM_GETTER(ze, Driver, driver, SIM_DRIVER_ROWS)
SIM_GETTER(ze, Device, device, SIM_DEVICE_TABLE)
SIM_GETTER(ze, DeviceExp, device_exp, SIM_DEVICE_EXP_TABLE)
SIM_GETTER(ze, FabricVertexExp, fabric_vertex_exp, SIM_FABRIC_VERTEX_TABLE)
SIM_GETTER(ze, FabricEdgeExp, fabric_edge_exp, SIM_FABRIC_EDGE_TABLE)
SIM_GETTER(ze, Context, context, SIM_CONTEXT_TABLE)
SIM_GETTER(ze, Mem, mem, SIM_MEM_TABLE)
SIM_GETTER(ze, CommandQueue, command_queue, SIM_COMMAND_QUEUE_TABLE)
SIM_GETTER(ze, CommandList, command_list, SIM_COMMAND_LIST_TABLE)
SIM_GETTER(ze, Fence, fence, SIM_FENCE_TABLE)
SIM_GETTER(ze, EventPool, event_pool, SIM_EVENT_POOL_TABLE)
SIM_GETTER(ze, Event, event, SIM_EVENT_TABLE)
SIM_GETTER(ze, Module, module, SIM_MODULE_TABLE)
SIM_GETTER(ze, Kernel, kernel, SIM_KERNEL_TABLE)
SIM_GETTER(ze, PhysicalMem, physical_mem, SIM_PHYSICAL_MEM_TABLE)
SIM_GETTER(ze, VirtualMem, virtual_mem, SIM_VIRTUAL_MEM_TABLE)
SIM_GETTER(zes, Global, global, SIM_SYSMAN_GLOBAL_TABLE)
SIM_GETTER(zes, Driver, driver, SIM_SYSMAN_DRIVER_TABLE)
SIM_GETTER(zes, Device, device, SIM_SYSMAN_DEVICE_TABLE)
SIM_GETTER(zes, Memory, memory, SIM_SYSMAN_MEMORY_TABLE)
