#include "ze_gather.h"
#include "ze_objects.h"

#include <uct/ze/base/ze_memory.h>

#define UCT_ZE_GATHER_MAX_GROUP_SIZE 256

/* What one work-item copies of a segment of average length */
#define UCT_ZE_GATHER_BYTES_PER_ITEM 64

/* For a GPU that does not say how many work-items it runs at once */
#define UCT_ZE_GATHER_USUAL_ITEMS (32UL << 10)

/* Empty, but for the last byte, if the build had no compiler for the kernel */
static const uint8_t uct_ze_gather_spirv[] UCS_V_ALIGNED(4) = {
#include "gather.spv.inc"
        0};

/* Groups take several segments each, or several groups share one. */
static ze_group_count_t uct_ze_gather_grid(const uct_ze_gather_t *gather,
                                           size_t bytes, size_t count)
{
    size_t turns  = ucs_div_round_up(count, gather->max_groups);
    size_t rows   = ucs_div_round_up(count, turns);
    size_t useful = ucs_div_round_up(
            bytes, count * gather->group_size * UCT_ZE_GATHER_BYTES_PER_ITEM);

    return (ze_group_count_t){ucs_min(useful, gather->max_groups / rows), rows,
                              1};
}

typedef struct {
    uintptr_t base;
    size_t size;
} uct_ze_gather_buffer_t;

/* Returns the allocation, which the next segments mostly share, or no size. */
static uct_ze_gather_buffer_t
uct_ze_gather_bind_buffer(const uct_ze_device_t *device, uintptr_t address)
{
    uct_ze_memory_t memory;

    return ((uct_ze_memory_query(address, &memory) == UCS_OK) &&
            (uct_ze_memory_make_resident(&memory, device) == UCS_OK)) ?
                   (uct_ze_gather_buffer_t){memory.base, memory.size} :
                   (uct_ze_gather_buffer_t){0, 0};
}

/*
 * The driver cannot see the buffers that the table names. Its flags for
 * indirect access would not do: they bind all that the application has, yet
 * miss a buffer that was evicted, or allocated during another launch.
 */
ucs_status_t uct_ze_gather_bind(uct_ze_gather_t *gather,
                                const uct_ze_segment_t *segments,
                                unsigned count)
{
    const uct_ze_segment_t *at = segments, *end = segments + count;
    uct_ze_gather_buffer_t dst = {0}, src = {0};
    size_t bytes = 0;

    while (at != end) {
        if (at->dst - dst.base >= dst.size) {
            dst = uct_ze_gather_bind_buffer(gather->device, at->dst);
        }
        if ((dst.size != 0) && (at->src - src.base >= src.size)) {
            src = uct_ze_gather_bind_buffer(gather->device, at->src);
        }
        if ((dst.size == 0) || (src.size == 0)) {
            return UCS_ERR_UNSUPPORTED;
        }

        do {
            bytes += at->length;
            ++at;
        } while ((at != end) && (at->dst - dst.base < dst.size) &&
                 (at->src - src.base < src.size));
    }

    gather->bound_bytes = bytes;
    return UCS_OK;
}

ucs_status_t uct_ze_gather_append(uct_ze_gather_t *gather,
                                  ze_command_list_handle_t list,
                                  const uct_ze_segment_t *table, unsigned count,
                                  ze_event_handle_t end)
{
    ze_group_count_t groups;
    ucs_status_t status;

    if (count == 0) {
        return UCS_ERR_INVALID_PARAM;
    }

    status = UCT_ZE_CALL(zeKernelSetArgumentValue, gather->kernel, 0,
                         sizeof(void *), (const void *)&table);
    if (status == UCS_OK) {
        status = UCT_ZE_CALL(zeKernelSetArgumentValue, gather->kernel, 1,
                             sizeof(count), &count);
    }
    if (status != UCS_OK) {
        return status;
    }

    groups = uct_ze_gather_grid(gather, gather->bound_bytes, count);
    return UCT_ZE_CALL(zeCommandListAppendLaunchKernel, list, gather->kernel,
                       &groups, end, 0, NULL);
}

static size_t uct_ze_gather_items_at_once(const uct_ze_device_t *device)
{
    ze_device_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    size_t items = 0;

    if (UCT_ZE_TRY(zeDeviceGetProperties, device->handle, &props) == UCS_OK) {
        items = (size_t)props.numSlices * props.numSubslicesPerSlice *
                props.numEUsPerSubslice * props.numThreadsPerEU *
                props.physicalEUSimdWidth;
    }
    return (items > 0) ? items : UCT_ZE_GATHER_USUAL_ITEMS;
}

const char *uct_ze_gather_obstacle(const uct_ze_device_t *device)
{
    if (sizeof(uct_ze_gather_spirv) == 1) {
        return "the plugin was built without clang and llvm-spirv";
    }
    if (!uct_ze_device_can_rebind(device)) {
        return "on this GPU the driver may crash after a buffer of a launch is "
               "freed";
    }
    return (device->compute_group == UCT_ZE_NO_GROUP) ?
                   "the GPU has no compute engine" :
                   NULL;
}

ucs_status_t uct_ze_gather_build(const uct_ze_device_t *device,
                                 ze_module_handle_t *module_p)
{
    ze_module_desc_t desc = {
            .stype        = ZE_STRUCTURE_TYPE_MODULE_DESC,
            .format       = ZE_MODULE_FORMAT_IL_SPIRV,
            .inputSize    = sizeof(uct_ze_gather_spirv) - 1,
            .pInputModule = uct_ze_gather_spirv,
            .pBuildFlags  = "-ze-opt-greater-than-4GB-buffer-required"};
    ze_module_handle_t module = NULL;
    ucs_status_t status = UCT_ZE_TRY(zeModuleCreate, device->driver->context,
                                     device->handle, &desc, &module, NULL);

    *module_p = (status == UCS_OK) ? module : NULL;
    return status;
}

ucs_status_t uct_ze_gather_init(uct_ze_gather_t *gather,
                                const uct_ze_device_t *device,
                                ze_module_handle_t module, unsigned long share)
{
    ze_kernel_desc_t desc = {.stype       = ZE_STRUCTURE_TYPE_KERNEL_DESC,
                             .pKernelName = UCT_ZE_GATHER_KERNEL};
    ze_device_compute_properties_t limits = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES};
    ucs_status_t status;

    *gather = (uct_ze_gather_t){.device = device};
    status  = UCT_ZE_TRY(zeDeviceGetComputeProperties, device->handle, &limits);
    if (status == UCS_OK) {
        status = UCT_ZE_TRY(zeKernelCreate, module, &desc, &gather->kernel);
    }
    if (status != UCS_OK) {
        return status;
    }

    gather->group_size = ucs_max(
            1, ucs_min(limits.maxGroupSizeX, UCT_ZE_GATHER_MAX_GROUP_SIZE));
    status = UCT_ZE_TRY(zeKernelSetGroupSize, gather->kernel,
                        gather->group_size, 1, 1);
    if (status != UCS_OK) {
        uct_ze_gather_cleanup(gather);
        return status;
    }

    gather->max_groups =
            ucs_max(1, uct_ze_gather_items_at_once(device) * share /
                               (100UL * gather->group_size));
    return UCS_OK;
}

void uct_ze_gather_cleanup(uct_ze_gather_t *gather)
{
    UCT_ZE_DESTROY(zeKernelDestroy, gather->kernel);
}
