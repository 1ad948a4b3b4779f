/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "cache.h"

#include <ucs/datastruct/khash.h>

#include <pthread.h>

/* More than there are classes of datatypes and of coll's modules */
#define MCA_ZE_CACHE_CLASSES 8

typedef struct {
    void *value;
    void (*release)(void *value);
} mca_ze_cached_t;

KHASH_MAP_INIT_INT64(mca_ze_cache, mca_ze_cached_t) /* NOLINT: UCX's code */

/* An object with a value gets a subclass, by which we learn of its end. */
static struct {
    pthread_mutex_t lock;
    khash_t(mca_ze_cache) values;
    opal_class_t classes[MCA_ZE_CACHE_CLASSES];
} mca_ze_cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The caller holds the lock. */
static void mca_ze_cache_remove(khiter_t place)
{
    opal_object_t *object  = (void *)kh_key(&mca_ze_cache.values, place);
    mca_ze_cached_t cached = kh_val(&mca_ze_cache.values, place);

    kh_del(mca_ze_cache, &mca_ze_cache.values, place);
    object->obj_class = object->obj_class->cls_parent;
    if ((cached.value != NULL) && (cached.release != NULL)) {
        cached.release(cached.value);
    }
}

static void mca_ze_cache_forget(opal_object_t *object)
{
    khiter_t place;

    pthread_mutex_lock(&mca_ze_cache.lock);
    place = kh_get(mca_ze_cache, &mca_ze_cache.values, (uintptr_t)object);
    if (place != kh_end(&mca_ze_cache.values)) {
        mca_ze_cache_remove(place);
    }
    pthread_mutex_unlock(&mca_ze_cache.lock);
}

static opal_class_t *mca_ze_cache_subclass(opal_class_t *parent)
{
    for (unsigned i = 0; i < MCA_ZE_CACHE_CLASSES; ++i) {
        opal_class_t *cls = &mca_ze_cache.classes[i];

        if (cls->cls_parent == NULL) {
            *cls = (opal_class_t){.cls_name     = parent->cls_name,
                                  .cls_parent   = parent,
                                  .cls_destruct = mca_ze_cache_forget,
                                  .cls_sizeof   = parent->cls_sizeof};
        }
        if (cls->cls_parent == parent) {
            mca_ze_ompi.opal_class_initialize(cls);
            return cls;
        }
    }
    return NULL;
}

static void *mca_ze_cache_add(opal_object_t *object, void *(*make)(void *),
                              void *arg, void (*release)(void *))
{
    opal_class_t *cls = mca_ze_cache_subclass(object->obj_class);
    khiter_t place;
    int result;

    if (cls == NULL) {
        return NULL;
    }

    place = kh_put(mca_ze_cache, &mca_ze_cache.values, (uintptr_t)object,
                   &result);
    if (result == UCS_KH_PUT_FAILED) {
        return NULL;
    }

    object->obj_class                   = cls;
    kh_val(&mca_ze_cache.values, place) = (mca_ze_cached_t){make(arg), release};
    return kh_val(&mca_ze_cache.values, place).value;
}

void *mca_ze_cache_get(opal_object_t *object, void *(*make)(void *arg),
                       void *arg, void (*release)(void *value))
{
    khiter_t place;
    void *value;

    pthread_mutex_lock(&mca_ze_cache.lock);
    place = kh_get(mca_ze_cache, &mca_ze_cache.values, (uintptr_t)object);
    if (place != kh_end(&mca_ze_cache.values)) {
        value = kh_val(&mca_ze_cache.values, place).value;
    } else {
        value = mca_ze_cache_add(object, make, arg, release);
    }
    pthread_mutex_unlock(&mca_ze_cache.lock);
    return value;
}

void mca_ze_cache_clear(void)
{
    pthread_mutex_lock(&mca_ze_cache.lock);
    for (khiter_t place = 0; place != kh_end(&mca_ze_cache.values); ++place) {
        if (kh_exist(&mca_ze_cache.values, place)) {
            mca_ze_cache_remove(place);
        }
    }
    pthread_mutex_unlock(&mca_ze_cache.lock);
}
