#include "ze_gather.h"
#include "ze_objects.h"

#include <stdatomic.h>
#include <string.h>

#define UCT_ZE_GATHER_MAX_GROUP_SIZE 256

/* What one work-item copies of a segment of average length */
#define UCT_ZE_GATHER_BYTES_PER_ITEM 64

/* For a GPU that does not say how many work-items it runs at once */
#define UCT_ZE_GATHER_USUAL_ITEMS (32UL << 10)

#define UCT_ZE_CHECK_SEGMENTS   64
#define UCT_ZE_CHECK_GROUPS     5
#define UCT_ZE_CHECK_STRIDE     8192UL
#define UCT_ZE_CHECK_SIZE       (UCT_ZE_CHECK_SEGMENTS * UCT_ZE_CHECK_STRIDE)
#define UCT_ZE_CHECK_TIMEOUT_NS 2000000000UL

typedef struct {
    uct_ze_segment_t table[UCT_ZE_CHECK_SEGMENTS];
    uint8_t source[UCT_ZE_CHECK_SIZE];
    uint8_t result[UCT_ZE_CHECK_SIZE];
    uint8_t expected[UCT_ZE_CHECK_SIZE];
} uct_ze_check_data_t;

typedef struct {
    ze_event_pool_handle_t pool;
    ze_event_handle_t event;
    void *host;
    void *device;
    int stuck; /* the GPU may still use all of these */
} uct_ze_check_t;

/* Empty, but for the last byte, if the build had no compiler for the kernel */
static const uint8_t uct_ze_gather_spirv[] UCS_V_ALIGNED(4) = {
#include "gather.spv.inc"
        0};

/* Why the kernel failed on each GPU, so that other workers do not try again */
static const char *_Atomic uct_ze_gather_failures[UCT_ZE_MAX_DEVICES];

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

ucs_status_t uct_ze_gather_launch(uct_ze_gather_t *gather,
                                  const uct_ze_segment_t *table, unsigned count,
                                  ze_event_handle_t event)
{
    ze_group_count_t groups;
    ucs_status_t status;
    size_t bytes = 0;

    if (count == 0) {
        return UCS_ERR_INVALID_PARAM;
    }

    for (unsigned i = 0; i < count; ++i) {
        bytes += table[i].length;
    }
    groups = uct_ze_gather_grid(gather, bytes, count);

    status = UCT_ZE_CALL(zeKernelSetArgumentValue, gather->kernel, 0,
                         sizeof(void *), (const void *)&table);
    if (status == UCS_OK) {
        status = UCT_ZE_CALL(zeKernelSetArgumentValue, gather->kernel, 1,
                             sizeof(count), &count);
    }
    if (status != UCS_OK) {
        return status;
    }
    return UCT_ZE_CALL(zeCommandListAppendLaunchKernel, gather->list,
                       gather->kernel, &groups, event, 0, NULL);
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

static ucs_status_t uct_ze_gather_build(uct_ze_gather_t *gather,
                                        const uct_ze_device_t *device)
{
    ze_module_desc_t module = {
            .stype        = ZE_STRUCTURE_TYPE_MODULE_DESC,
            .format       = ZE_MODULE_FORMAT_IL_SPIRV,
            .inputSize    = sizeof(uct_ze_gather_spirv) - 1,
            .pInputModule = uct_ze_gather_spirv,
            .pBuildFlags  = "-ze-opt-greater-than-4GB-buffer-required"};
    ze_kernel_desc_t kernel = {.stype       = ZE_STRUCTURE_TYPE_KERNEL_DESC,
                               .pKernelName = UCT_ZE_GATHER_KERNEL};
    ze_device_compute_properties_t limits = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES};

    if (UCT_ZE_TRY(zeModuleCreate, device->driver->context, device->handle,
                   &module, &gather->module, NULL) != UCS_OK) {
        gather->module = NULL;
        return UCS_ERR_UNSUPPORTED;
    }
    if ((UCT_ZE_TRY(zeKernelCreate, gather->module, &kernel, &gather->kernel) !=
         UCS_OK) ||
        (UCT_ZE_TRY(zeDeviceGetComputeProperties, device->handle, &limits) !=
         UCS_OK)) {
        return UCS_ERR_UNSUPPORTED;
    }

    /* The buffers are named only in the table, where the driver cannot see. */
    gather->group_size =
            ucs_min(limits.maxGroupSizeX, UCT_ZE_GATHER_MAX_GROUP_SIZE);
    if ((UCT_ZE_TRY(zeKernelSetGroupSize, gather->kernel, gather->group_size, 1,
                    1) != UCS_OK) ||
        (UCT_ZE_TRY(zeKernelSetIndirectAccess, gather->kernel,
                    ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE |
                            ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST) != UCS_OK)) {
        return UCS_ERR_UNSUPPORTED;
    }
    return uct_ze_need_immediate_list(device, device->compute_group, 0,
                                      &gather->list);
}

