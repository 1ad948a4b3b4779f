/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_job.h"

#include <uct/ze/ipc/export/ze_ipc_grant.h>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

/*
 * The thread sleeps between its polls of the GPU, for a share of the time that
 * it has waited. It may have to share a core with a rank that spins, and Linux
 * favours the thread that has slept. Times are in seconds.
 */
#define UCT_ZE_IPC_PAUSE_SHARE 0.125
#define UCT_ZE_IPC_MIN_PAUSE   5e-6
#define UCT_ZE_IPC_MAX_PAUSE   1e-3
#define UCT_ZE_IPC_SLACK_NS    1000

typedef struct {
    uct_ze_ipc_order_t *order;
    const uct_ze_ipc_buffer_t *buffer;
    const uct_ze_config_t *config;
    uct_ze_engine_t **engine_p;
    uintptr_t at;               /* in the slot, of the next row */
    size_t bytes;               /* of the rows that were admitted */
    uct_ze_sequence_t sequence; /* `failures` is NULL until it has a copy */
    unsigned num_grants;
    uct_ze_ipc_grant_t *grants[UCT_ZE_IPC_ORDER_MAX_RUNS];
} uct_ze_ipc_job_t;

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

static uct_ze_error_t
uct_ze_ipc_job_check(uct_ze_ipc_job_t *job, const uct_ze_ipc_grant_t *grant,
                     const uct_ze_ipc_row_t *rows, unsigned count)
{
    const uct_ze_ipc_memh_t *memh = grant->memh;
    const uct_ze_ipc_key_t *key   = &grant->key;

    /* The buffer is for one GPU alone. */
    if ((key->object == UCT_ZE_IPC_OBJECT_PIECES) ||
        (grant->memory.device != job->buffer->device)) {
        return UCT_ZE_ERR_PROTOCOL;
    }

    /* A free that no hook saw may not have been noticed yet. */
    if ((grant->memory.driver != NULL) && !uct_ze_ipc_is_exiting &&
        !uct_ze_ipc_memory_lasts(&grant->memory)) {
        return UCT_ZE_ERR_WITHDRAWN;
    }

    for (unsigned i = 0; i < count; ++i) {
        if (!uct_ze_range_contains(memh->address, memh->length, rows[i].address,
                                   rows[i].length) ||
            !uct_ze_range_contains(key->base, key->size, rows[i].address,
                                   rows[i].length)) {
            return UCT_ZE_ERR_UNREGISTERED;
        }
        job->bytes += rows[i].length;
    }
    return UCT_ZE_OK;
}

/* Before any copy, so that an order that is refused moves no byte */
static uct_ze_error_t uct_ze_ipc_job_admit(uct_ze_ipc_job_t *job)
{
    const uct_ze_ipc_run_t *runs = uct_ze_ipc_order_runs(job->order);
    const uct_ze_ipc_row_t *rows = uct_ze_ipc_order_rows(job->order);
    uct_ze_error_t error         = UCT_ZE_OK;

    if ((job->buffer->device != NULL) && uct_ze_ipc_is_exiting) {
        return UCT_ZE_ERR_GONE;
    }

    for (unsigned i = 0; (i < job->order->num_runs) && (error == UCT_ZE_OK);
         rows += runs[i++].num_rows) {
        uct_ze_ipc_grant_t *grant = uct_ze_ipc_grant_use(&runs[i].ticket);

        if (grant == NULL) {
            return UCT_ZE_ERR_WITHDRAWN;
        }
        job->grants[job->num_grants++] = grant;
        error = uct_ze_ipc_job_check(job, grant, rows, runs[i].num_rows);
    }
    return error;
}

/*
 * Where the calls below fail, in a sandbox or between two mappings of a driver.
 * A pipe takes a page at least.
 */
static int uct_ze_ipc_copy_by_pipe(const struct iovec *to,
                                   const struct iovec *from, unsigned count)
{
    int ends[2], is_whole = pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0;

    if (!is_whole) {
        return 0;
    }
    for (unsigned i = 0; is_whole && (i < count); ++i) {
        for (size_t done = 0; is_whole && (done < to[i].iov_len);) {
            ssize_t length = write(ends[1], (char *)from[i].iov_base + done,
                                   to[i].iov_len - done);

            is_whole = (length > 0) &&
                       (read(ends[0], (char *)to[i].iov_base + done, length) ==
                        length);
            done += length;
        }
    }
    close(ends[0]);
    close(ends[1]);
    return is_whole;
}

