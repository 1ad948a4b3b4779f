/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "combine.h"

#include <openmpi/accelerator/copier.h>
#include <openmpi/base/stage.h>
#include <openmpi/datatype/local.h>

#include <ucs/sys/math.h>

#include <fenv.h>

#include <uct/ze/engine/kernel/reduce.cl>

/* About how fast operands reach the host and are combined there */
#define MCA_ZE_CPU_BANDWIDTH 2e9

typedef struct {
    uct_ze_work_t work;
    size_t count;
    const opal_datatype_t *type;
} mca_ze_combination_t;

/* The application may have the CPU round otherwise, or flush small numbers. */
static void mca_ze_combine_as_gpu(const uct_ze_job_t *job)
{
    fenv_t mode;

    fegetenv(&mode);
    fesetenv(FE_DFL_ENV);
    uct_ze_reduce_part(job, 0, 1);
    fesetenv(&mode);
}

static void mca_ze_combine_on_cpu(void *arg)
{
    const mca_ze_combination_t *all = arg;
    const uct_ze_job_t *on_gpu      = &all->work.job;
    unsigned num_operands           = on_gpu->operands.num_operands;
    size_t length                   = on_gpu->row.length;
    char *arrays                    = malloc((num_operands + 1) * length);
    uct_ze_job_t job                = *on_gpu;

    mca_ze_stage_require(arrays != NULL, "the host has no room for them");
    for (unsigned i = 0; i < num_operands; ++i) {
        mca_ze_stage_require(mca_ze_copy(arrays + (i * length),
                                         (void *)uct_ze_operand(on_gpu, i),
                                         mca_ze_span(all->type, all->count)) ==
                                     UCS_OK,
                             "a copy failed");
    }

    job.row.src            = (uintptr_t)arrays;
    job.row.dst            = (uintptr_t)arrays + (num_operands * length);
    job.operands.stride    = length;
    job.operands.own_index = num_operands;
    mca_ze_combine_as_gpu(&job);

    mca_ze_local_copy((void *)job.row.dst, (int)all->count, all->type,
                      (void *)on_gpu->row.dst, (int)all->count, all->type);
    free(arrays);
}

void mca_ze_combine(const uct_ze_device_t *device,
                    const uct_ze_job_operands_t *operands, void *dst,
                    const void *src, size_t count, const opal_datatype_t *type)
{
    size_t length    = count * mca_ze_extent(type);
    size_t span      = mca_ze_span(type, count);
    size_t alignment = ucs_max(operands->value.size, operands->location.size);
    size_t all_size  = operands->num_operands * operands->stride;
    mca_ze_combination_t all = {
            .work  = {.job = {.row  = {(uintptr_t)dst, (uintptr_t)src, length},
                              .kind = UCT_ZE_JOB_REDUCE,
                              .unit = mca_ze_extent(type),
                              .operands = *operands},
                      .buffers = {{(uintptr_t)dst, span},
                                  {operands->own, span},
                                  {(uintptr_t)src, all_size}}},
            .count = count,
            .type  = type};
    uct_ze_fallback_t fallback = {mca_ze_combine_on_cpu, &all,
                                  (double)(operands->num_operands * length) /
                                          MCA_ZE_CPU_BANDWIDTH};

    if (((uintptr_t)dst | operands->own) % alignment != 0) {
        mca_ze_combine_on_cpu(&all);
        return;
    }
    mca_ze_stage_require(mca_ze_plugin->run(device, &all.work, &fallback) ==
                                 UCS_OK,
                         "the GPU has failed");
}
