/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "queue.h"
#include "clock.h"
#include "stream.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/queue.h>

typedef struct xe_job {
    STAILQ_ENTRY(xe_job) link;
    xe_batch_t batch;
} xe_job_t;

struct xe_queue {
    xe_vm_t *vm;
    xe_stream_t stream;
    pthread_t thread;
    bool has_thread; /* most of the driver's queues never get work */
    atomic_bool stopping;
    atomic_bool banned;
    pthread_mutex_t lock; /* of jobs */
    pthread_cond_t changed;
    STAILQ_HEAD(, xe_job) jobs;
};

/* Waits for the next batch. Returns false when the thread is to end. */
static bool xe_queue_take(xe_queue_t *queue, xe_batch_t *batch)
{
    xe_job_t *job = NULL;

    pthread_mutex_lock(&queue->lock);
    while (STAILQ_EMPTY(&queue->jobs) && !queue->stopping) {
        pthread_cond_wait(&queue->changed, &queue->lock);
    }
    if (!queue->stopping) {
        job = STAILQ_FIRST(&queue->jobs);
        STAILQ_REMOVE_HEAD(&queue->jobs, link);
    }
    pthread_mutex_unlock(&queue->lock);

    if (job == NULL) {
        return false;
    }

    *batch = job->batch;
    free(job);
    return true;
}

/* Runs one command, however long it is blocked. */
static xe_step_t xe_queue_step(xe_queue_t *queue)
{
    xe_step_t step = xe_stream_step(&queue->stream);
    uint64_t start_ns;

    if (step != XE_STEP_BLOCKED) {
        return step;
    }

    start_ns = xe_clock_ns(CLOCK_MONOTONIC);
    while ((step == XE_STEP_BLOCKED) && !queue->stopping) {
        xe_clock_pause(start_ns);
        step = xe_stream_step(&queue->stream);
    }
    return step;
}

/* Returns whether the batch ran to its end. */
static bool xe_queue_run(xe_queue_t *queue, const xe_batch_t *batch)
{
    xe_step_t step = XE_STEP_DONE;

    queue->stream.vm   = batch->vm;
    queue->stream.next = batch->address;
    while ((step == XE_STEP_DONE) && !queue->stopping) {
        step = xe_queue_step(queue);
    }

    return (step == XE_STEP_END) &&
           ((batch->fence_address == 0) ||
            xe_vm_store(queue->stream.vm, batch->fence_address,
                        batch->fence_value, sizeof(batch->fence_value)));
}

static void *xe_queue_thread(void *arg)
{
    xe_queue_t *queue = arg;
    xe_batch_t batch;

    pthread_setname_np(pthread_self(), "xe-engine");
    xe_clock_wake_promptly();
    while (xe_queue_take(queue, &batch)) {
        queue->banned = queue->banned || !xe_queue_run(queue, &batch);
        xe_vm_release(batch.vm);
    }
    return NULL;
}

/*
 * The program does not know of this thread, which must take none of its
 * signals. A bad access is the exception, so that a crash shows its stack.
 */
static bool xe_queue_start(xe_queue_t *queue)
{
    sigset_t blocked, saved;

    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    queue->has_thread =
            pthread_create(&queue->thread, NULL, xe_queue_thread, queue) == 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return queue->has_thread;
}

xe_queue_t *xe_queue_create(xe_vm_t *vm)
{
    xe_queue_t *queue = calloc(1, sizeof(*queue));

    if (queue == NULL) {
        return NULL;
    }

    xe_vm_hold(vm);
    queue->vm = vm;
    xe_stream_init(&queue->stream);
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->changed, NULL);
    STAILQ_INIT(&queue->jobs);
    return queue;
}

void xe_queue_destroy(xe_queue_t *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->stopping = true;
    pthread_cond_signal(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    if (queue->has_thread) {
        pthread_join(queue->thread, NULL);
    }

    for (xe_job_t *job = STAILQ_FIRST(&queue->jobs), *next; job != NULL;
         job           = next) {
        next = STAILQ_NEXT(job, link);
        xe_vm_release(job->batch.vm);
        free(job);
    }
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
    xe_vm_release(queue->vm);
    free(queue);
}

int xe_queue_submit(xe_queue_t *queue, const xe_batch_t *batch)
{
    xe_job_t *job;

    if (queue->banned) {
        return -ECANCELED;
    }
    if (!queue->has_thread && !xe_queue_start(queue)) {
        return -ENOMEM;
    }

    job = malloc(sizeof(*job));
    if (job == NULL) {
        return -ENOMEM;
    }

    job->batch    = *batch;
    job->batch.vm = (batch->vm != NULL) ? batch->vm : queue->vm;
    xe_vm_hold(job->batch.vm);

    pthread_mutex_lock(&queue->lock);
    STAILQ_INSERT_TAIL(&queue->jobs, job, link);
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->changed);
    return 0;
}

bool xe_queue_is_banned(const xe_queue_t *queue)
{
    return queue->banned;
}
