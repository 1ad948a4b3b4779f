/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The host back end's streams. As in Intel's driver, all streams of an engine
 * feed one ring. Nothing runs when it is submitted. Each look at unfinished
 * work gives one ring a turn, the one that got busy last first, so a missing
 * wait fails every time and no thread competes for a core. A background thread
 * steps in only when nobody looks.
 */

#include "host_execute.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#define SIM_TURN_BYTES (4L << 20)
#define SIM_TICK_US    2000
#define SIM_IDLE_TICKS 100

typedef struct sim_entry {
    STAILQ_ENTRY(sim_entry) link;
    sim_stream_t *stream;
    uintptr_t dst, src; /* its buffers, as the command changes while it runs */
    sim_command_t command;
} sim_entry_t;

/* With entries it is in the list of busy rings, or is having its turn. */
typedef struct sim_ring {
    sim_device_t *device;
    sim_engine_t *engine;
    STAILQ_HEAD(, sim_entry) entries;
    TAILQ_ENTRY(sim_ring) link;
    struct sim_ring *next;
} sim_ring_t;

struct sim_stream {
    sim_ring_t *ring;
    size_t num_unfinished;            /* of its entries on the ring */
    STAILQ_HEAD(, sim_entry) pending; /* the submitter's, until the flush */
    size_t num_pending;
};

static struct {
    pthread_mutex_t lock; /* guards all rings, but is free while one runs */
    pthread_cond_t wake;
    sim_ring_t *rings; /* none is ever destroyed */
    TAILQ_HEAD(, sim_ring) busy;
    unsigned num_busy; /* with those that are having their turn */
    unsigned long polls;
    pid_t thread_owner; /* a forked child needs a thread of its own */
    bool is_parked;
} sim_host = {.lock = PTHREAD_MUTEX_INITIALIZER,
              .wake = PTHREAD_COND_INITIALIZER,
              .busy = TAILQ_HEAD_INITIALIZER(sim_host.busy)};

/* Is called with the lock held. Returns whether it got anywhere. */
static bool sim_host_take_turn(void)
{
    sim_ring_t *ring = TAILQ_FIRST(&sim_host.busy);
    long budget      = SIM_TURN_BYTES;
    bool moved       = false;
    sim_entry_t *entry;

    if (ring == NULL) {
        return false;
    }

    TAILQ_REMOVE(&sim_host.busy, ring, link);
    while (((entry = STAILQ_FIRST(&ring->entries)) != NULL) && (budget > 0)) {
        sim_outcome_t outcome;

        pthread_mutex_unlock(&sim_host.lock);
        outcome = sim_host_execute(ring->device, ring->engine, &entry->command,
                                   &budget);
        pthread_mutex_lock(&sim_host.lock);
        if (outcome == SIM_HANGING) {
            break;
        }
        if (outcome == SIM_FAULTED) {
            ring->device->root->lost = true;
        }

        moved |= (outcome != SIM_UNFINISHED) ||
                 (entry->command.opcode != SIM_WAIT);
        if (outcome != SIM_UNFINISHED) {
            STAILQ_REMOVE_HEAD(&ring->entries, link);
            --entry->stream->num_unfinished;
            free(entry);
        }
    }

    if (STAILQ_EMPTY(&ring->entries)) {
        --sim_host.num_busy;
    } else {
        TAILQ_INSERT_TAIL(&sim_host.busy, ring, link);
    }
    return moved;
}

void sim_backend_poll(void)
{
    pthread_mutex_lock(&sim_host.lock);
    ++sim_host.polls;
    sim_host_take_turn();
    pthread_mutex_unlock(&sim_host.lock);
}

static void *sim_host_background(void *unused)
{
    pthread_mutex_lock(&sim_host.lock);
    for (unsigned idle = 0;;) {
        unsigned long polls = sim_host.polls;

        pthread_mutex_unlock(&sim_host.lock);
        usleep(SIM_TICK_US);
        pthread_mutex_lock(&sim_host.lock);

        /* Until each ring in a row has been found waiting */
        for (unsigned stuck = 0;
             (polls == sim_host.polls) && (stuck < sim_host.num_busy);) {
            stuck = sim_host_take_turn() ? 0 : stuck + 1;
        }

        /* Waking it costs a system call, so it parks only after a while. */
        idle = ((polls == sim_host.polls) && (sim_host.num_busy == 0)) ?
                       idle + 1 :
                       0;
        sim_host.is_parked = (idle >= SIM_IDLE_TICKS);
        while (sim_host.is_parked) {
            pthread_cond_wait(&sim_host.wake, &sim_host.lock);
        }
    }
    return NULL;
}

