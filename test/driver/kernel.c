/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Modules and kernels. The driver has no compiler: it knows the plugin's
 * kernels by name, and each back end has them built in, from the same source as
 * the SPIR-V.
 */

#include "queue.h"

#include <uct/ze/engine/kernel/ze_job.h>

#include <stdlib.h>
#include <string.h>

#define SIM_SPIRV_MAGIC 0x07230203

typedef struct _ze_module_handle_t {
    sim_kernel_id_t id;
    atomic_uint num_kernels;
} sim_module_t;

typedef struct _ze_kernel_handle_t {
    sim_module_t *module;
    uint32_t group_size;
    uintptr_t table;
    uint32_t count;       /* of the gather kernel */
    uintptr_t buffers[2]; /* of the others */
    ze_kernel_indirect_access_flags_t indirect;
} sim_kernel_t;

const char *const sim_kernel_names[] = {
        [SIM_KERNEL_GATHER] = UCT_ZE_GATHER_KERNEL,
        [SIM_KERNEL_PACK]   = UCT_ZE_PACK_KERNEL,
        [SIM_KERNEL_REDUCE] = UCT_ZE_REDUCE_KERNEL};

/* Returns SIM_NUM_KERNELS for any other code. */
static sim_kernel_id_t sim_recognize(const ze_module_desc_t *desc)
{
    const uint32_t magic = SIM_SPIRV_MAGIC;
    sim_kernel_id_t id   = 0;

    if ((desc->format != ZE_MODULE_FORMAT_IL_SPIRV) ||
        (desc->inputSize < sizeof(magic)) ||
        (desc->inputSize % sizeof(magic) != 0) ||
        (memcmp(desc->pInputModule, &magic, sizeof(magic)) != 0)) {
        return SIM_NUM_KERNELS;
    }

    while ((id < SIM_NUM_KERNELS) &&
           (memmem(desc->pInputModule, desc->inputSize, sim_kernel_names[id],
                   strlen(sim_kernel_names[id]) + 1) == NULL)) {
        ++id;
    }
    return id;
}

ze_result_t
sim_zeModuleCreate(ze_context_handle_t context, ze_device_handle_t device,
                   const ze_module_desc_t *desc, ze_module_handle_t *module_p,
                   ze_module_build_log_handle_t *log_p)
{
    sim_kernel_id_t id = sim_recognize(desc);

    if (log_p != NULL) {
        *log_p = NULL;
    }
    if ((sim_config.fault == SIM_FAULT_KERNEL_BUILD) ||
        !sim_backend_has_kernel()) {
        return ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE;
    }
    if (id == SIM_NUM_KERNELS) {
        return sim_refuse(
                ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
                "the only modules that run here are the plugin's SPIR-V");
    }

    *module_p = calloc(1, sizeof(sim_module_t));
    if (*module_p == NULL) {
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    (*module_p)->id = id;
    ++sim_live.modules;
    return ZE_RESULT_SUCCESS;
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
    if (strcmp(desc->pKernelName, sim_kernel_names[module->id]) != 0) {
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
    bool is_gather  = kernel->module->id == SIM_KERNEL_GATHER;
    void *argument  = &kernel->table;
    size_t expected = sizeof(uintptr_t);

    if (index > (is_gather ? 1 : 2)) {
        return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX;
    }
    if ((index > 0) && is_gather) {
        argument = &kernel->count;
        expected = sizeof(kernel->count);
    } else if (index > 0) {
        argument = &kernel->buffers[index - 1];
    }
    if ((size != expected) || (value == NULL)) {
        return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE;
    }

    memcpy(argument, value, size);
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
    bool is_gather       = kernel->module->id == SIM_KERNEL_GATHER;
    sim_command_t launch = {
            .opcode = SIM_GATHER,
            .src    = kernel->table,
            .launch = {.kernel      = kernel->module->id,
                       .buffers     = {kernel->buffers[0], kernel->buffers[1]},
                       .group_size  = kernel->group_size,
                       .columns     = groups->groupCountX,
                       .rows        = groups->groupCountY,
                       .count       = kernel->count,
                       .is_indirect = kernel->indirect != 0}};

    if (list->group != SIM_GROUP_COMPUTE) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
                          "a copy engine runs no kernel");
    }
    if ((kernel->table == 0) || (is_gather && (kernel->count == 0))) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                          "the kernel has no table");
    }
    if ((groups->groupCountX == 0) || (groups->groupCountY == 0) ||
        (groups->groupCountY > UINT16_MAX) || (groups->groupCountZ != 1)) {
        return sim_refuse(ZE_RESULT_ERROR_INVALID_ARGUMENT,
                          "the kernel cannot run on that grid");
    }

    launch.launch.is_faulty = (sim_config.fault == SIM_FAULT_KERNEL_WRONG) &&
                              (!is_gather || (launch.launch.count > 1));
    return sim_list_append(list, &launch, signal, num_waits, waits);
}
