/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "busy.h"
#include "fail.h"

#include <tools/common/child.h>
#include <tools/common/gpu.h>

#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

/* The one that runs, the one behind it, and one that has surely ended */
#define BENCH_BUSY_STEPS 3

/* The golden ratio, whose multiples spread most evenly */
#define BENCH_BUSY_STAGGER 0.618034

#define BENCH_BUSY_CALL(_function, ...) \
    bench_busy_require(#_function, _function(__VA_ARGS__))

typedef struct {
    ze_command_list_handle_t list;
    ze_event_handle_t has_begun; /* signalled by the GPU */
    ze_event_handle_t may_end;   /* by the timer */
} bench_step_t;

/*
 * A step is timed by one thread and queued by another. The driver may make a
 * submission wait for room on the ring, and the step that runs must end anyway.
 */
static struct {
    ze_tool_gpu_t gpu;
    ze_command_queue_handle_t queue;
    ze_event_pool_handle_t pool;
    bench_step_t steps[BENCH_BUSY_STEPS];
    pthread_t timer;
    pthread_t submitter;
    sem_t is_under_way;
    sem_t wants_step;
    atomic_bool should_stop;
    atomic_uint num_steps; /* that have been asked for */
    double phase;
    double share;
} bench_busy;

static void bench_busy_require(const char *name, ze_result_t result)
{
    if (result != ZE_RESULT_SUCCESS) {
        bench_fail("the model cannot run: %s gave error 0x%x", name, result);
    }
}

static void bench_busy_await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0) {
    }
}

/* A regular list, as the driver may let later work pass an immediate one. */
static void bench_busy_record(bench_step_t *step, unsigned index)
{
    ze_command_list_desc_t list = {.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                   .commandQueueGroupOrdinal =
                                           bench_busy.gpu.compute_group};
    ze_event_desc_t event       = {.stype  = ZE_STRUCTURE_TYPE_EVENT_DESC,
                                   .index  = 2 * index,
                                   .signal = ZE_EVENT_SCOPE_FLAG_HOST,
                                   .wait   = ZE_EVENT_SCOPE_FLAG_HOST};

    BENCH_BUSY_CALL(zeEventCreate, bench_busy.pool, &event, &step->has_begun);
    ++event.index;
    BENCH_BUSY_CALL(zeEventCreate, bench_busy.pool, &event, &step->may_end);

    BENCH_BUSY_CALL(zeCommandListCreate, bench_busy.gpu.context,
                    bench_busy.gpu.device, &list, &step->list);
    BENCH_BUSY_CALL(zeCommandListAppendSignalEvent, step->list,
                    step->has_begun);
    BENCH_BUSY_CALL(zeCommandListAppendWaitOnEvents, step->list, 1,
                    &step->may_end);
    BENCH_BUSY_CALL(zeCommandListClose, step->list);
}

static void bench_busy_open(unsigned ordinal)
{
    ze_command_queue_desc_t queue = {
            .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            .mode  = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
    ze_event_pool_desc_t pool = {.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                                 .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                                 .count = 2 * BENCH_BUSY_STEPS};
    ze_tool_gpu_t *gpu        = &bench_busy.gpu;

    BENCH_BUSY_CALL(ze_tool_gpu_open, gpu, ordinal);
    queue.ordinal = gpu->compute_group;
    BENCH_BUSY_CALL(zeCommandQueueCreate, gpu->context, gpu->device, &queue,
                    &bench_busy.queue);
    BENCH_BUSY_CALL(zeEventPoolCreate, gpu->context, &pool, 1, &gpu->device,
                    &bench_busy.pool);
    for (unsigned i = 0; i < BENCH_BUSY_STEPS; ++i) {
        bench_busy_record(&bench_busy.steps[i], i);
    }
}

static void bench_busy_close(void)
{
    BENCH_BUSY_CALL(zeCommandQueueSynchronize, bench_busy.queue, UINT64_MAX);
    for (unsigned i = 0; i < BENCH_BUSY_STEPS; ++i) {
        zeCommandListDestroy(bench_busy.steps[i].list);
        zeEventDestroy(bench_busy.steps[i].has_begun);
        zeEventDestroy(bench_busy.steps[i].may_end);
    }
    zeEventPoolDestroy(bench_busy.pool);
    zeCommandQueueDestroy(bench_busy.queue);
    ze_tool_gpu_close(&bench_busy.gpu);
}

static void *bench_busy_submit(void *unused)
{
    for (unsigned i = 0; i < bench_busy.num_steps; ++i) {
        bench_step_t *step = &bench_busy.steps[i % BENCH_BUSY_STEPS];

        BENCH_BUSY_CALL(zeCommandQueueExecuteCommandLists, bench_busy.queue, 1,
                        &step->list, NULL);
        bench_busy_await(&bench_busy.wants_step);
    }
    return NULL;
}

/* Whatever runs on the ring between two steps is time that the model lost. */
static void *bench_busy_time(void *unused)
{
    double first = 0, had_ring = 0;

    for (unsigned i = 0; i < bench_busy.num_steps; ++i) {
        bench_step_t *step = &bench_busy.steps[i % BENCH_BUSY_STEPS];
        bench_step_t *next = &bench_busy.steps[(i + 1) % BENCH_BUSY_STEPS];
        double begin, end;

        BENCH_BUSY_CALL(zeEventHostSynchronize, step->has_begun, UINT64_MAX);
        begin = ze_tool_now();
        BENCH_BUSY_CALL(zeEventHostReset, next->has_begun);
        BENCH_BUSY_CALL(zeEventHostReset, next->may_end);
        if (!bench_busy.should_stop) {
            ++bench_busy.num_steps;
        }
        sem_post(&bench_busy.wants_step);
        if (i == 0) {
            first = begin;
            sem_post(&bench_busy.is_under_way);
        }

        usleep(BENCH_BUSY_STEP * 1e6);
        end = ze_tool_now();
        BENCH_BUSY_CALL(zeEventHostSignal, step->may_end);
        had_ring += end - begin;
        bench_busy.share = had_ring / (end - first);
    }
    return NULL;
}

void bench_busy_start(unsigned gpu)
{
    bench_busy_open(gpu);
    bench_busy.should_stop = false;
    bench_busy.num_steps   = 1;
    sem_init(&bench_busy.is_under_way, 0, 0);
    sem_init(&bench_busy.wants_step, 0, 0);
    if ((pthread_create(&bench_busy.submitter, NULL, bench_busy_submit, NULL) !=
         0) ||
        (pthread_create(&bench_busy.timer, NULL, bench_busy_time, NULL) != 0)) {
        bench_fail("cannot start a thread");
    }
    bench_busy_await(&bench_busy.is_under_way);
}

void bench_busy_stagger(void)
{
    bench_busy.phase += BENCH_BUSY_STAGGER;
    if (bench_busy.phase >= 1) {
        bench_busy.phase -= 1;
    }
    usleep((useconds_t)(bench_busy.phase * BENCH_BUSY_STEP * 1e6));
}

double bench_busy_stop(void)
{
    bench_busy.should_stop = true;
    pthread_join(bench_busy.timer, NULL);
    pthread_join(bench_busy.submitter, NULL);
    sem_destroy(&bench_busy.is_under_way);
    sem_destroy(&bench_busy.wants_step);
    bench_busy_close();
    return bench_busy.share;
}
