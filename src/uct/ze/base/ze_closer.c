/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_closer.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

/* In nanoseconds: far longer than a close takes on an idle GPU */
#define UCT_ZE_CLOSER_MOMENT  20000000L
#define UCT_ZE_CLOSER_AT_EXIT 900000000L
#define UCT_ZE_NS_PER_SECOND  1000000000L

typedef struct {
    ucs_list_link_t link;
    const uct_ze_device_t *device;
    uintptr_t address;
    void (*release)(void *); /* if set, called in place of a close */
} uct_ze_closing_t;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t is_done;
    ucs_list_link_t queue;
    int is_working;
} uct_ze_closer = {
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
        UCS_LIST_INITIALIZER(&uct_ze_closer.queue, &uct_ze_closer.queue), 0};

static void uct_ze_closing_run(const uct_ze_closing_t *closing)
{
    if (closing->device != NULL) {
        UCT_ZE_TRY(zeMemCloseIpcHandle, closing->device->driver->context,
                   (void *)closing->address);
    } else if (closing->release != NULL) {
        closing->release((void *)closing->address);
    }
}

static void *uct_ze_closer_work(void *unused)
{
    pthread_mutex_lock(&uct_ze_closer.lock);
    while (!ucs_list_is_empty(&uct_ze_closer.queue)) {
        uct_ze_closing_t *next = ucs_list_extract_head(&uct_ze_closer.queue,
                                                       uct_ze_closing_t, link);

        pthread_mutex_unlock(&uct_ze_closer.lock);
        uct_ze_closing_run(next);
        ucs_free(next);
        pthread_mutex_lock(&uct_ze_closer.lock);
    }
    uct_ze_closer.is_working = 0;
    pthread_cond_broadcast(&uct_ze_closer.is_done);
    pthread_mutex_unlock(&uct_ze_closer.lock);
    return NULL;
}

/* The caller holds the lock. The time is below a second. */
static void uct_ze_closer_wait(long nanoseconds)
{
    struct timespec end;

    if (nanoseconds == 0) {
        return;
    }

    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_sec += (end.tv_nsec + nanoseconds) / UCT_ZE_NS_PER_SECOND;
    end.tv_nsec = (end.tv_nsec + nanoseconds) % UCT_ZE_NS_PER_SECOND;
    while (uct_ze_closer.is_working &&
           (pthread_cond_timedwait(&uct_ze_closer.is_done, &uct_ze_closer.lock,
                                   &end) == 0)) {
    }
}

/* The driver must not be torn down under the thread. */
static void uct_ze_closer_at_exit(void)
{
    if (!uct_ze_is_inherited) {
        pthread_mutex_lock(&uct_ze_closer.lock);
        uct_ze_closer_wait(UCT_ZE_CLOSER_AT_EXIT);
        pthread_mutex_unlock(&uct_ze_closer.lock);
    }
}

/* The caller holds the lock. */
static void uct_ze_closer_start(long wait_ns)
{
    static int is_registered;
    pthread_t thread;

    is_registered = is_registered || (atexit(uct_ze_closer_at_exit) == 0);
    uct_ze_closer.is_working = 1;
    if (ucs_pthread_create(&thread, uct_ze_closer_work, NULL, "ze_closer") ==
        UCS_OK) {
        pthread_detach(thread);
        uct_ze_closer_wait(wait_ns);
    } else {
        pthread_mutex_unlock(&uct_ze_closer.lock);
        uct_ze_closer_work(NULL);
        pthread_mutex_lock(&uct_ze_closer.lock);
    }
}

static void uct_ze_closer_add(uct_ze_closing_t wanted, long wait_ns)
{
    uct_ze_closing_t *closing = NULL;

    if (!uct_ze_is_inherited) {
        closing = ucs_calloc(1, sizeof(*closing), "ze_closing");
    }
    if (closing == NULL) {
        uct_ze_closing_run(&wanted);
        return;
    }

    *closing = wanted;
    pthread_mutex_lock(&uct_ze_closer.lock);
    ucs_list_add_tail(&uct_ze_closer.queue, &closing->link);
    if (!uct_ze_closer.is_working) {
        uct_ze_closer_start(wait_ns);
    }
    pthread_mutex_unlock(&uct_ze_closer.lock);
}

void uct_ze_closer_close(const uct_ze_device_t *device, uintptr_t address)
{
    uct_ze_closer_add((uct_ze_closing_t){.device = device, .address = address},
                      UCT_ZE_CLOSER_MOMENT);
}

void uct_ze_closer_close_soon(const uct_ze_device_t *device, uintptr_t address)
{
    uct_ze_closer_add((uct_ze_closing_t){.device = device, .address = address},
                      0);
}

void uct_ze_closer_run(void (*release)(void *), void *arg)
{
    uct_ze_closer_add(
            (uct_ze_closing_t){.address = (uintptr_t)arg, .release = release},
            UCT_ZE_CLOSER_MOMENT);
}

void uct_ze_closer_drain(void)
{
    pthread_mutex_lock(&uct_ze_closer.lock);
    while (uct_ze_closer.is_working) {
        pthread_cond_wait(&uct_ze_closer.is_done, &uct_ze_closer.lock);
    }
    pthread_mutex_unlock(&uct_ze_closer.lock);
}