/*
 * Linux makes the copy, so that pages that are unmapped, protected or cut off
 * their file give an error and no signal. It reaches a driver's mappings only
 * on the "local" side, which it treats as any system call's buffer.
 */
static uct_ze_error_t uct_ze_ipc_job_copy_by_cpu(uct_ze_ipc_job_t *job,
                                                 const uct_ze_ipc_row_t *rows,
                                                 unsigned count)
{
    struct iovec *to = ucs_malloc(2 * sizeof(*to) * count, "ze_ipc_iovs");
    int is_get       = job->order->is_get != 0, is_whole;
    pid_t self       = (pid_t)syscall(SYS_gettid);
    ssize_t length   = 0;
    struct iovec *from;

    if (to == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }

    from = to + count;
    for (unsigned i = 0; i < count; ++i) {
        void *own = (void *)rows[i].address, *slot = (void *)job->at;

        to[i]   = (struct iovec){is_get ? slot : own, rows[i].length};
        from[i] = (struct iovec){is_get ? own : slot, rows[i].length};
        job->at += uct_ze_relay_space(rows[i].length);
        length += (ssize_t)rows[i].length;
    }

    if (is_get != (job->buffer->place == UCT_ZE_IPC_IN_FILE)) {
        is_whole = process_vm_readv(self, to, count, from, count, 0) == length;
    } else {
        is_whole = process_vm_writev(self, from, count, to, count, 0) == length;
    }
    is_whole = is_whole || uct_ze_ipc_copy_by_pipe(to, from, count);
    ucs_free(to);
    uct_ze_status_add(UCT_ZE_STATUS_SERVED, is_whole ? length : 0);
    return is_whole ? UCT_ZE_OK : UCT_ZE_ERR_HOLE;
}

void uct_ze_ipc_job_release_engine(uct_ze_engine_t **engine_p)
{
    if (*engine_p != NULL) {
        uct_ze_engine_cleanup(*engine_p);
        ucs_free(*engine_p);
        *engine_p = NULL;
    }
}

static uct_ze_error_t
uct_ze_ipc_job_copy_by_engine(uct_ze_ipc_job_t *job,
                              const uct_ze_memory_t *memory,
                              const uct_ze_ipc_row_t *rows, unsigned count)
{
    uct_ze_engine_t *engine = *job->engine_p;
    uct_ze_copy_t copy      = {
            .method = {.device = memory->device,
                       .kind   = uct_ze_ipc_buffer_copy_kind(job->buffer)},
            .is_get = job->order->is_get != 0};

    if (engine == NULL) {
        engine = ucs_calloc(1, sizeof(*engine), "ze_ipc_engine");
        if ((engine == NULL) ||
            (uct_ze_engine_init(engine, job->config) != UCS_OK)) {
            ucs_free(engine);
            return UCT_ZE_ERR_NO_MEMORY;
        }
        prctl(PR_SET_TIMERSLACK, UCT_ZE_IPC_SLACK_NS);
        *job->engine_p = engine;
    }
    if (job->sequence.failures == NULL) {
        uct_ze_sequence_init(&job->sequence, &engine->failures);
        job->sequence.counter = UCT_ZE_STATUS_SERVED;
    }

    for (unsigned i = 0; i < count; ++i) {
        uct_ze_copy_set_sides(&copy, job->at, job->buffer->address,
                              rows[i].address, memory->base, rows[i].length);
        if (uct_ze_engine_add(engine, &job->sequence, &copy) < 0) {
            return UCT_ZE_ERR_NO_MEMORY;
        }
        job->at += uct_ze_relay_space(rows[i].length);
    }
    return UCT_ZE_OK;
}

/*
 * A GPU copies the managed memory that it owns, as the CPU's touch would take
 * that away from a kernel that is running.
 */
