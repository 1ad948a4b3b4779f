/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "request.h"
#include "blocks.h"

#include <ucs/datastruct/list.h>

#include <pthread.h>
#include <stdatomic.h>

#define MCA_ZE_PENDING  NULL
#define MCA_ZE_COMPLETE ((void *)1)

typedef struct {
    ompi_request_t super;
    ucs_list_link_t link; /* among the active ones, which have a reference */
    mca_ze_message_t message;   /* with a reference to the user's type */
    mca_ze_envelope_t envelope; /* if persistent, with one to the comm */

    /* Stays after its end, so that a cancel needs no lock. */
    ompi_request_t *inner;
} mca_ze_request_t;

static struct {
    pthread_mutex_t lock;
    ucs_list_link_t list;
    atomic_size_t count;
} mca_ze_active = {
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .list = UCS_LIST_INITIALIZER(&mca_ze_active.list, &mca_ze_active.list)};

static void mca_ze_request_drop_inner(mca_ze_request_t *request)
{
    if (request->inner != NULL) {
        request->inner->req_free(&request->inner);
        request->inner = NULL;
    }
}

static void mca_ze_request_destruct(opal_object_t *object)
{
    mca_ze_request_t *request = (mca_ze_request_t *)object;

    mca_ze_request_drop_inner(request);
    mca_ze_object_release((opal_object_t *)request->message.user.type);
    if (request->super.req_persistent) {
        mca_ze_object_release(request->envelope.comm);
    }
}

static opal_class_t mca_ze_request_class = {
        .cls_name     = "mca_ze_request_t",
        .cls_destruct = mca_ze_request_destruct,
        .cls_sizeof   = sizeof(mca_ze_request_t)};

static int mca_ze_request_free(ompi_request_t **request_p)
{
    ompi_request_t *request = *request_p;

    if (request->req_f_to_c_index >= 0) {
        mca_ze_ompi.opal_pointer_array_set_item(
                mca_ze_ompi.ompi_request_f_to_c_table,
                request->req_f_to_c_index, NULL);
    }
    *request_p = mca_ze_ompi.ompi_request_null;
    mca_ze_object_release((opal_object_t *)request);
    return OPAL_SUCCESS;
}

static int mca_ze_request_cancel(ompi_request_t *super, int is_complete)
{
    ompi_request_t *inner = ((mca_ze_request_t *)super)->inner;

    if ((inner == NULL) || (inner->req_complete == MCA_ZE_COMPLETE)) {
        return OPAL_SUCCESS;
    }
    return inner->req_cancel(inner, is_complete);
}

static mca_ze_request_t *mca_ze_request_create(const mca_ze_message_t *message,
                                               void *comm)
{
    mca_ze_request_t *request = mca_ze_object_new(
            &mca_ze_request_class, mca_ze_ompi.ompi_request_t_class);

    if (request == NULL) {
        return NULL;
    }

    request->super.req_type            = OMPI_REQUEST_PML;
    request->super.req_state           = OMPI_REQUEST_INACTIVE;
    request->super.req_start           = mca_ze_request_start;
    request->super.req_free            = mca_ze_request_free;
    request->super.req_cancel          = mca_ze_request_cancel;
    request->super.req_mpi_object.comm = comm;
    request->message                   = *message;
    mca_ze_object_retain((opal_object_t *)message->user.type);
    return request;
}

static void mca_ze_request_finish(mca_ze_request_t *request)
{
    const ompi_status_public_t *status = &request->inner->req_status;
    bool has_bytes = (status->MPI_ERROR == OPAL_SUCCESS) && !status->_cancelled;

    mca_ze_message_close(&request->message, has_bytes ? status->_ucount : 0);
    request->super.req_status = *status;
    mca_ze_ompi.ompi_grequest_complete(&request->super);
}

