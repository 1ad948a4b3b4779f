/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_work.h"

#include <ucs/sys/math.h>

#include <string.h>

static const uint8_t uct_ze_pack_spirv[] UCS_V_ALIGNED(4) = {
#include "pack.spv.inc"
        0};

static const uint8_t uct_ze_reduce_spirv[] UCS_V_ALIGNED(4) = {
#include "reduce.spv.inc"
        0};

static const uct_ze_work_t *uct_ze_work_of(const uct_ze_kernel_t *kernel)
{
    return ucs_container_of(kernel->rows, uct_ze_work_t, job.row);
}

/*
 * We cannot make a piece of a pool resident, but the driver does so for an
 * argument. No other buffer is one: its free would wait for a launch that we
 * have given up, and so for the application's kernels.
 */
static ucs_status_t uct_ze_work_bind_memory(uct_ze_kernel_t *kernel,
                                            const uct_ze_memory_t *memory)
{
    if ((memory->type != UCS_MEMORY_TYPE_ZE_HOST) &&
        ((memory->type != UCS_MEMORY_TYPE_ZE_DEVICE) ||
         (memory->device != kernel->device))) {
        return UCS_ERR_UNSUPPORTED;
    }
    if (!uct_ze_memory_is_pooled(memory)) {
        return uct_ze_memory_make_resident(memory, kernel->device);
    }

    for (size_t i = 0; i < ucs_static_array_size(kernel->pooled); ++i) {
        if (kernel->pooled[i] == 0) {
            kernel->pooled[i] = memory->base;
            return UCS_OK;
        }
    }
    return UCS_ERR_UNSUPPORTED;
}

/* Each mapping of virtual memory is an allocation of its own. */
static ucs_status_t uct_ze_work_bind_range(uct_ze_kernel_t *kernel,
                                           uintptr_t start, size_t length)
{
    uct_ze_memory_t memory;

    for (uintptr_t at = start; at - start < length;
         at           = memory.base + memory.size) {
        if ((uct_ze_memory_query(at, &memory) != UCS_OK) ||
            (uct_ze_work_bind_memory(kernel, &memory) != UCS_OK)) {
            return UCS_ERR_UNSUPPORTED;
        }
    }
    return UCS_OK;
}

static ucs_status_t uct_ze_work_bind(uct_ze_kernel_t *kernel,
                                     const uct_ze_segment_t *rows,
                                     unsigned count)
{
    const uct_ze_work_t *work = uct_ze_work_of(kernel);
    size_t per_group          = (size_t)work->job.unit * kernel->group_size;
    size_t groups             = ucs_div_round_up(rows->length, per_group);
    ucs_status_t status       = UCS_OK;

    ucs_assert((count == 1) && (groups > 0));
    kernel->grid =
            (ze_group_count_t){ucs_min(groups, kernel->max_groups), 1, 1};
    memset(kernel->pooled, 0, sizeof(kernel->pooled));
    for (unsigned i = 0; (i < UCT_ZE_WORK_BUFFERS) && (status == UCS_OK); ++i) {
        status = uct_ze_work_bind_range(kernel, work->buffers[i].address,
                                        work->buffers[i].length);
    }
    return status;
}

static ucs_status_t uct_ze_work_prepare(uct_ze_kernel_t *kernel, void *table,
                                        unsigned count)
{
    ucs_status_t status = UCS_OK;

    memcpy(table, &uct_ze_work_of(kernel)->job, sizeof(uct_ze_job_t));
    for (unsigned i = 0;
         (i < ucs_static_array_size(kernel->pooled)) && (status == UCS_OK);
         ++i) {
        void *buffer =
                (kernel->pooled[i] != 0) ? (void *)kernel->pooled[i] : table;

        status = UCT_ZE_CALL(zeKernelSetArgumentValue, kernel->handle, 1 + i,
                             sizeof(buffer), (const void *)&buffer);
    }
    return status;
}

const uct_ze_program_t uct_ze_pack_program = {
        .id         = UCT_ZE_PROGRAM_PACK,
        .name       = UCT_ZE_PACK_KERNEL,
        .spirv      = uct_ze_pack_spirv,
        .spirv_size = sizeof(uct_ze_pack_spirv) - 1,
        .bind       = uct_ze_work_bind,
        .prepare    = uct_ze_work_prepare};

const uct_ze_program_t uct_ze_reduce_program = {
        .id            = UCT_ZE_PROGRAM_REDUCE,
        .name          = UCT_ZE_REDUCE_KERNEL,
        .spirv         = uct_ze_reduce_spirv,
        .spirv_size    = sizeof(uct_ze_reduce_spirv) - 1,
        .needs_doubles = 1,
        .bind          = uct_ze_work_bind,
        .prepare       = uct_ze_work_prepare};
