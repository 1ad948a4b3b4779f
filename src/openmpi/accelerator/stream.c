/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "stream.h"
#include "copier.h"
#include "status.h"

#include <openmpi/base/bind.h>

#include <pthread.h>

/* Copies end in the order of posting, so two counts tell which have ended. */
typedef struct {
    opal_accelerator_stream_t super;
    pthread_mutex_t lock;
    mca_ze_copier_t *copier;
    uint64_t num_posted;
    uct_completion_t unfinished; /* of all copies, with the first error */
} mca_ze_stream_t;

typedef struct {
    opal_accelerator_event_t super;
    mca_ze_stream_t *stream; /* a reference, or NULL before the first record */
    uint64_t num_posted;
} mca_ze_event_t;

static void mca_ze_stream_destruct(opal_object_t *object)
{
    mca_ze_stream_t *stream = (mca_ze_stream_t *)object;

    if (stream->copier != NULL) {
        mca_ze_copier_destroy(stream->copier);
    }
    pthread_mutex_destroy(&stream->lock);
}

static void mca_ze_event_leave_stream(opal_object_t *object)
{
    const mca_ze_event_t *event = (mca_ze_event_t *)object;

    if (event->stream != NULL) {
        mca_ze_object_release(&event->stream->super.super);
    }
}

static opal_class_t mca_ze_stream_class = {
        .cls_name     = "mca_ze_stream_t",
        .cls_destruct = mca_ze_stream_destruct,
        .cls_sizeof   = sizeof(mca_ze_stream_t)};

static opal_class_t mca_ze_event_class = {.cls_name = "mca_ze_event_t",
                                          .cls_destruct =
                                                  mca_ze_event_leave_stream,
                                          .cls_sizeof = sizeof(mca_ze_event_t)};

static void mca_ze_stream_on_idle(uct_completion_t *unfinished)
{
}

int mca_ze_create_stream(int device, opal_accelerator_stream_t **stream_p)
{
    mca_ze_stream_t *stream = mca_ze_object_new(
            &mca_ze_stream_class, mca_ze_ompi.opal_object_t_class);

    if (stream == NULL) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }

    pthread_mutex_init(&stream->lock, NULL);
    stream->unfinished.func = mca_ze_stream_on_idle;
    stream->copier          = mca_ze_copier_create();
    if (stream->copier == NULL) {
        mca_ze_object_release(&stream->super.super);
        return OPAL_ERR_OUT_OF_RESOURCE;
    }

    *stream_p = &stream->super;
    return OPAL_SUCCESS;
}

int mca_ze_create_event(int device, opal_accelerator_event_t **event_p)
{
    *event_p = mca_ze_object_new(&mca_ze_event_class,
                                 mca_ze_ompi.opal_object_t_class);
    return (*event_p != NULL) ? OPAL_SUCCESS : OPAL_ERR_OUT_OF_RESOURCE;
}

int mca_ze_record_event(int device, opal_accelerator_event_t *opal_event,
                        opal_accelerator_stream_t *opal_stream)
{
    mca_ze_stream_t *stream = (mca_ze_stream_t *)opal_stream;
    mca_ze_event_t *event   = (mca_ze_event_t *)opal_event;

    if ((event == NULL) || (stream == NULL)) {
        return OPAL_ERR_BAD_PARAM;
    }

    mca_ze_object_retain(&stream->super.super);
    mca_ze_event_leave_stream(&event->super.super);
    event->stream = stream;

    pthread_mutex_lock(&stream->lock);
    event->num_posted = stream->num_posted;
    pthread_mutex_unlock(&stream->lock);
    return OPAL_SUCCESS;
}

int mca_ze_query_event(int device, opal_accelerator_event_t *opal_event)
{
    const mca_ze_event_t *event = (mca_ze_event_t *)opal_event;
    mca_ze_stream_t *stream;
    int result;

    if (event == NULL) {
        return OPAL_ERR_BAD_PARAM;
    }

    stream = event->stream;
    if (stream == NULL) {
        return OPAL_SUCCESS;
    }

    pthread_mutex_lock(&stream->lock);
    uct_worker_progress(stream->copier->worker);
    if (stream->num_posted - stream->unfinished.count < event->num_posted) {
        result = OPAL_ERR_RESOURCE_BUSY;
    } else {
        result = (stream->unfinished.status == UCS_OK) ? OPAL_SUCCESS :
                                                         OPAL_ERROR;
    }
    pthread_mutex_unlock(&stream->lock);
    return result;
}

int mca_ze_mem_copy_async(int dst_device, int src_device, void *dst,
                          const void *src, size_t length,
                          opal_accelerator_stream_t *opal_stream, int direction)
{
    mca_ze_stream_t *stream = (mca_ze_stream_t *)opal_stream;
    ucs_status_t status;

    if (stream == NULL) {
        return OPAL_ERR_BAD_PARAM;
    }

    pthread_mutex_lock(&stream->lock);
    status = mca_ze_copier_post(stream->copier, dst, src, length,
                                &stream->unfinished);
    if (status == UCS_INPROGRESS) {
        ++stream->num_posted;
        ++stream->unfinished.count;
        /* It hands the copy to the GPU, and holds the next one back. */
        status = uct_ep_fence(stream->copier->ep, 0);
    }
    pthread_mutex_unlock(&stream->lock);
    return mca_ze_result(status);
}