/* A completion may call back, and so start further requests. */
static int mca_ze_request_progress(void)
{
    mca_ze_request_t *request, *next;
    ucs_list_link_t ended;
    int count = 0;

    if ((mca_ze_active.count == 0) ||
        (pthread_mutex_trylock(&mca_ze_active.lock) != 0)) {
        return 0;
    }

    ucs_list_head_init(&ended);
    ucs_list_for_each_safe (request, next, &mca_ze_active.list, link) {
        if (request->inner->req_complete == MCA_ZE_COMPLETE) {
            ucs_list_del(&request->link);
            ucs_list_add_tail(&ended, &request->link);
            ++count;
        }
    }
    mca_ze_active.count -= count;
    pthread_mutex_unlock(&mca_ze_active.lock);

    for (int i = 0; i < count; ++i) {
        mca_ze_request_finish(
                ucs_list_extract_head(&ended, mca_ze_request_t, link));
    }
    return count;
}

static void mca_ze_request_activate(mca_ze_request_t *request)
{
    request->super.req_state    = OMPI_REQUEST_ACTIVE;
    request->super.req_complete = MCA_ZE_PENDING;
    mca_ze_object_retain((opal_object_t *)request);

    /* Open MPI ignores a function that it has already. */
    mca_ze_ompi.opal_progress_register(mca_ze_request_progress);
    pthread_mutex_lock(&mca_ze_active.lock);
    ucs_list_add_tail(&mca_ze_active.list, &request->link);
    ++mca_ze_active.count;
    pthread_mutex_unlock(&mca_ze_active.lock);
}

int mca_ze_request_follow(mca_ze_message_t *message, int result,
                          ompi_request_t **request_p)
{
    mca_ze_request_t *request;

    if ((result != OPAL_SUCCESS) || (message->device == NULL)) {
        mca_ze_message_close(message, 0);
        return result;
    }

    /* The message is under way, and cannot be taken back. */
    request = mca_ze_request_create(message, (*request_p)->req_mpi_object.comm);
    if (request == NULL) {
        mca_ze_blocks_fail(UCS_ERR_NO_MEMORY);
    }

    request->inner = *request_p;
    *request_p     = &request->super;
    mca_ze_request_activate(request);
    return OPAL_SUCCESS;
}

int mca_ze_request_init(uct_ze_job_kind_t direction, mca_ze_typed_t user,
                        mca_ze_envelope_t envelope, ompi_request_t **request_p)
{
    mca_ze_request_t *request = mca_ze_request_create(
            &(mca_ze_message_t){.direction = direction, .user = user},
            envelope.comm);

    if (request == NULL) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }

    request->super.req_persistent = true;
    request->envelope             = envelope;
    mca_ze_object_retain(envelope.comm);
    *request_p = &request->super;
    return OPAL_SUCCESS;
}

static int mca_ze_request_post(mca_ze_request_t *request)
{
    const mca_ze_envelope_t *to = &request->envelope;
    mca_ze_message_t *message   = &request->message;
    int result;

    mca_ze_request_drop_inner(request);
    mca_ze_message_open(message, message->direction, message->user);
    if (message->direction == UCT_ZE_JOB_PACK) {
        result = mca_ze_ompi.mca_pml_ucx_isend(MCA_ZE_WIRE(message->wire),
                                               to->peer, to->tag, to->mode,
                                               to->comm, &request->inner);
    } else {
        result = mca_ze_ompi.mca_pml_ucx_irecv(MCA_ZE_WIRE(message->wire),
                                               to->peer, to->tag, to->comm,
                                               &request->inner);
    }

    if (result == OPAL_SUCCESS) {
        mca_ze_request_activate(request);
    } else {
        mca_ze_message_close(message, 0);
    }
    return result;
}

int mca_ze_request_start(size_t count, ompi_request_t **requests)
{
    int result = OPAL_SUCCESS;

    for (size_t i = 0; (i < count) && (result == OPAL_SUCCESS); ++i) {
        if ((requests[i] != NULL) &&
            (requests[i]->req_free == mca_ze_request_free)) {
            result = mca_ze_request_post((mca_ze_request_t *)requests[i]);
        } else {
            result = mca_ze_ompi.mca_pml_ucx_start(1, &requests[i]);
        }
    }
    return result;
}
