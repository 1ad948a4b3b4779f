/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * osc/ucx gives each thread a worker for each window, and tears it down as the
 * thread ends. That races with the other threads' calls, and waits for peers
 * while it keeps this rank from serving them. So we leave the workers until
 * their window is freed, and hand those of an ended thread to the next new one.
 *
 * osc/ucx finds them by thread-local keys. A seat stands for a thread in what
 * we remember of each key, and outlives it.
 */

#include "parts.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct mca_ze_value {
    struct mca_ze_value *next;
    const struct mca_ze_seat *seat;
    void *value;
} mca_ze_value_t;

typedef struct mca_ze_key {
    struct mca_ze_key *next;
    const opal_tsd_tracked_key_t *tracked;
    mca_ze_value_t *values;
} mca_ze_key_t;

/* There are as many as threads have ever used windows at one time. */
typedef struct mca_ze_seat {
    struct mca_ze_seat *next_free;
} mca_ze_seat_t;

static struct {
    pthread_mutex_t lock;
    pthread_key_t own_seat;
    mca_ze_key_t *keys;
    mca_ze_seat_t *free_seats;
} mca_ze_threads = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void mca_ze_key_forget(opal_object_t *tracked)
{
    mca_ze_key_t **link = &mca_ze_threads.keys, *key;

    pthread_mutex_lock(&mca_ze_threads.lock);
    while (&(*link)->tracked->super != tracked) {
        link = &(*link)->next;
    }
    key   = *link;
    *link = key->next;
    pthread_mutex_unlock(&mca_ze_threads.lock);

    for (mca_ze_value_t *next; key->values != NULL; key->values = next) {
        next = key->values->next;
        free(key->values);
    }
    free(key);
}

/* By this subclass we learn of a key's end, at which Open MPI frees all. */
static opal_class_t mca_ze_key_class = {.cls_name     = "mca_ze_key_t",
                                        .cls_destruct = mca_ze_key_forget,
                                        .cls_sizeof =
                                                sizeof(opal_tsd_tracked_key_t)};

/*
 * The key is new and has no values, so one without a destructor can take over.
 */
static void mca_ze_key_adopt(opal_tsd_tracked_key_t *tracked,
                             void (*destructor)(void *))
{
    mca_ze_key_t *key = calloc(1, sizeof(*key));
    pthread_key_t lasting;

    mca_ze_ompi.opal_tsd_tracked_key_set_destructor(tracked, destructor);

    /* Open MPI may have ended and forgotten all classes since the last key. */
    mca_ze_ompi.opal_class_initialize(&mca_ze_key_class);
    if ((key == NULL) || (pthread_key_create(&lasting, NULL) != 0)) {
        free(key);
        return;
    }

    pthread_key_delete(tracked->key);
    tracked->key             = lasting;
    tracked->super.obj_class = &mca_ze_key_class;
    key->tracked             = tracked;

    pthread_mutex_lock(&mca_ze_threads.lock);
    key->next           = mca_ze_threads.keys;
    mca_ze_threads.keys = key;
    pthread_mutex_unlock(&mca_ze_threads.lock);
}

static void *mca_ze_key_recall(const mca_ze_key_t *key,
                               const mca_ze_seat_t *seat)
{
    for (mca_ze_value_t *at = key->values; at != NULL; at = at->next) {
        if (at->seat == seat) {
            return at->value;
        }
    }
    return NULL;
}

static void mca_ze_seat_leave(void *arg)
{
    mca_ze_seat_t *seat = arg;

    pthread_mutex_lock(&mca_ze_threads.lock);
    seat->next_free           = mca_ze_threads.free_seats;
    mca_ze_threads.free_seats = seat;
    pthread_mutex_unlock(&mca_ze_threads.lock);
}

/* Needs the lock. Returns NULL for lack of memory. */
static mca_ze_seat_t *mca_ze_seat_take(void)
{
    mca_ze_seat_t *seat = mca_ze_threads.free_seats;

    if (seat == NULL) {
        return malloc(sizeof(*seat));
    }

    mca_ze_threads.free_seats = seat->next_free;
    for (mca_ze_key_t *key = mca_ze_threads.keys; key; key = key->next) {
        pthread_setspecific(key->tracked->key, mca_ze_key_recall(key, seat));
    }
    return seat;
}

/* Needs the lock. A thread's value of a key never changes once it is set. */
static int mca_ze_seat_remember(const mca_ze_seat_t *seat)
{
    for (mca_ze_key_t *key = mca_ze_threads.keys; key; key = key->next) {
        void *value = pthread_getspecific(key->tracked->key);
        mca_ze_value_t *note;

        if ((value == NULL) || (mca_ze_key_recall(key, seat) != NULL)) {
            continue;
        }

        note = malloc(sizeof(*note));
        if (note == NULL) {
            return OPAL_ERR_OUT_OF_RESOURCE;
        }
        *note       = (mca_ze_value_t){key->values, seat, value};
        key->values = note;
    }
    return OPAL_SUCCESS;
}

/* osc/ucx comes here before it creates anything for a thread. */
static int mca_ze_threads_connect(void *registration, int target, void *ep_p)
{
    mca_ze_seat_t *seat = pthread_getspecific(mca_ze_threads.own_seat);
    int status, remembered;

    if (seat == NULL) {
        pthread_mutex_lock(&mca_ze_threads.lock);
        seat = mca_ze_seat_take();
        pthread_mutex_unlock(&mca_ze_threads.lock);
        if (seat == NULL) {
            return OPAL_ERR_OUT_OF_RESOURCE;
        }
        pthread_setspecific(mca_ze_threads.own_seat, seat);
    }

    status = mca_ze_ompi.opal_common_ucx_tlocal_fetch_spath(registration,
                                                            target, ep_p);

    pthread_mutex_lock(&mca_ze_threads.lock);
    remembered = mca_ze_seat_remember(seat);
    pthread_mutex_unlock(&mca_ze_threads.lock);
    return (status != OPAL_SUCCESS) ? status : remembered;
}

void mca_ze_threads_redirect(void)
{
    if ((mca_ze_key_class.cls_parent == NULL) &&
        (pthread_key_create(&mca_ze_threads.own_seat, mca_ze_seat_leave) !=
         0)) {
        mca_ze_objection_note("leaves us no", "pthread key");
        return;
    }

    mca_ze_key_class.cls_parent = mca_ze_ompi.opal_tsd_tracked_key_t_class;
    MCA_ZE_REDIRECT(opal_common_ucx_tlocal_fetch_spath, mca_ze_threads_connect);
    MCA_ZE_REDIRECT(opal_tsd_tracked_key_set_destructor, mca_ze_key_adopt);
}
