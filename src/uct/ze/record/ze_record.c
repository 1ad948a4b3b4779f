/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_record.h"

#include <ucm/api/ucm.h>

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

/* An owner and then its peer each take up to this long to notice a free. */
#define UCT_ZE_RECORD_INTERVAL "250ms"

/* Each costs a call to the driver, also in a process that is idle. */
#define UCT_ZE_RECORD_CHECKS_PER_WATCH 4096

/* So that a stream of new buffers pins no dead ones until the next watch */
#define UCT_ZE_RECORD_CHECKS_PER_ENTRY 4

#define UCT_ZE_RECORD_EVENT_PRIORITY 1000
#define UCT_ZE_RECORD_EVENTS \
    (UCM_EVENT_MEM_TYPE_ALLOC | UCM_EVENT_MEM_TYPE_FREE)

typedef struct {
    uct_ze_memory_t memory; /* first, as the tree compares these */
    uint8_t marks[UCT_ZE_RECORD_LAST];
    unsigned times_set;
    ucs_list_link_t link;
} uct_ze_record_entry_t;

static struct {
    pthread_mutex_t lock;
    void *tree; /* no two entries overlap */
    ucs_list_link_t
            queue; /* the same entries, in the order of the next check */
    size_t count;
    const uct_ze_record_listener_t *_Atomic listeners[UCT_ZE_RECORD_LAST];
} uct_ze_record = {.lock  = PTHREAD_MUTEX_INITIALIZER,
                   .queue = UCS_LIST_INITIALIZER(&uct_ze_record.queue,
                                                 &uct_ze_record.queue)};

static struct {
    pthread_mutex_t lock; /* never taken by the timer or a hook */
    unsigned users;
    int has_gpus;
    int is_exiting;
    int has_timer;
    int timer;
} uct_ze_record_watcher = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Ranges that overlap are equal. One may end at the top of the addresses. */
static int uct_ze_record_compare(const void *first, const void *second)
{
    const uct_ze_memory_t *left = first, *right = second;

    if (left->base < right->base) {
        return -(right->base - left->base >= left->size);
    }
    return left->base - right->base >= right->size;
}

/* Any entry that overlaps the range. The caller holds the lock. */
static uct_ze_record_entry_t *uct_ze_record_find(const uct_ze_memory_t *range)
{
    uct_ze_record_entry_t **found = (uct_ze_record_entry_t **)tfind(
            range, &uct_ze_record.tree, uct_ze_record_compare);

    return (found != NULL) ? *found : NULL;
}

static uct_ze_record_entry_t *uct_ze_record_add(const uct_ze_memory_t *memory)
{
    uct_ze_record_entry_t *entry = ucs_calloc(1, sizeof(*entry), "ze_record");

    if (entry == NULL) {
        return NULL;
    }

    entry->memory = *memory;
    if (tsearch(entry, &uct_ze_record.tree, uct_ze_record_compare) == NULL) {
        ucs_free(entry);
        return NULL;
    }
    ucs_list_add_tail(&uct_ze_record.queue, &entry->link);
    ++uct_ze_record.count;
    return entry;
}

static void uct_ze_record_remove(uct_ze_record_entry_t *entry)
{
    tdelete(entry, &uct_ze_record.tree, uct_ze_record_compare);
    ucs_list_del(&entry->link);
    --uct_ze_record.count;
    ucs_free(entry);
}

/*
 * Releases the lock while the listeners run. The entry stays until they have,
 * or another thread could miss it and be served from what they have yet to
 * drop.
 *
 * Returns 0 if the allocation was handed out again meanwhile. It then stays for
 * the next event or check, as a listener may have missed that.
 */
static int uct_ze_record_end(uct_ze_record_entry_t ended)
{
    uct_ze_record_entry_t *entry;

    pthread_mutex_unlock(&uct_ze_record.lock);
    for (unsigned user = 0; user < UCT_ZE_RECORD_LAST; ++user) {
        if (ended.marks[user] != 0) {
            uct_ze_record.listeners[user]->on_free(&ended.memory);
        }
    }
    pthread_mutex_lock(&uct_ze_record.lock);

    entry = uct_ze_record_find(&ended.memory);
    if ((entry != NULL) &&
        uct_ze_memory_equals(&entry->memory, &ended.memory)) {
        if (entry->times_set != ended.times_set) {
            return 0;
        }
        uct_ze_record_remove(entry);
    }
    return 1;
}

