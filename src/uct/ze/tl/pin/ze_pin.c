/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_pin.h"
#include "ze_pages.h"

#include <uct/ze/base/ze_pinned.h>
#include <uct/ze/tl/ze_drain.h>

#include <ucm/api/ucm.h>

#include <math.h>
#include <semaphore.h>
#include <unistd.h>

/* Intel's ZEX_HOST_MEM_ALLOC_FLAG_USE_HOST_PTR */
#define UCT_ZE_USE_HOST_POINTER UCS_BIT(30)

#define UCT_ZE_LAST_TO_KEEP_PINNED UCT_ZE_BUILD(39395)

#define UCT_ZE_PIN_EVENT_PRIORITY 1000
#define UCT_ZE_PIN_POLL_US        20

/*
 * In seconds. The thread that unmaps may hold a lock of malloc's that the
 * release needs. It then goes on, and the release follows at once.
 */
#define UCT_ZE_PIN_UNMAP_WAIT 0.2

typedef struct {
    uct_ze_pinned_t range;
    const uct_ze_driver_t *driver;
    atomic_int is_settled; /* the thread that makes it is done with it */
    int has_handler;
    int is_pinned;
} uct_ze_pin_t;

/* A thread releases all pins, as a hook cannot. It lives while there are any.
 */
static struct {
    pthread_mutex_t lock;
    unsigned num_pins;
    sem_t wake;
} uct_ze_releaser = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void uct_ze_pin_end(uintptr_t base, size_t size, double patience)
{
    double deadline = uct_ze_seconds() + patience;

    while (uct_ze_pinned_end(base, size)) {
        sem_post(&uct_ze_releaser.wake);
        if (uct_ze_seconds() > deadline) {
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
    const uct_ze_pinned_t *range = arg;
    uintptr_t address            = (uintptr_t)event->vm_unmapped.address;
    size_t size                  = event->vm_unmapped.size;

    if (!uct_ze_is_inherited && (size > 0) &&
        uct_ze_ranges_overlap(range->base, range->size, address, size)) {
        uct_ze_pin_end(range->base, range->size, UCT_ZE_PIN_UNMAP_WAIT);
    }
}

static void uct_ze_pin_release(uct_ze_pin_t *pin)
{
    while (!pin->is_settled) {
        usleep(UCT_ZE_PIN_POLL_US);
    }

    if (pin->is_pinned) {
        uct_ze_drain_started(pin->range.base, pin->range.size);
        UCT_ZE_TRY(zeMemFree, pin->driver->context, (void *)pin->range.base);
        uct_ze_status_add(UCT_ZE_STATUS_PINNED_BYTES, -pin->range.size);
    }
    uct_ze_pinned_remove(&pin->range);
}

/* Returns whether it was the last. */
static int uct_ze_pin_destroy(uct_ze_pin_t *pin)
{
    int is_last;

    /* This waits for the hooks that are running. */
    if (pin->has_handler) {
        ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, uct_ze_pin_on_unmap,
                                &pin->range);
    }
    ucs_free(pin);

    pthread_mutex_lock(&uct_ze_releaser.lock);
    is_last = --uct_ze_releaser.num_pins == 0;
    pthread_mutex_unlock(&uct_ze_releaser.lock);
    return is_last;
}

/* One munmap() may end several pins, and its hook waits for each in turn. */
static void *uct_ze_releaser_work(void *unused)
{
    uct_ze_pin_t *pin, *next;
    uct_ze_pinned_t *range;
    int is_done = 0;

    pthread_setname_np(pthread_self(), "ze_unpin");
    while (!is_done) {
        UCS_LIST_HEAD(released);

        sem_wait(&uct_ze_releaser.wake);
        while ((range = uct_ze_pinned_next_ending()) != NULL) {
            uct_ze_pin_release(ucs_container_of(range, uct_ze_pin_t, range));
            ucs_list_add_tail(&released, &range->link);
        }
        ucs_list_for_each_safe (pin, next, &released, range.link) {
            is_done = uct_ze_pin_destroy(pin);
        }
    }
    return NULL;
}

static void uct_ze_releaser_init(void)
{
    sem_init(&uct_ze_releaser.wake, 0, 0);
}

static int uct_ze_releaser_start(void)
{
    pthread_t thread;

    return (pthread_create(&thread, NULL, uct_ze_releaser_work, NULL) == 0) &&
           (pthread_detach(thread) == 0);
}

/* Lists the pin, which from then on is the releaser's to free. */
static int uct_ze_releaser_adopt(uct_ze_pin_t *pin, size_t max_size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int is_adopted;

    pthread_once(&once, uct_ze_releaser_init);
    pthread_mutex_lock(&uct_ze_releaser.lock);
    is_adopted = uct_ze_pinned_add(&pin->range, max_size);
    if (is_adopted && (uct_ze_releaser.num_pins == 0) &&
        !uct_ze_releaser_start()) {
        uct_ze_pinned_remove(&pin->range);
        is_adopted = 0;
    }
    uct_ze_releaser.num_pins += is_adopted;
    pthread_mutex_unlock(&uct_ze_releaser.lock);
    return is_adopted;
}

int uct_ze_pin_is_kept(const uct_ze_device_t *device, size_t size)
{
    const uct_ze_device_t *other;

    for (unsigned i = 0; (other = uct_ze_device_at(i)) != NULL; ++i) {
        if ((other->driver == device->driver) &&
            (other->card != device->card)) {
            return 0;
        }
    }
    return (size <= UCT_ZE_PIN_MAX_KEPT) &&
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
    uct_ze_pin_t *pin;
    int is_pinned;

    if (uct_ze_pin_is_kept(device, size)) {
        return 0;
    }

    pin = ucs_calloc(1, sizeof(*pin), "ze_pin");
    if (pin == NULL) {
        return 0;
    }

    pin->range  = (uct_ze_pinned_t){.base = base, .size = size};
    pin->driver = device->driver;
    if (!uct_ze_releaser_adopt(pin, max_size)) {
        ucs_free(pin);
        return 0;
    }

    /*
     * Adding a handler waits for each munmap() that has passed its hook. So the
     * pages that we then find stay until the handler has heard otherwise.
     */
    pin->has_handler = ucm_set_event_handler(
                               UCM_EVENT_VM_UNMAPPED, UCT_ZE_PIN_EVENT_PRIORITY,
                               uct_ze_pin_on_unmap, &pin->range) == UCS_OK;
    is_pinned = pin->has_handler && uct_ze_pages_suit_a_pin(base, size) &&
                uct_ze_pin_ask_driver(pin->driver, base, size);
    uct_ze_status_add(UCT_ZE_STATUS_PINNED_BYTES, is_pinned ? size : 0);

    pin->is_pinned  = is_pinned;
    pin->is_settled = 1;
    if (!is_pinned) {
        uct_ze_unpin(base, size);
    }
    return is_pinned;
}