static uct_ze_error_t
uct_ze_ipc_job_copy(uct_ze_ipc_job_t *job, uct_ze_memory_t memory,
                    const uct_ze_ipc_row_t *rows, unsigned count)
{
    uct_ze_error_t error = UCT_ZE_OK;

    if ((memory.device == NULL) && !uct_ze_ipc_is_exiting) {
        uct_ze_memory_query(rows->address, &memory);
    }
    if ((memory.device != NULL) ||
        (memory.type == UCS_MEMORY_TYPE_ZE_MANAGED)) {
        return uct_ze_ipc_job_copy_by_engine(job, &memory, rows, count);
    }

    for (unsigned done = 0; (done < count) && (error == UCT_ZE_OK);
         done += IOV_MAX) {
        error = uct_ze_ipc_job_copy_by_cpu(job, rows + done,
                                           ucs_min(count - done, IOV_MAX));
    }
    return error;
}

static void uct_ze_ipc_job_wait(uct_ze_ipc_job_t *job)
{
    uct_ze_engine_t *engine = *job->engine_p;
    double start            = uct_ze_seconds();

    while (uct_ze_engine_step(engine) != UINT64_MAX) {
        double pause = (uct_ze_seconds() - start) * UCT_ZE_IPC_PAUSE_SHARE;

        pause = ucs_min(ucs_max(pause, UCT_ZE_IPC_MIN_PAUSE),
                        UCT_ZE_IPC_MAX_PAUSE);
        nanosleep(&(struct timespec){.tv_nsec = (long)(pause * 1e9)}, NULL);
    }

    while (uct_ze_engine_progress(engine) > 0) {
    }
    ucs_list_del(&job->sequence.link);
    uct_ze_ipc_counters.relay.kernel_launches +=
            engine->runner.counters.of[UCT_ZE_COUNT_LAUNCHES];
    engine->runner.counters.of[UCT_ZE_COUNT_LAUNCHES] = 0;
}

uct_ze_error_t
uct_ze_ipc_job_run(uct_ze_ipc_order_t *order, const uct_ze_ipc_buffer_t *buffer,
                   const uct_ze_config_t *config, uct_ze_engine_t **engine_p)
{
    uct_ze_ipc_job_t job = {
            .order    = order,
            .buffer   = buffer,
            .config   = config,
            .engine_p = engine_p,
            .at = buffer->address +
                  (order->slot * (buffer->size / UCT_ZE_IPC_ORDER_SLOTS))};
    const uct_ze_ipc_run_t *runs = uct_ze_ipc_order_runs(order);
    const uct_ze_ipc_row_t *rows = uct_ze_ipc_order_rows(order);
    uct_ze_error_t error         = uct_ze_ipc_job_admit(&job);

    for (unsigned i = 0; (i < job.num_grants) && (error == UCT_ZE_OK);
         rows += runs[i++].num_rows) {
        error = uct_ze_ipc_job_copy(&job, job.grants[i]->memory, rows,
                                    runs[i].num_rows);
    }
    if (job.sequence.failures != NULL) {
        uct_ze_ipc_job_wait(&job);
    }
    if (job.sequence.status != UCS_OK) {
        error = uct_ze_error_of(job.sequence.status);
    }

    /* A free that no hook saw has not waited. */
    for (unsigned i = 0; i < job.num_grants; ++i) {
        const uct_ze_memory_t *memory = &job.grants[i]->memory;

        if ((error == UCT_ZE_OK) && (memory->driver != NULL) &&
            !uct_ze_ipc_is_exiting &&
            !uct_ze_memory_has_id(memory->driver, memory->base, memory->id)) {
            error = UCT_ZE_ERR_WITHDRAWN;
        }
        uct_ze_ipc_grant_end_use(job.grants[i]);
    }

    if ((error == UCT_ZE_OK) && (buffer->place == UCT_ZE_IPC_ON_GPU)) {
        uct_ze_ipc_counters.relay.bytes_via_gpu += job.bytes;
    } else if (error == UCT_ZE_OK) {
        uct_ze_ipc_counters.relay.bytes_via_host += job.bytes;
    }

    /* An engine gives up on a GPU for good, and other peers' jobs come next. */
    if (job.sequence.status != UCS_OK) {
        uct_ze_ipc_job_release_engine(engine_p);
    }
    return error;
}