static bool sim_host_start_background(void)
{
    sigset_t all, previous;
    pthread_t thread;
    int error;

    /* Signals are the application's. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    error = pthread_create(&thread, NULL, sim_host_background, NULL);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return (error == 0) && (pthread_detach(thread) == 0);
}

bool sim_backend_init(void)
{
    return true;
}

bool sim_backend_is_lost(void)
{
    return false;
}

/* Is called with the lock held. */
static sim_ring_t *sim_ring_get(sim_device_t *device, sim_engine_t *engine)
{
    sim_ring_t *ring;

    if (engine->ring != NULL) {
        return engine->ring;
    }

    ring = malloc(sizeof(*ring));
    if (ring != NULL) {
        *ring = (sim_ring_t){
                .device = device, .engine = engine, .next = sim_host.rings};
        STAILQ_INIT(&ring->entries);
        sim_host.rings = engine->ring = ring;
    }
    return ring;
}

sim_stream_t *sim_stream_create(sim_device_t *device, sim_engine_t *engine)
{
    sim_ring_t *ring = NULL;
    sim_stream_t *stream;

    pthread_mutex_lock(&sim_host.lock);
    if ((sim_host.thread_owner == getpid()) || sim_host_start_background()) {
        sim_host.thread_owner = getpid();
        ring                  = sim_ring_get(device, engine);
    }
    pthread_mutex_unlock(&sim_host.lock);

    stream = (ring != NULL) ? malloc(sizeof(*stream)) : NULL;
    if (stream != NULL) {
        *stream = (sim_stream_t){.ring = ring};
        STAILQ_INIT(&stream->pending);
    }
    return stream;
}

ze_result_t sim_stream_submit(sim_stream_t *stream,
                              const sim_command_t *command)
{
    sim_entry_t *entry = malloc(sizeof(*entry));

    if (entry == NULL) {
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    *entry = (sim_entry_t){.stream = stream, .command = *command};
    if (sim_command_has_buffers(command)) {
        entry->dst = command->dst;
        entry->src = command->src;
    }
    STAILQ_INSERT_TAIL(&stream->pending, entry, link);
    ++stream->num_pending;
    return ZE_RESULT_SUCCESS;
}

void sim_stream_flush(sim_stream_t *stream)
{
    sim_ring_t *ring = stream->ring;

    if (stream->num_pending == 0) {
        return;
    }

    pthread_mutex_lock(&sim_host.lock);
    if (STAILQ_EMPTY(&ring->entries)) {
        TAILQ_INSERT_HEAD(&sim_host.busy, ring, link);
        ++sim_host.num_busy;
    }
    STAILQ_CONCAT(&ring->entries, &stream->pending);
    stream->num_unfinished += stream->num_pending;
    stream->num_pending = 0;
    if (sim_host.is_parked) {
        sim_host.is_parked = false;
        pthread_cond_signal(&sim_host.wake);
    }
    pthread_mutex_unlock(&sim_host.lock);
}

ze_result_t sim_stream_query(sim_stream_t *stream)
{
    bool is_idle;

    pthread_mutex_lock(&sim_host.lock);
    is_idle = (stream->num_unfinished == 0);
    pthread_mutex_unlock(&sim_host.lock);

    if (!is_idle) {
        sim_backend_poll();
        return ZE_RESULT_NOT_READY;
    }
    return stream->ring->device->root->lost ? ZE_RESULT_ERROR_DEVICE_LOST :
                                              ZE_RESULT_SUCCESS;
}

void sim_stream_destroy(sim_stream_t *stream)
{
    /* A lost device may have left entries, which its turns throw away. */
    while (sim_stream_query(stream) == ZE_RESULT_NOT_READY) {
    }
    free(stream);
}

static bool sim_ring_is_using(const sim_ring_t *ring,
                              const sim_backing_t *backing,
                              bool counts_indirect)
{
    const sim_entry_t *entry;

    STAILQ_FOREACH(entry, &ring->entries, link)
    {
        if ((entry->dst - backing->address < backing->size) ||
            (entry->src - backing->address < backing->size) ||
            (counts_indirect && (entry->command.opcode == SIM_GATHER) &&
             entry->command.launch.is_indirect)) {
            return true;
        }
    }
    return false;
}

bool sim_backend_is_using(const sim_backing_t *backing, bool counts_indirect)
{
    const sim_ring_t *ring;

    pthread_mutex_lock(&sim_host.lock);
    ring = sim_host.rings;
    while ((ring != NULL) &&
           !sim_ring_is_using(ring, backing, counts_indirect)) {
        ring = ring->next;
    }
    pthread_mutex_unlock(&sim_host.lock);
    return ring != NULL;
}

void sim_backend_drain(void)
{
    for (unsigned busy = 1; busy > 0;) {
        pthread_mutex_lock(&sim_host.lock);
        sim_host_take_turn();
        busy = sim_host.num_busy;
        pthread_mutex_unlock(&sim_host.lock);
    }
}
