#include "ze_ipc_job.h"

#include <uct/ze/ipc/export/ze_ipc_memh.h>

#include <sys/mman.h>

int uct_ze_ipc_order_is_valid(uct_ze_ipc_order_t *order, size_t length,
                              size_t slot_size)
{
    size_t num_rows = 0, room = slot_size;

    if ((length < sizeof(*order)) || (order->slot >= UCT_ZE_IPC_ORDER_SLOTS) ||
        (order->num_runs > UCT_ZE_IPC_ORDER_MAX_RUNS) ||
        (order->num_rows > UCT_ZE_IPC_ORDER_MAX_ROWS) ||
        (order->num_rows == 0) || (length != uct_ze_ipc_order_size(order))) {
        return 0;
    }

    for (unsigned i = 0; i < order->num_runs; ++i) {
        if (uct_ze_ipc_order_runs(order)[i].num_rows == 0) {
            return 0;
        }
        num_rows += uct_ze_ipc_order_runs(order)[i].num_rows;
    }
    for (unsigned i = 0; i < order->num_rows; ++i) {
        uint64_t row_length = uct_ze_ipc_order_rows(order)[i].length;

        if ((row_length == 0) || (row_length > room)) {
            return 0;
        }
        room -= uct_ze_relay_space(row_length);
    }
    return num_rows == order->num_rows;
}

/* The caller holds uct_ze_ipc_grant_lock. */
static uct_ze_error_t uct_ze_ipc_job_use(uct_ze_ipc_job_t *job,
                                         const uct_ze_ipc_ticket_t *ticket,
                                         const uct_ze_device_t *device)
{
    uct_ze_ipc_grant_t *grant = uct_ze_ipc_grant_find(ticket);
    uct_ze_ipc_use_t *use     = &job->uses[job->num_uses];

    if ((grant == NULL) || !uct_ze_ipc_key_relays(&grant->key)) {
        return UCT_ZE_ERR_WITHDRAWN;
    }

    /* A free that the hooks missed may not have been noticed yet. */
    *use = (uct_ze_ipc_use_t){
            grant, grant->memh->address, grant->memh->length, {0}};
    if (!grant->key.is_host &&
        ((uct_ze_memory_query(grant->key.base, &use->memory) != UCS_OK) ||
         !uct_ze_ipc_key_describes(&grant->key, &use->memory))) {
        return UCT_ZE_ERR_WITHDRAWN;
    }

    /* The buffer is for one GPU alone. */
    if (use->memory.device != device) {
        return UCT_ZE_ERR_PROTOCOL;
    }

    ++grant->uses;
    ++job->num_uses;
    return UCT_ZE_OK;
}

/* UCP learns late of memory that is unmapped, and the CPU would fault there. */
static int uct_ze_ipc_span_is_mapped(const uct_ze_ipc_row_t *rows,
                                     unsigned count)
{
    uint64_t low = UINT64_MAX, high = 0;

    for (unsigned i = 0; i < count; ++i) {
        low  = ucs_min(low, rows[i].address);
        high = ucs_max(high, rows[i].address + rows[i].length);
    }
    low -= low % getpagesize();
    return msync((void *)low, high - low, MS_ASYNC) == 0;
}

/* One call nearly always does, but a hole may lie between the rows. */
static int uct_ze_ipc_rows_are_mapped(const uct_ze_ipc_row_t *rows,
                                      unsigned count)
{
    if (uct_ze_ipc_span_is_mapped(rows, count)) {
        return 1;
    }
    for (unsigned i = 0; i < count; ++i) {
        if (!uct_ze_ipc_span_is_mapped(&rows[i], 1)) {
            return 0;
        }
    }
    return 1;
}

static uct_ze_error_t uct_ze_ipc_use_check(const uct_ze_ipc_use_t *use,
                                           const uct_ze_ipc_row_t *rows,
                                           unsigned count)
{
    const uct_ze_memory_t *memory = &use->memory;

    for (unsigned i = 0; i < count; ++i) {
        if (!uct_ze_range_contains(use->base, use->size, rows[i].address,
                                   rows[i].length) ||
            ((memory->device != NULL) &&
             !uct_ze_range_contains(memory->base, memory->size, rows[i].address,
                                    rows[i].length))) {
            return UCT_ZE_ERR_UNREGISTERED;
        }
    }
    return ((memory->device != NULL) ||
            uct_ze_ipc_rows_are_mapped(rows, count)) ?
                   UCT_ZE_OK :
                   UCT_ZE_ERR_HOLE;
}

