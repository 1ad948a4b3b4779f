/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_pin.h"
#include "ze_pages.h"

#include <uct/ze/base/ze_pinned.h>
#include <uct/ze/tl/ze_drain.h>

#include <ucm/api/ucm.h>

#include <fcntl.h>
#include <math.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Intel's ZEX_HOST_MEM_ALLOC_FLAG_USE_HOST_PTR */
#define UCT_ZE_USE_HOST_POINTER UCS_BIT(30)

#define UCT_ZE_LAST_TO_KEEP_PINNED UCT_ZE_BUILD(39395)

#define UCT_ZE_PIN_EVENT_PRIORITY 1000
#define UCT_ZE_PIN_POLL_US        20

/*
 * In seconds. The thread that unmaps may hold a gate, or a lock of malloc's,
 * that the release needs. It then goes on, and the release follows at once.
 */
#define UCT_ZE_PIN_UNMAP_WAIT 0.2

/* The same while the driver's free waits for a GPU, which may wait for us */
#define UCT_ZE_PIN_FREE_WAIT 10.0

/*
 * A thread releases all pins, as a hook cannot, and lives while there are any.
 */
static struct {
    pthread_mutex_t lock;
    int has_hook; /* for good */
    int is_running;
    sem_t wake;
    atomic_uint polls;  /* of copies that it waits for */
    atomic_int freeing; /* its thread id while it is in the driver's free */
} uct_ze_releaser = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Whether it is in the driver's free, and not behind a lock. Avoids malloc. */
static int uct_ze_releaser_waits_for_gpu(void)
{
    char path[sizeof("/proc/self/task/2147483647/syscall") + 1];
    char call[sizeof("running")] = "";
    ssize_t length;
    int fd;

    snprintf(path, sizeof(path), "/proc/self/task/%d/syscall",
             uct_ze_releaser.freeing);
    fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return 0;
    }

    length = read(fd, call, sizeof(call) - 1);
    close(fd);
    return (length > 0) && (strtol(call, NULL, 10) != SYS_futex);
}

/* The patience counts from the releaser's last sign of life. */
static void uct_ze_pin_end(uintptr_t base, size_t size, double patience)
{
    unsigned polls = uct_ze_releaser.polls;
    double polled  = uct_ze_seconds();
    double alive   = polled;

    while (uct_ze_pinned_end(base, size)) {
        double now = uct_ze_seconds();

        sem_post(&uct_ze_releaser.wake);
        if (polls != uct_ze_releaser.polls) {
            polls  = uct_ze_releaser.polls;
            polled = now;
            alive  = now;
        } else if ((now - alive > patience / 2) &&
                   (now - polled < UCT_ZE_PIN_FREE_WAIT) &&
                   uct_ze_releaser_waits_for_gpu()) {
            alive = now;
        } else if (now - alive > patience) {
            return;
        }
        usleep(UCT_ZE_PIN_POLL_US);
    }
}

void uct_ze_unpin(uintptr_t base, size_t size)
{
    uct_ze_pin_end(base, size, INFINITY);
}

static void uct_ze_pin_on_unmap(ucm_event_type_t type, ucm_event_t *event,
                                void *arg)
{
    if ((uct_ze_pinned_count > 0) && !uct_ze_is_inherited &&
        (event->vm_unmapped.size > 0)) {
        uct_ze_pin_end((uintptr_t)event->vm_unmapped.address,
                       event->vm_unmapped.size, UCT_ZE_PIN_UNMAP_WAIT);
    }
}

static int uct_ze_pin_take_if_made(const uct_ze_pinned_t *range, void *taken)
{
    *(uct_ze_pinned_t *)taken = *range;
    return range->driver != NULL;
}

