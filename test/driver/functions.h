/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The Level Zero functions that the driver has. The loader answers for all
 * others with "unsupported feature".
 */

#ifndef SIM_FUNCTIONS_H
#define SIM_FUNCTIONS_H

#include "extensions.h"

#include <level_zero/ze_ddi.h>
#include <level_zero/zes_ddi.h>

/* clang-format off */

/* A row: the table's name within functions, the entry, its first API 1.x */
#define SIM_GLOBAL_TABLE(_) \
    _(, Init, 0) \
    _(, InitDrivers, 10)

#define SIM_DRIVER_TABLE(_) \
    _(Driver, Get, 0) \
    _(Driver, GetApiVersion, 0) \
    _(Driver, GetProperties, 0) \
    _(Driver, GetIpcProperties, 0) \
    _(Driver, GetExtensionProperties, 0) \
    _(Driver, GetExtensionFunctionAddress, 1)

#define SIM_DEVICE_TABLE(_) \
    _(Device, Get, 0) \
    _(Device, GetSubDevices, 0) \
    _(Device, GetProperties, 0) \
    _(Device, GetComputeProperties, 0) \
    _(Device, GetModuleProperties, 0) \
    _(Device, GetCommandQueueGroupProperties, 0) \
    _(Device, GetMemoryProperties, 0) \
    _(Device, GetMemoryAccessProperties, 0) \
    _(Device, GetImageProperties, 0) \
    _(Device, GetExternalMemoryProperties, 0) \
    _(Device, GetP2PProperties, 0) \
    _(Device, CanAccessPeer, 0) \
    _(Device, GetStatus, 0) \
    _(Device, PciGetPropertiesExt, 3) \
    _(Device, GetRootDevice, 7)

#define SIM_DEVICE_EXP_TABLE(_) \
    _(Device, GetFabricVertexExp, 4)

#define SIM_FABRIC_VERTEX_TABLE(_) \
    _(FabricVertex, GetExp, 4) \
    _(FabricVertex, GetSubVerticesExp, 4) \
    _(FabricVertex, GetPropertiesExp, 4) \
    _(FabricVertex, GetDeviceExp, 4)

#define SIM_FABRIC_EDGE_TABLE(_) \
    _(FabricEdge, GetExp, 4) \
    _(FabricEdge, GetVerticesExp, 4) \
    _(FabricEdge, GetPropertiesExp, 4)

#define SIM_CONTEXT_TABLE(_) \
    _(Context, Create, 0) \
    _(Context, CreateEx, 1) \
    _(Context, Destroy, 0) \
    _(Context, GetStatus, 0) \
    _(Context, MakeMemoryResident, 0) \
    _(Context, EvictMemory, 0)

#define SIM_MEM_TABLE(_) \
    _(Mem, AllocHost, 0) \
    _(Mem, AllocDevice, 0) \
    _(Mem, AllocShared, 0) \
    _(Mem, Free, 0) \
    _(Mem, FreeExt, 3) \
    _(Mem, GetAllocProperties, 0) \
    _(Mem, GetAddressRange, 0) \
    _(Mem, GetIpcHandle, 0) \
    _(Mem, PutIpcHandle, 6) \
    _(Mem, OpenIpcHandle, 0) \
    _(Mem, CloseIpcHandle, 0)

#define SIM_COMMAND_QUEUE_TABLE(_) \
    _(CommandQueue, Create, 0) \
    _(CommandQueue, Destroy, 0) \
    _(CommandQueue, ExecuteCommandLists, 0) \
    _(CommandQueue, Synchronize, 0)

#define SIM_COMMAND_LIST_TABLE(_) \
    _(CommandList, Create, 0) \
    _(CommandList, CreateImmediate, 0) \
    _(CommandList, Destroy, 0) \
    _(CommandList, Close, 0) \
    _(CommandList, Reset, 0) \
    _(CommandList, HostSynchronize, 6) \
    _(CommandList, AppendBarrier, 0) \
    _(CommandList, AppendMemoryCopy, 0) \
    _(CommandList, AppendMemoryCopyFromContext, 0) \
    _(CommandList, AppendMemoryCopyRegion, 0) \
    _(CommandList, AppendMemoryFill, 0) \
    _(CommandList, AppendMemoryPrefetch, 0) \
    _(CommandList, AppendMemAdvise, 0) \
    _(CommandList, AppendSignalEvent, 0) \
    _(CommandList, AppendWaitOnEvents, 0) \
    _(CommandList, AppendEventReset, 0) \
    _(CommandList, AppendLaunchKernel, 0)