static int uct_ze_record_check_next(void);

ucs_status_t uct_ze_record_mark(uct_ze_record_user_t user,
                                const uct_ze_memory_t *memory, uint8_t set,
                                uint8_t clear, uint8_t *old_p)
{
    uct_ze_record_entry_t *entry;
    size_t checks = 0;

    ucs_assert(uct_ze_record.listeners[user] != NULL);
    *old_p = 0;

    /* A child has the lock for good if another thread held it at the fork. */
    if (uct_ze_is_inherited) {
        return UCS_ERR_UNSUPPORTED;
    }

    pthread_mutex_lock(&uct_ze_record.lock);
    while (((entry = uct_ze_record_find(memory)) != NULL) &&
           !uct_ze_memory_equals(&entry->memory, memory)) {
        uct_ze_record_end(*entry);
    }

    if ((entry == NULL) && (set != 0)) {
        checks = ucs_min(uct_ze_record.count, UCT_ZE_RECORD_CHECKS_PER_ENTRY);
        entry  = uct_ze_record_add(memory);
    }
    if (entry != NULL) {
        *old_p             = entry->marks[user];
        entry->marks[user] = (*old_p & ~clear) | set;
        entry->times_set += set != 0;
    }
    pthread_mutex_unlock(&uct_ze_record.lock);
    while ((checks > 0) && uct_ze_record_check_next()) {
        --checks;
    }
    return ((entry == NULL) && (set != 0)) ? UCS_ERR_NO_MEMORY : UCS_OK;
}

static void uct_ze_record_on_event(ucm_event_type_t type, ucm_event_t *event,
                                   void *arg)
{
    const uct_ze_memory_t range = {.base = (uintptr_t)event->mem_type.address,
                                   .size = event->mem_type.size};
    uct_ze_record_entry_t *entry;

    if (uct_ze_is_inherited || (range.size == 0) ||
        !(UCS_BIT(event->mem_type.mem_type) & UCT_ZE_MEMORY_TYPES)) {
        return;
    }

    if (type == UCM_EVENT_MEM_TYPE_ALLOC) {
        uct_ze_abi_note_allocation(range.base, range.size);
        return;
    }

    uct_ze_abi_note_free(range.base, range.size);
    pthread_mutex_lock(&uct_ze_record.lock);
    do {
        entry = uct_ze_record_find(&range);
    } while ((entry != NULL) && uct_ze_record_end(*entry));
    pthread_mutex_unlock(&uct_ze_record.lock);
}

/* Returns 0 if the record is empty. */
static int uct_ze_record_check_next(void)
{
    uct_ze_record_entry_t *entry, checked;

    pthread_mutex_lock(&uct_ze_record.lock);
    if (ucs_list_is_empty(&uct_ze_record.queue)) {
        pthread_mutex_unlock(&uct_ze_record.lock);
        return 0;
    }
    entry = ucs_list_extract_head(&uct_ze_record.queue, uct_ze_record_entry_t,
                                  link);
    ucs_list_add_tail(&uct_ze_record.queue, &entry->link);
    checked = *entry;
    pthread_mutex_unlock(&uct_ze_record.lock);

    if (!uct_ze_memory_has_id(checked.memory.driver, checked.memory.base,
                              checked.memory.id)) {
        pthread_mutex_lock(&uct_ze_record.lock);
        entry = uct_ze_record_find(&checked.memory);
        if ((entry != NULL) &&
            uct_ze_memory_equals(&entry->memory, &checked.memory)) {
            uct_ze_record_end(*entry);
        }
        pthread_mutex_unlock(&uct_ze_record.lock);
    }
    return 1;
}

static void uct_ze_record_watch(int timer, ucs_event_set_types_t events,
                                void *arg)
{
    size_t left;

    pthread_mutex_lock(&uct_ze_record.lock);
    left = ucs_min(uct_ze_record.count, UCT_ZE_RECORD_CHECKS_PER_WATCH);
    pthread_mutex_unlock(&uct_ze_record.lock);
    while ((left > 0) && uct_ze_record_check_next()) {
        --left;
    }

    for (unsigned user = 0; user < UCT_ZE_RECORD_LAST; ++user) {
        const uct_ze_record_listener_t *listener =
                uct_ze_record.listeners[user];

        if ((listener != NULL) && (listener->on_watch != NULL)) {
            listener->on_watch();
        }
    }
}

