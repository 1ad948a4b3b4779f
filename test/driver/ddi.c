/* The tables through which the loader calls the driver. */

#include "sim.h"

/* An older loader's tables are shorter, so write only what its version has. */
#define SIM_FILL(_table, _entry, _minor) \
    if (version >= ZE_MAKE_VERSION(1, _minor)) { \
        table->pfn##_entry = sim_ze##_table##_entry; \
    }

#define SIM_GETTER(_name, _type, _rows) \
    ze_result_t zeGet##_name##ProcAddrTable(ze_api_version_t version, \
                                            ze_##_type##_dditable_t *table) \
    { \
        if (ZE_MAJOR_VERSION(version) != 1) { \
            return ZE_RESULT_ERROR_UNSUPPORTED_VERSION; \
        } \
        _rows(SIM_FILL) return ZE_RESULT_SUCCESS; \
    }

SIM_GETTER(Global, global, SIM_GLOBAL_TABLE)
SIM_GETTER(Driver, driver, SIM_DRIVER_TABLE)
SIM_GETTER(Device, device, SIM_DEVICE_TABLE)
SIM_GETTER(Context, context, SIM_CONTEXT_TABLE)
SIM_GETTER(Mem, mem, SIM_MEM_TABLE)
SIM_GETTER(CommandQueue, command_queue, SIM_COMMAND_QUEUE_TABLE)
SIM_GETTER(CommandList, command_list, SIM_COMMAND_LIST_TABLE)
SIM_GETTER(Fence, fence, SIM_FENCE_TABLE)
SIM_GETTER(EventPool, event_pool, SIM_EVENT_POOL_TABLE)
SIM_GETTER(Event, event, SIM_EVENT_TABLE)
SIM_GETTER(Module, module, SIM_MODULE_TABLE)
SIM_GETTER(Kernel, kernel, SIM_KERNEL_TABLE)
SIM_GETTER(PhysicalMem, physical_mem, SIM_PHYSICAL_MEM_TABLE)
SIM_GETTER(VirtualMem, virtual_mem, SIM_VIRTUAL_MEM_TABLE)
