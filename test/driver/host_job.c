/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "host_job.h"
#include "compression.h"

static void *sim_job_at(uintptr_t address, size_t size);

/* NOLINTBEGIN(bugprone-macro-parentheses): a type */
#define UCT_ZE_AT(_type, _address) \
    (*(_type __attribute__((may_alias)) *)sim_job_at(_address, sizeof(_type)))
/* NOLINTEND(bugprone-macro-parentheses) */

#include <uct/ze/engine/kernel/pack.cl>
#include <uct/ze/engine/kernel/reduce.cl>

#include <setjmp.h>

/* Work-items run one after another, so few keep to the CPU's cache lines. */
#define SIM_JOB_MAX_ITEMS 3
#define SIM_JOB_RECENT    4

static _Thread_local struct {
    const sim_device_t *device;
    const sim_backing_t *recent[SIM_JOB_RECENT]; /* which have passed */
    unsigned num_found;
    jmp_buf fault;
} sim_job;

static _Noreturn void sim_job_fault(const char *problem, uintptr_t address)
{
    sim_refuse(0, "a kernel touches memory that %s, at 0x%lx", problem,
               address);
    longjmp(sim_job.fault, 1);
}

static const sim_backing_t *sim_job_find(uintptr_t address)
{
    const sim_object_t *object;

    for (unsigned i = 0; i < SIM_MIN(sim_job.num_found, SIM_JOB_RECENT); ++i) {
        if (address - sim_job.recent[i]->address < sim_job.recent[i]->size) {
            return sim_job.recent[i];
        }
    }

    object = sim_object_find(address);
    if (object == NULL) {
        sim_job_fault("is not mapped", address);
    }
    if (!sim_object_is_resident(object, sim_job.device)) {
        sim_job_fault("is not resident", address);
    }
    if (sim_compression_garbles(object, sim_job.device)) {
        sim_job_fault("it cannot decompress", address);
    }
    return sim_job.recent[sim_job.num_found++ % SIM_JOB_RECENT] =
                   &object->backing;
}

static void *sim_job_at(uintptr_t address, size_t size)
{
    const sim_backing_t *backing = sim_job_find(address);

    if (address % size != 0) {
        sim_job_fault("is not aligned", address);
    }
    return backing->bytes + (address - backing->address);
}

static long sim_job_run(const sim_command_t *launch)
{
    unsigned items = SIM_MIN(launch->launch.group_size * launch->launch.columns,
                             SIM_JOB_MAX_ITEMS);
    uct_ze_job_t job = *(uct_ze_job_t *)sim_job_at(launch->src, sizeof(long));

    if (launch->launch.is_faulty && (job.row.length > 0)) {
        job.row.length -= job.unit;
    }
    for (unsigned item = 0; item < items; ++item) {
        if (launch->launch.kernel == SIM_KERNEL_REDUCE) {
            uct_ze_reduce_part(&job, item, items);
        } else {
            uct_ze_pack_part(&job, item, items);
        }
    }
    return (long)job.row.length;
}

long sim_host_run_job(const sim_device_t *device, const sim_command_t *launch)
{
    sim_job.device    = device;
    sim_job.num_found = 0;
    if (setjmp(sim_job.fault) != 0) {
        return -1;
    }
    return sim_job_run(launch);
}
