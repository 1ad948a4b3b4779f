/*
 * Modules and kernels. The driver has no compiler: it knows the gather kernel
 * by name, and each back end has it built in, from the same source as the
 * SPIR-V.
 */

#include "queue.h"

#include <uct/ze/engine/ze_segment.h>

#include <stdlib.h>
#include <string.h>

#define SIM_SPIRV_MAGIC 0x07230203

typedef struct _ze_module_handle_t {
    atomic_uint num_kernels;
} sim_module_t;

typedef struct _ze_kernel_handle_t {
    sim_module_t *module;
    uint32_t group_size;
    uintptr_t table;
    uint32_t count;
    ze_kernel_indirect_access_flags_t indirect;
} sim_kernel_t;

ze_result_t
sim_zeModuleCreate(ze_context_handle_t context, ze_device_handle_t device,
                   const ze_module_desc_t *desc, ze_module_handle_t *module_p,
                   ze_module_build_log_handle_t *log_p)
{
    const uint32_t magic = SIM_SPIRV_MAGIC;

    if (log_p != NULL) {
        *log_p = NULL;
    }
    if ((sim_config.fault == SIM_FAULT_KERNEL_BUILD) ||
        !sim_backend_has_kernel()) {
        return ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE;
    }
    if ((desc->format != ZE_MODULE_FORMAT_IL_SPIRV) ||
        (desc->inputSize < sizeof(magic)) ||
        (desc->inputSize % sizeof(magic) != 0) ||
        (memcmp(desc->pInputModule, &magic, sizeof(magic)) != 0) ||
        (memmem(desc->pInputModule, desc->inputSize, UCT_ZE_GATHER_KERNEL,
                sizeof(UCT_ZE_GATHER_KERNEL)) == NULL)) {
        return sim_refuse(
                ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
                "the only module that runs here is the gather kernel's SPIR-V");
    }

    *module_p = calloc(1, sizeof(sim_module_t));
    sim_live.modules += (*module_p != NULL);
    return (*module_p != NULL) ? ZE_RESULT_SUCCESS :
                                 ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
}

ze_result_t sim_zeModuleDestroy(ze_module_handle_t module)
{
    if (module->num_kernels > 0) {
        return sim_refuse(ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
                          "a module is destroyed before its kernels");
    }

    free(module);
    --sim_live.modules;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeKernelCreate(ze_module_handle_t module,
                               const ze_kernel_desc_t *desc,
                               ze_kernel_handle_t *kernel_p)
{
    if (strcmp(desc->pKernelName, UCT_ZE_GATHER_KERNEL) != 0) {
        return ZE_RESULT_ERROR_INVALID_KERNEL_NAME;
    }

    *kernel_p = malloc(sizeof(sim_kernel_t));
    if (*kernel_p == NULL) {
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    **kernel_p = (sim_kernel_t){.module = module, .group_size = 1};
    ++module->num_kernels;
    ++sim_live.kernels;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeKernelDestroy(ze_kernel_handle_t kernel)
{
    --kernel->module->num_kernels;
    free(kernel);
    --sim_live.kernels;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeKernelSetGroupSize(ze_kernel_handle_t kernel, uint32_t x,
                                     uint32_t y, uint32_t z)
{
    if ((x == 0) || (x > SIM_MAX_GROUP_SIZE) || (y != 1) || (z != 1)) {
        return ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION;
    }

    kernel->group_size = x;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeKernelSetArgumentValue(ze_kernel_handle_t kernel,
                                         uint32_t index, size_t size,
                                         const void *value)
{
    if (index > 1) {
        return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX;
    }
    if ((size !=
         ((index == 0) ? sizeof(kernel->table) : sizeof(kernel->count))) ||
        (value == NULL)) {
        return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE;
    }

    memcpy((index == 0) ? (void *)&kernel->table : (void *)&kernel->count,
           value, size);
    return ZE_RESULT_SUCCESS;
}

ze_result_t
sim_zeKernelSetIndirectAccess(ze_kernel_handle_t kernel,
                              ze_kernel_indirect_access_flags_t flags)
{
    kernel->indirect = flags;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeCommandListAppendLaunchKernel(ze_command_list_handle_t list,
                                                ze_kernel_handle_t kernel,
                                                const ze_group_count_t *groups,
                                                ze_event_handle_t signal,
                                                uint32_t num_waits,
                                                ze_event_handle_t *waits)
{
    sim_command_t launch = {.opcode = SIM_GATHER,
                            .src    = kernel->table,
                            .launch = {.group_size  = kernel->group_size,
                                       .columns     = groups->groupCountX,
                                       .rows        = groups->groupCountY,
                                       .count       = kernel->count,
                                       .is_indirect = kernel->indirect != 0}};

    if (list->group != SIM_GROUP_COMPUTE) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
                          "a copy engine runs no kernel");
    }
    if ((kernel->table == 0) || (kernel->count == 0)) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                          "the kernel has no table");
    }
    if ((groups->groupCountX == 0) || (groups->groupCountY == 0) ||
        (groups->groupCountY > UINT16_MAX) || (groups->groupCountZ != 1)) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                          "the kernel cannot run on that grid");
    }

    launch.launch.is_faulty = (sim_config.fault == SIM_FAULT_KERNEL_WRONG) &&
                              (launch.launch.count > 1);
    return sim_list_append(list, &launch, signal, num_waits, waits);
}
