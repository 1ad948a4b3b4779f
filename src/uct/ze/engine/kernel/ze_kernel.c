/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_kernel.h"

#include <uct/ze/engine/ze_objects.h>

#include <signal.h>

#define UCT_ZE_KERNEL_MAX_GROUP_SIZE 256

/* For a GPU that does not say how many work-items it runs at once */
#define UCT_ZE_KERNEL_USUAL_ITEMS (32UL << 10)

static int uct_ze_kernel_has_doubles(const uct_ze_device_t *device)
{
    ze_device_module_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES};

    return (UCT_ZE_TRY(zeDeviceGetModuleProperties, device->handle, &props) ==
            UCS_OK) &&
           (props.flags & ZE_DEVICE_MODULE_FLAG_FP64);
}

const char *uct_ze_program_obstacle(const uct_ze_program_t *program,
                                    const uct_ze_device_t *device)
{
    if (program->spirv_size == 0) {
        return "the plugin was built without clang and llvm-spirv";
    }
    if (!uct_ze_device_can_rebind(device)) {
        return "on this GPU the driver may crash after a buffer of a launch is "
               "freed";
    }
    if (device->compute_group == UCT_ZE_NO_GROUP) {
        return "the GPU has no compute engine";
    }
    if (program->needs_doubles && !uct_ze_kernel_has_doubles(device)) {
        return "the GPU has no doubles";
    }
    return NULL;
}

static void uct_ze_die_by_signal(int number)
{
    signal(number, SIG_DFL);
    raise(number);
}

/*
 * While SIGSEGV has no handler, Intel's compiler sets one for each build, and
 * then restores the default. That would remove the handler by which the driver
 * moves managed memory, if another thread has first allocated some meanwhile.
 * So we set one that does as the default does.
 */
static void uct_ze_keep_compiler_off_signals(void)
{
    struct sigaction action;

    if ((sigaction(SIGSEGV, NULL, &action) == 0) &&
        (action.sa_handler == SIG_DFL)) {
        signal(SIGSEGV, uct_ze_die_by_signal);
    }
}

ucs_status_t uct_ze_program_build(const uct_ze_program_t *program,
                                  const uct_ze_device_t *device,
                                  ze_module_handle_t *module_p)
{
    ze_module_desc_t desc = {
            .stype        = ZE_STRUCTURE_TYPE_MODULE_DESC,
            .format       = ZE_MODULE_FORMAT_IL_SPIRV,
            .inputSize    = program->spirv_size,
            .pInputModule = program->spirv,
            .pBuildFlags  = "-ze-opt-greater-than-4GB-buffer-required"};
    ze_module_handle_t module = NULL;
    ucs_status_t status;

    if (device->is_intel) {
        uct_ze_keep_compiler_off_signals();
    }
    status = UCT_ZE_TRY(zeModuleCreate, device->driver->context, device->handle,
                        &desc, &module, NULL);
    *module_p = (status == UCS_OK) ? module : NULL;
    return status;
}

static size_t uct_ze_kernel_items_at_once(const uct_ze_device_t *device)
{
    ze_device_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    size_t items = 0;

    if (UCT_ZE_TRY(zeDeviceGetProperties, device->handle, &props) == UCS_OK) {
        items = (size_t)props.numSlices * props.numSubslicesPerSlice *
                props.numEUsPerSubslice * props.numThreadsPerEU *
                props.physicalEUSimdWidth;
    }
    return (items > 0) ? items : UCT_ZE_KERNEL_USUAL_ITEMS;
}

ucs_status_t uct_ze_kernel_init(uct_ze_kernel_t *kernel,
                                const uct_ze_program_t *program,
                                const uct_ze_device_t *device,
                                ze_module_handle_t module, unsigned long share)
{
    ze_kernel_desc_t desc = {.stype       = ZE_STRUCTURE_TYPE_KERNEL_DESC,
                             .pKernelName = program->name};
    ze_device_compute_properties_t limits = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES};
    ucs_status_t status;

    *kernel = (uct_ze_kernel_t){.program = program, .device = device};
    status  = UCT_ZE_TRY(zeDeviceGetComputeProperties, device->handle, &limits);
    if (status == UCS_OK) {
        status = UCT_ZE_TRY(zeKernelCreate, module, &desc, &kernel->handle);
    }
    if (status != UCS_OK) {
        return status;
    }

    kernel->group_size = ucs_max(
            1, ucs_min(limits.maxGroupSizeX, UCT_ZE_KERNEL_MAX_GROUP_SIZE));
    status = UCT_ZE_TRY(zeKernelSetGroupSize, kernel->handle,
                        kernel->group_size, 1, 1);
    if (status != UCS_OK) {
        uct_ze_kernel_cleanup(kernel);
        return status;
    }

    kernel->max_groups =
            ucs_max(1, uct_ze_kernel_items_at_once(device) * share /
                               (100UL * kernel->group_size));
    return UCS_OK;
}

void uct_ze_kernel_cleanup(uct_ze_kernel_t *kernel)
{
    UCT_ZE_DESTROY(zeKernelDestroy, kernel->handle);
}

ucs_status_t uct_ze_kernel_append(uct_ze_kernel_t *kernel,
                                  ze_command_list_handle_t list, void *table,
                                  unsigned count, ze_event_handle_t end)
{
    ucs_status_t status = UCT_ZE_CALL(zeKernelSetArgumentValue, kernel->handle,
                                      0, sizeof(table), (const void *)&table);

    if (status == UCS_OK) {
        status = kernel->program->prepare(kernel, table, count);
    }
    if (status != UCS_OK) {
        return status;
    }
    return UCT_ZE_CALL(zeCommandListAppendLaunchKernel, list, kernel->handle,
                       &kernel->grid, end, 0, NULL);
}