static void *uct_ze_releaser_work(void *unused)
{
    uct_ze_pinned_t pin;
    int is_running = 1;

    while (is_running) {
        sem_wait(&uct_ze_releaser.wake);
        while (uct_ze_pinned_find_ending(uct_ze_pin_take_if_made, &pin)) {
            uct_ze_drain_started(pin.base, pin.size, &uct_ze_releaser.polls);
            uct_ze_releaser.freeing = (int)syscall(SYS_gettid);
            UCT_ZE_TRY(zeMemFree, pin.driver->context, (void *)pin.base);
            uct_ze_releaser.freeing = 0;
            uct_ze_status_add(UCT_ZE_STATUS_PINNED_BYTES, -pin.size);
            uct_ze_pinned_remove(pin.base);
        }

        pthread_mutex_lock(&uct_ze_releaser.lock);
        is_running                 = uct_ze_pinned_count > 0;
        uct_ze_releaser.is_running = is_running;
        pthread_mutex_unlock(&uct_ze_releaser.lock);
    }
    return NULL;
}

/* A release that an unmap left running must end before the driver does. */
static void uct_ze_releaser_at_exit(void)
{
    double end = uct_ze_seconds() + UCT_ZE_PIN_UNMAP_WAIT;

    while ((uct_ze_pinned_num_ending > 0) && !uct_ze_is_inherited &&
           (uct_ze_seconds() < end)) {
        usleep(UCT_ZE_PIN_POLL_US);
    }
}

static void uct_ze_releaser_init(void)
{
    atexit(uct_ze_releaser_at_exit);
    sem_init(&uct_ze_releaser.wake, 0, 0);
    uct_ze_releaser.has_hook =
            ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED,
                                  UCT_ZE_PIN_EVENT_PRIORITY,
                                  uct_ze_pin_on_unmap, NULL) == UCS_OK;
}

/* For a range that has been added. Returns whether the thread runs. */
static int uct_ze_releaser_start(void)
{
    pthread_t thread;
    int is_running;

    pthread_mutex_lock(&uct_ze_releaser.lock);
    if (!uct_ze_releaser.is_running &&
        (ucs_pthread_create(&thread, uct_ze_releaser_work, NULL, "ze_unpin") ==
         UCS_OK)) {
        pthread_detach(thread);
        uct_ze_releaser.is_running = 1;
    }
    is_running = uct_ze_releaser.is_running;
    pthread_mutex_unlock(&uct_ze_releaser.lock);
    return is_running;
}

int uct_ze_pin_is_kept(const uct_ze_device_t *device, size_t size)
{
    return uct_ze_device_is_only_card(device) &&
           (size <= UCT_ZE_PIN_MAX_KEPT) &&
           (device->driver->version <= UCT_ZE_LAST_TO_KEEP_PINNED);
}

int uct_ze_pin_ask_driver(const uct_ze_driver_t *driver, uintptr_t base,
                          size_t size)
{
    ze_host_mem_alloc_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
            .flags = UCT_ZE_USE_HOST_POINTER};
    void *address = (void *)base;

    if (UCT_ZE_TRY(zeMemAllocHost, driver->context, &desc, size, 0, &address) !=
        UCS_OK) {
        return 0;
    }

    /* A driver that ignores the flag gives other memory. */
    if (address != (void *)base) {
        UCT_ZE_TRY(zeMemFree, driver->context, address);
        return 0;
    }
    return 1;
}

int uct_ze_pin(const uct_ze_device_t *device, uintptr_t base, size_t size,
               size_t max_size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int is_pinned;

    if ((size > max_size) || uct_ze_pin_is_kept(device, size)) {
        return 0;
    }

    pthread_once(&once, uct_ze_releaser_init);
    if (!uct_ze_releaser.has_hook || !uct_ze_pinned_add(base, size, max_size)) {
        return 0;
    }

    /*
     * This removes no event, but waits for each munmap() that has passed the
     * hook. So the pages that we then find stay until the hook hears otherwise.
     */
    ucm_unset_event_handler(0, uct_ze_pin_on_unmap, NULL);
    is_pinned = uct_ze_pages_suit_a_pin(base, size) &&
                uct_ze_releaser_start() &&
                uct_ze_pin_ask_driver(device->driver, base, size);
    if (is_pinned) {
        uct_ze_status_add(UCT_ZE_STATUS_PINNED_BYTES, size);
        uct_ze_pinned_set_driver(base, device->driver);
    } else {
        uct_ze_pinned_remove(base);
    }

    /* It may be ending already, or have been the last. */
    sem_post(&uct_ze_releaser.wake);
    return is_pinned;
}