void uct_ze_record_listen(uct_ze_record_user_t user,
                          const uct_ze_record_listener_t *listener)
{
    uct_ze_record.listeners[user] = listener;
}

static void uct_ze_record_stop_timer(void)
{
    if (uct_ze_record_watcher.has_timer) {
        ucs_async_remove_handler(uct_ze_record_watcher.timer, 1);
        uct_ze_record_watcher.has_timer = 0;
    }
}

static void uct_ze_record_at_exit(void)
{
    pthread_mutex_lock(&uct_ze_record_watcher.lock);
    uct_ze_record_watcher.is_exiting = 1;
    uct_ze_record_stop_timer();
    pthread_mutex_unlock(&uct_ze_record_watcher.lock);
}

/* The record is empty without GPUs, and a child with them keeps away. */
static void uct_ze_record_in_child(void)
{
    pthread_mutex_init(&uct_ze_record.lock, NULL);
    pthread_mutex_init(&uct_ze_record_watcher.lock, NULL);
    uct_ze_record_watcher.has_timer = 0;
}

static void uct_ze_record_register(void)
{
    atexit(uct_ze_record_at_exit);
    pthread_atfork(NULL, NULL, uct_ze_record_in_child);
}

/* It also keeps UCX's thread, whose start aborts without descriptors. */
static void uct_ze_record_start_timer(void)
{
    ucs_time_t interval;

    if (uct_ze_record_watcher.has_timer || uct_ze_record_watcher.is_exiting) {
        return;
    }

    ucs_config_sscanf_time_units(UCT_ZE_RECORD_INTERVAL, &interval, NULL);
    if (ucs_async_add_timer(UCS_ASYNC_MODE_THREAD_SPINLOCK, interval,
                            uct_ze_record_watch, NULL, NULL,
                            &uct_ze_record_watcher.timer) == UCS_OK) {
        uct_ze_record_watcher.has_timer = 1;
    } else {
        UCT_ZE_WARN_ONCE("ze: cannot start a timer, so freed GPU memory may "
                         "stay allocated until UCX closes");
    }
}

static void uct_ze_record_start(void)
{
    static int is_registered;

    /* Once more after the driver's start, to come before its destructors */
    is_registered = is_registered || (atexit(uct_ze_record_at_exit) == 0);
    if (ucm_set_event_handler(UCT_ZE_RECORD_EVENTS,
                              UCT_ZE_RECORD_EVENT_PRIORITY,
                              uct_ze_record_on_event, NULL) != UCS_OK) {
        ucs_debug("ze: no memory events; freed buffers are released later");
    }
    uct_ze_record_watcher.has_gpus = 1;
    uct_ze_record_start_timer();
}

static void uct_ze_record_stop(void)
{
    uct_ze_record_watcher.has_gpus = 0;
    ucm_unset_event_handler(UCT_ZE_RECORD_EVENTS, uct_ze_record_on_event, NULL);

    pthread_mutex_lock(&uct_ze_record.lock);
    while (!ucs_list_is_empty(&uct_ze_record.queue)) {
        uct_ze_record_remove(ucs_list_head(&uct_ze_record.queue,
                                           uct_ze_record_entry_t, link));
    }
    pthread_mutex_unlock(&uct_ze_record.lock);
}

static void uct_ze_record_count_users(int more, int needs_timer)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (uct_ze_is_inherited) {
        return;
    }

    pthread_once(&once, uct_ze_record_register);
    pthread_mutex_lock(&uct_ze_record_watcher.lock);
    uct_ze_record_watcher.users += more;
    if (uct_ze_record_watcher.users == 0) {
        uct_ze_record_stop_timer();
        if (uct_ze_record_watcher.has_gpus) {
            uct_ze_record_stop();
        }
    } else if (!uct_ze_record_watcher.has_gpus && (uct_ze_num_devices() > 0)) {
        uct_ze_record_start();
    } else if (needs_timer) {
        uct_ze_record_start_timer();
    }
    pthread_mutex_unlock(&uct_ze_record_watcher.lock);
}

void uct_ze_record_open(void)
{
    uct_ze_record_count_users(1, 0);
}

void uct_ze_record_close(void)
{
    uct_ze_record_count_users(-1, 0);
}

void uct_ze_record_update(void)
{
    uct_ze_record_count_users(0, 0);
}

void uct_ze_record_need_watch(void)
{
    if (uct_ze_num_devices() == 0) {
        uct_ze_record_count_users(0, 1);
    }
}