static ucs_status_t uct_ze_check_create(uct_ze_check_t *check,
                                        const uct_ze_device_t *device)
{
    ze_device_mem_alloc_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};

    if ((uct_ze_need_event_pool(device, 1, &check->pool) != UCS_OK) ||
        (uct_ze_need_event(check->pool, 0, &check->event) != UCS_OK) ||
        (uct_ze_need_host_memory(device, sizeof(uct_ze_check_data_t),
                                 &check->host) != UCS_OK)) {
        return UCS_ERR_NO_MEMORY;
    }
    return UCT_ZE_TRY(zeMemAllocDevice, device->driver->context, &desc,
                      UCT_ZE_CHECK_SIZE, 0, device->handle, &check->device);
}

static ucs_status_t uct_ze_check_launch(uct_ze_check_t *check,
                                        uct_ze_gather_t *gather, unsigned count)
{
    const uct_ze_check_data_t *data = check->host;
    ucs_status_t status =
            uct_ze_gather_launch(gather, data->table, count, check->event);

    if (status != UCS_OK) {
        return status;
    }

    status       = UCT_ZE_INSIST(zeEventHostSynchronize, check->event,
                                 UCT_ZE_CHECK_TIMEOUT_NS);
    check->stuck = (status != UCS_OK);
    return check->stuck ? status : UCT_ZE_TRY(zeEventHostReset, check->event);
}

/* Sends a pattern to the GPU, and gathers it back at all kinds of alignment. */
static int uct_ze_check_round(uct_ze_check_t *check, uct_ze_gather_t *gather,
                              unsigned round)
{
    uct_ze_check_data_t *data = check->host;
    uintptr_t device          = (uintptr_t)check->device;

    for (size_t i = 0; i < UCT_ZE_CHECK_SIZE; ++i) {
        data->source[i] = 1 + ((i + round) % 251);
    }
    data->table[0] = (uct_ze_segment_t){device, (uintptr_t)data->source,
                                        UCT_ZE_CHECK_SIZE};
    if (uct_ze_check_launch(check, gather, 1) != UCS_OK) {
        return 0;
    }

    memset(data->result, 0, UCT_ZE_CHECK_SIZE);
    memset(data->expected, 0, UCT_ZE_CHECK_SIZE);
    for (size_t i = 0; i < UCT_ZE_CHECK_SEGMENTS; ++i) {
        size_t dst    = (i * UCT_ZE_CHECK_STRIDE) + (i % 16);
        size_t src    = dst + ((i / 16) * (i / 16));
        size_t length = 1 + ((i * i * i) % (UCT_ZE_CHECK_STRIDE - 32));

        data->table[i] = (uct_ze_segment_t){(uintptr_t)&data->result[dst],
                                            device + src, length};
        memcpy(&data->expected[dst], &data->source[src], length);
    }
    return (uct_ze_check_launch(check, gather, UCT_ZE_CHECK_SEGMENTS) ==
            UCS_OK) &&
           (memcmp(data->result, data->expected, UCT_ZE_CHECK_SIZE) == 0);
}

static const char *uct_ze_gather_check(uct_ze_gather_t *gather,
                                       const uct_ze_device_t *device)
{
    uct_ze_check_t check = {0};
    const char *reason   = NULL;

    /* Few enough that each takes several segments */
    gather->max_groups = UCT_ZE_CHECK_GROUPS;

    /* The second round shows a cache that still holds the first. */
    if (uct_ze_check_create(&check, device) != UCS_OK) {
        reason = "there was no memory for its check";
    } else if (!uct_ze_check_round(&check, gather, 0) ||
               !uct_ze_check_round(&check, gather, 1)) {
        reason = "it failed its check";
    }

    if (check.stuck) {
        /* Destroying anything that the launch uses could block for ever. */
        *gather = (uct_ze_gather_t){0};
        uct_ze_base_open();
        return "its check did not finish";
    }

    uct_ze_free_memory(device, check.device);
    uct_ze_free_memory(device, check.host);
    UCT_ZE_DESTROY(zeEventDestroy, check.event);
    UCT_ZE_DESTROY(zeEventPoolDestroy, check.pool);
    return reason;
}

const char *uct_ze_gather_init(uct_ze_gather_t *gather,
                               const uct_ze_device_t *device,
                               unsigned long share)
{
    const char *reason = uct_ze_gather_failures[device->index];

    *gather = (uct_ze_gather_t){0};
    if (reason != NULL) {
        return reason;
    }

    if (sizeof(uct_ze_gather_spirv) == 1) {
        reason = "the plugin was built without clang and llvm-spirv";
    } else if (device->compute_group == UCT_ZE_NO_GROUP) {
        reason = "the GPU has no compute engine";
    } else if (uct_ze_gather_build(gather, device) != UCS_OK) {
        reason = "the driver could not build it (is Intel's graphics compiler "
                 "installed?)";
    } else {
        reason = uct_ze_gather_check(gather, device);
    }

    if (reason != NULL) {
        uct_ze_gather_cleanup(gather);
        uct_ze_gather_failures[device->index] = reason;
        return reason;
    }

    gather->max_groups =
            ucs_max(1, uct_ze_gather_items_at_once(device) * share /
                               (100UL * gather->group_size));
    return NULL;
}

void uct_ze_gather_cleanup(uct_ze_gather_t *gather)
{
    UCT_ZE_DESTROY(zeCommandListDestroy, gather->list);
    UCT_ZE_DESTROY(zeKernelDestroy, gather->kernel);
    UCT_ZE_DESTROY(zeModuleDestroy, gather->module);
    *gather = (uct_ze_gather_t){0};
}
