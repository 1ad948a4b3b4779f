/*
 * A job carries out one order of a channel in the owner's process. It trusts
 * nothing in the order: each row must lie in memory that is registered, still
 * allocated, and granted to its run's ticket. Only the thread that received
 * the order may use its job.
 */

#ifndef UCT_ZE_IPC_JOB_H
#define UCT_ZE_IPC_JOB_H

#include "ze_ipc_buffer.h"

#include <uct/ze/engine/ze_engine.h>
#include <uct/ze/ipc/export/ze_ipc_grant.h>
#include <uct/ze/ipc/wire/ze_ipc_relay.h>

/* Memory that a job copies, whose deregistration waits for the job */
typedef struct {
    uct_ze_ipc_grant_t *grant;
    uint64_t base; /* of what the ticket may reach */
    uint64_t size;
    uct_ze_memory_t memory; /* zero unless the grant is for device memory */
} uct_ze_ipc_use_t;

typedef struct {
    uct_completion_t
            comp; /* whose count is 1 while the engine has the copies */
    uct_ze_sequence_t sequence;
    int is_active;
    uct_ze_error_t error;
    size_t bytes;
    unsigned num_uses;
    uct_ze_ipc_use_t uses[UCT_ZE_IPC_ORDER_MAX_RUNS];
} uct_ze_ipc_job_t;

/* Whether a message of this length is an order whose rows fit a slot */
int uct_ze_ipc_order_is_valid(uct_ze_ipc_order_t *order, size_t length,
                              size_t slot_size);

/*
 * Takes a valid order. A job that is refused has ended, having moved no byte.
 */
void uct_ze_ipc_job_start(uct_ze_ipc_job_t *job, uct_ze_engine_t *engine,
                          const uct_ze_ipc_buffer_t *buffer,
                          uct_ze_ipc_order_t *order);

static inline int uct_ze_ipc_job_has_ended(const uct_ze_ipc_job_t *job)
{
    return job->is_active && (job->comp.count == 0);
}

/* For a job that has ended: lets go of its memory, and returns its outcome. */
uct_ze_error_t uct_ze_ipc_job_finish(uct_ze_ipc_job_t *job);

#endif
