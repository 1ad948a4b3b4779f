/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "trace.h"

#include "../mpi_calls/calls.h"

#include "tools/common/counters.h"
#include "tools/common/gpu.h"
#include "uct/ze/engine/kernel/ze_job.h"

#include <level_zero/layers/zel_tracing_api.h>
#include <level_zero/layers/zel_tracing_register_cb.h>
#include <string.h>

#define MAX_OBJECTS 4096

_Atomic unsigned long counts[NUM_COUNTS];

static _Atomic bool is_counting;
static ze_tool_gpu_t gpu;

/* A command list or a kernel. A handle may be reused. */
typedef struct {
    void *_Atomic handle;
    bool is_immediate;
    const char *name; /* of a kernel, which the plugin keeps */
} object_t;

static object_t objects[MAX_OBJECTS];
static _Atomic unsigned num_objects;

static void note_object(void *handle, bool is_immediate, const char *name)
{
    unsigned index = num_objects++;

    require(index < MAX_OBJECTS, "there are too many command lists");
    objects[index].is_immediate = is_immediate;
    objects[index].name         = name;
    objects[index].handle       = handle;
}

static const object_t *find_object(const void *handle)
{
    unsigned index = num_objects - 1;

    while (objects[index].handle != handle) {
        --index;
    }
    return &objects[index];
}

/* Each append to an immediate list is a submission. */
static void count_append(ze_command_list_handle_t list, int kind)
{
    counts[kind] += is_counting;
    counts[SUBMISSIONS] += is_counting && find_object(list)->is_immediate;
}

static bool is_device(const void *address)
{
    ze_memory_allocation_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};

    zeMemGetAllocProperties(gpu.context, address, &props, NULL);
    return props.type == ZE_MEMORY_TYPE_DEVICE;
}

static void count_copy(ze_command_list_handle_t list, const void *dst,
                       const void *src, size_t length)
{
    count_append(list, COPIES);
    if (is_counting && !(is_device(dst) && is_device(src))) {
        counts[HOST_BYTES] += length;
    }
}

#define CALLBACK(_name, _params) \
    static void _name(ze_command_##_params##_params_t *p, ze_result_t result, \
                      void *data, void **call_data)

CALLBACK(on_list, list_create)
{
    note_object(**p->pphCommandList, false, NULL);
}

CALLBACK(on_immediate_list, list_create_immediate)
{
    note_object(**p->pphCommandList, true, NULL);
}

static void on_kernel(ze_kernel_create_params_t *p, ze_result_t result,
                      void *data, void **call_data)
{
    note_object(**p->pphKernel, false, (*p->pdesc)->pKernelName);
}

CALLBACK(on_copy, list_append_memory_copy)
{
    count_copy(*p->phCommandList, *p->pdstptr, *p->psrcptr, *p->psize);
}

CALLBACK(on_region, list_append_memory_copy_region)
{
    count_copy(*p->phCommandList, *p->pdstptr, *p->psrcptr,
               (size_t)(*p->pdstRegion)->width * (*p->pdstRegion)->height);
}

CALLBACK(on_launch, list_append_launch_kernel)
{
    const char *name = find_object(*p->phKernel)->name;

    count_append(*p->phCommandList, LAUNCHES);
    counts[PACKS] += is_counting && !strcmp(name, UCT_ZE_PACK_KERNEL);
    counts[REDUCTIONS] += is_counting && !strcmp(name, UCT_ZE_REDUCE_KERNEL);
}

CALLBACK(on_execute, queue_execute_command_lists)
{
    counts[SUBMISSIONS] += is_counting;
}

#define REGISTER(_call, _callback) \
    zelTracerCommand##_call##RegisterCallback(tracer, ZEL_REGISTER_EPILOGUE, \
                                              _callback)

void trace_start(void)
{
    zel_tracer_desc_t desc = {ZEL_STRUCTURE_TYPE_TRACER_DESC, NULL, &gpu};
    zel_tracer_handle_t tracer;

    require(ze_tool_gpu_count() > 0, "there is no GPU");
    require(zelTracerCreate(&desc, &tracer) == ZE_RESULT_SUCCESS,
            "set ZE_ENABLE_TRACING_LAYER=1");
    REGISTER(ListCreate, on_list);
    REGISTER(ListCreateImmediate, on_immediate_list);
    REGISTER(ListAppendMemoryCopy, on_copy);
    REGISTER(ListAppendMemoryCopyRegion, on_region);
    REGISTER(ListAppendLaunchKernel, on_launch);
    REGISTER(QueueExecuteCommandLists, on_execute);
    zelTracerKernelCreateRegisterCallback(tracer, ZEL_REGISTER_EPILOGUE,
                                          on_kernel);
    zelTracerSetEnabled(tracer, 1);
    require(ze_tool_gpu_open(&gpu, 0) == ZE_RESULT_SUCCESS, "there is no GPU");
}

void trace_count(bool is_on)
{
    long sign = is_on ? -1 : 1;

    counts[HOST_BYTES] += sign * ze_tool_counter("ze_ipc", "relayed_bytes");
    counts[DIRECT_BYTES] += sign * ze_tool_counter("ze_ipc", "bytes");
    is_counting = is_on;
}
