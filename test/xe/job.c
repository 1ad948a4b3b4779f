/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "job.h"

static void *xe_job_at(uint64_t address, size_t size);

/* NOLINTBEGIN(bugprone-macro-parentheses): a type */
#define UCT_ZE_AT(_type, _address) \
    (*(_type __attribute__((may_alias)) *)xe_job_at(_address, sizeof(_type)))
/* NOLINTEND(bugprone-macro-parentheses) */

#include <uct/ze/engine/kernel/pack.cl>
#include <uct/ze/engine/kernel/reduce.cl>

#include <setjmp.h>

static _Thread_local xe_vm_t *xe_job_vm;
static _Thread_local jmp_buf xe_job_fault;

static void *xe_job_at(uint64_t address, size_t size)
{
    void *bytes = xe_vm_reach(xe_job_vm, address, size);

    if (bytes == NULL) {
        longjmp(xe_job_fault, 1);
    }
    return bytes;
}

static bool xe_job_run(const uct_ze_job_t *job, unsigned share,
                       unsigned num_shares)
{
    if (setjmp(xe_job_fault) != 0) {
        return false;
    }

    if (job->kind == UCT_ZE_JOB_REDUCE) {
        uct_ze_reduce_part(job, share, num_shares);
    } else {
        uct_ze_pack_part(job, share, num_shares);
    }
    return true;
}

xe_step_t xe_job_play(xe_vm_t *vm, uint64_t address, unsigned share,
                      unsigned num_shares)
{
    union {
        uct_ze_job_t job;
        uint32_t words[sizeof(uct_ze_job_t) / sizeof(uint32_t)];
    } copy;
    bool is_done;

    if (!xe_vm_load(vm, address, copy.words,
                    sizeof(copy) / sizeof(*copy.words))) {
        return XE_STEP_FAULT;
    }
    if ((copy.job.kind < UCT_ZE_JOB_PACK) ||
        (copy.job.kind > UCT_ZE_JOB_REDUCE)) {
        return XE_STEP_UNSUPPORTED;
    }

    xe_job_vm = vm;
    xe_vm_freeze(vm);
    is_done = xe_job_run(&copy.job, share, num_shares);
    xe_vm_thaw(vm);
    return xe_done_unless_fault(is_done);
}