#define SIM_FENCE_TABLE(_) \
    _(Fence, Create, 0) \
    _(Fence, Destroy, 0) \
    _(Fence, HostSynchronize, 0) \
    _(Fence, QueryStatus, 0) \
    _(Fence, Reset, 0)

#define SIM_EVENT_POOL_TABLE(_) \
    _(EventPool, Create, 0) \
    _(EventPool, Destroy, 0)

#define SIM_EVENT_TABLE(_) \
    _(Event, Create, 0) \
    _(Event, Destroy, 0) \
    _(Event, HostSignal, 0) \
    _(Event, HostSynchronize, 0) \
    _(Event, QueryStatus, 0) \
    _(Event, HostReset, 0)

#define SIM_MODULE_TABLE(_) \
    _(Module, Create, 0) \
    _(Module, Destroy, 0)

#define SIM_KERNEL_TABLE(_) \
    _(Kernel, Create, 0) \
    _(Kernel, Destroy, 0) \
    _(Kernel, SetGroupSize, 0) \
    _(Kernel, SetArgumentValue, 0) \
    _(Kernel, SetIndirectAccess, 0)

#define SIM_PHYSICAL_MEM_TABLE(_) \
    _(PhysicalMem, Create, 0) \
    _(PhysicalMem, Destroy, 0)

#define SIM_VIRTUAL_MEM_TABLE(_) \
    _(VirtualMem, Reserve, 0) \
    _(VirtualMem, Free, 0) \
    _(VirtualMem, QueryPageSize, 0) \
    _(VirtualMem, Map, 0) \
    _(VirtualMem, Unmap, 0) \
    _(VirtualMem, GetAccessAttribute, 0)

#define SIM_SYSMAN_GLOBAL_TABLE(_) \
    _(, Init, 5)

#define SIM_SYSMAN_DRIVER_TABLE(_) \
    _(Driver, Get, 5)

#define SIM_SYSMAN_DEVICE_TABLE(_) \
    _(Device, GetProperties, 0) \
    _(Device, EnumMemoryModules, 0) \
    _(Device, Get, 5)

#define SIM_SYSMAN_MEMORY_TABLE(_) \
    _(Memory, GetProperties, 0) \
    _(Memory, GetState, 0)

#define SIM_CORE_FUNCTIONS(_) \
    SIM_GLOBAL_TABLE(_) \
    SIM_DRIVER_TABLE(_) \
    SIM_DEVICE_TABLE(_) \
    SIM_DEVICE_EXP_TABLE(_) \
    SIM_FABRIC_VERTEX_TABLE(_) \
    SIM_FABRIC_EDGE_TABLE(_) \
    SIM_CONTEXT_TABLE(_) \
    SIM_MEM_TABLE(_) \
    SIM_COMMAND_QUEUE_TABLE(_) \
    SIM_COMMAND_LIST_TABLE(_) \
    SIM_FENCE_TABLE(_) \
    SIM_EVENT_POOL_TABLE(_) \
    SIM_EVENT_TABLE(_) \
    SIM_MODULE_TABLE(_) \
    SIM_KERNEL_TABLE(_) \
    SIM_PHYSICAL_MEM_TABLE(_) \
    SIM_VIRTUAL_MEM_TABLE(_)

#define SIM_SYSMAN_FUNCTIONS(_) \
    SIM_SYSMAN_GLOBAL_TABLE(_) \
    SIM_SYSMAN_DRIVER_TABLE(_) \
    SIM_SYSMAN_DEVICE_TABLE(_) \
    SIM_SYSMAN_MEMORY_TABLE(_)

#define SIM_DECLARE(_table, _entry, _minor) \
    __typeof__(ze##_table##_entry) sim_ze##_table##_entry;
#define SIM_DECLARE_SYSMAN(_table, _entry, _minor) \
    __typeof__(zes##_table##_entry) sim_zes##_table##_entry;

SIM_CORE_FUNCTIONS(SIM_DECLARE)
SIM_SYSMAN_FUNCTIONS(SIM_DECLARE_SYSMAN)

sim_map_to_host_t sim_zeIntelMemMapDeviceMemToHost;
sim_get_handles_t sim_zexMemGetIpcHandles;
sim_open_handles_t sim_zexMemOpenIpcHandles;

/* clang-format on */

#endif