static uct_ze_error_t uct_ze_ipc_job_admit(uct_ze_ipc_job_t *job,
                                           const uct_ze_device_t *device,
                                           uct_ze_ipc_order_t *order)
{
    const uct_ze_ipc_run_t *runs = uct_ze_ipc_order_runs(order);
    const uct_ze_ipc_row_t *rows = uct_ze_ipc_order_rows(order);
    uct_ze_error_t error         = UCT_ZE_OK;

    for (unsigned i = 0; (i < order->num_runs) && (error == UCT_ZE_OK); ++i) {
        pthread_mutex_lock(&uct_ze_ipc_grant_lock);
        error = uct_ze_ipc_job_use(job, &runs[i].ticket, device);
        pthread_mutex_unlock(&uct_ze_ipc_grant_lock);

        if (error == UCT_ZE_OK) {
            error = uct_ze_ipc_use_check(&job->uses[i], rows, runs[i].num_rows);
        }
        rows += runs[i].num_rows;
    }
    return error;
}

/*
 * The CPU copies host memory, and a GPU the managed memory that it owns: the
 * CPU's touch would take that memory away from a kernel that is running.
 */
static uct_ze_method_t uct_ze_ipc_use_method(const uct_ze_ipc_use_t *use,
                                             const uct_ze_ipc_buffer_t *buffer,
                                             const uct_ze_ipc_row_t *first)
{
    uct_ze_memory_t memory = use->memory;

    if (memory.device == NULL) {
        uct_ze_memory_query(first->address, &memory);
    }
    return (uct_ze_method_t){.device = memory.device,
                             .kind   = uct_ze_ipc_buffer_copy_kind(buffer)};
}

static uct_ze_error_t
uct_ze_ipc_job_add(uct_ze_ipc_job_t *job, uct_ze_engine_t *engine,
                   const uct_ze_ipc_buffer_t *buffer, uct_ze_ipc_order_t *order)
{
    const uct_ze_ipc_row_t *row = uct_ze_ipc_order_rows(order);
    uct_ze_copy_t copy          = {.is_get = order->is_get != 0};
    uintptr_t at = buffer->address +
                   (order->slot * (buffer->size / UCT_ZE_IPC_ORDER_SLOTS));

    for (unsigned i = 0; i < order->num_runs; ++i) {
        const uct_ze_ipc_row_t *end =
                row + uct_ze_ipc_order_runs(order)[i].num_rows;

        copy.method = uct_ze_ipc_use_method(&job->uses[i], buffer, row);
        for (; row != end; ++row) {
            uct_ze_copy_set_sides(&copy, at, buffer->address, row->address,
                                  (uintptr_t)job->uses[i].grant, row->length);
            if (uct_ze_engine_add(engine, &job->sequence, &copy) < 0) {
                uct_ze_engine_abort(engine);
                return UCT_ZE_ERR_NO_MEMORY;
            }
            at += uct_ze_relay_space(row->length);
            job->bytes += row->length;
        }
    }
    return UCT_ZE_OK;
}

void uct_ze_ipc_job_start(uct_ze_ipc_job_t *job, uct_ze_engine_t *engine,
                          const uct_ze_ipc_buffer_t *buffer,
                          uct_ze_ipc_order_t *order)
{
    uct_ze_sequence_init(&job->sequence, &engine->failures);
    job->sequence.counter = UCT_ZE_STATUS_SERVED;
    job->comp             = (uct_completion_t){
            .func = (uct_completion_callback_t)ucs_empty_function};
    job->is_active = 1;
    job->bytes     = 0;
    job->num_uses  = 0;

    job->error = uct_ze_ipc_job_admit(job, buffer->device, order);
    if (job->error == UCT_ZE_OK) {
        job->error = uct_ze_ipc_job_add(job, engine, buffer, order);
    }
    if (job->error == UCT_ZE_OK) {
        job->comp.count = 1;
        uct_ze_engine_commit(engine, &job->sequence, &job->comp);
    }
}

uct_ze_error_t uct_ze_ipc_job_finish(uct_ze_ipc_job_t *job)
{
    uct_ze_error_t error = (job->error != UCT_ZE_OK) ?
                                   job->error :
                                   uct_ze_error_of(job->sequence.status);

    ucs_list_del(&job->sequence.link);
    job->is_active = 0;

    /* Unlike deregistration, a free that the hooks miss has not waited. */
    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    for (unsigned i = 0; i < job->num_uses; ++i) {
        const uct_ze_memory_t *memory = &job->uses[i].memory;

        if ((error == UCT_ZE_OK) && (memory->device != NULL) &&
            !uct_ze_memory_has_id(memory->driver, memory->base, memory->id)) {
            error = UCT_ZE_ERR_WITHDRAWN;
        }
        uct_ze_ipc_grant_end_use(job->uses[i].grant);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return error;
}
