/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "pml.h"
#include "request.h"

#include <openmpi/accelerator/memory.h>
#include <openmpi/base/redirect.h>

/* Most messages have such a type, and are not to pay for the others. */
static inline bool mca_ze_is_plain(const opal_datatype_t *type)
{
    const unsigned flags =
            OMPI_DATATYPE_FLAG_PREDEFINED | OPAL_DATATYPE_FLAG_NO_GAPS;

    return ucs_likely((type->flags & flags) == flags);
}

static inline void mca_ze_open(mca_ze_message_t *message,
                               uct_ze_job_kind_t direction, const void *buffer,
                               size_t count, const opal_datatype_t *type)
{
    mca_ze_message_open(message, direction,
                        (mca_ze_typed_t){(void *)buffer, count, type});
}

static int mca_ze_send(const void *buffer, size_t count,
                       const opal_datatype_t *type, int peer, int tag, int mode,
                       void *comm)
{
    mca_ze_message_t message;
    int result;

    if (mca_ze_is_plain(type)) {
        return mca_ze_ompi.mca_pml_ucx_send(buffer, count, type, peer, tag,
                                            mode, comm);
    }

    mca_ze_open(&message, UCT_ZE_JOB_PACK, buffer, count, type);
    result = mca_ze_ompi.mca_pml_ucx_send(MCA_ZE_WIRE(message.wire), peer, tag,
                                          mode, comm);
    mca_ze_message_close(&message, 0);
    return result;
}

int mca_ze_isend(const void *buffer, size_t count, const opal_datatype_t *type,
                 int peer, int tag, int mode, void *comm,
                 ompi_request_t **request_p)
{
    mca_ze_message_t message;
    int result;

    if (mca_ze_is_plain(type)) {
        return mca_ze_ompi.mca_pml_ucx_isend(buffer, count, type, peer, tag,
                                             mode, comm, request_p);
    }

    mca_ze_open(&message, UCT_ZE_JOB_PACK, buffer, count, type);
    result = mca_ze_ompi.mca_pml_ucx_isend(MCA_ZE_WIRE(message.wire), peer, tag,
                                           mode, comm, request_p);
    return mca_ze_request_follow(&message, result, request_p);
}

static int mca_ze_end_receive(mca_ze_message_t *message, int result,
                              const ompi_status_public_t *status)
{
    mca_ze_message_close(message,
                         (result == OPAL_SUCCESS) ? status->_ucount : 0);
    return result;
}

static int mca_ze_recv(void *buffer, size_t count, const opal_datatype_t *type,
                       int peer, int tag, void *comm,
                       ompi_status_public_t *status)
{
    ompi_status_public_t own;
    mca_ze_message_t message;
    int result;

    if (mca_ze_is_plain(type)) {
        return mca_ze_ompi.mca_pml_ucx_recv(buffer, count, type, peer, tag,
                                            comm, status);
    }

    status = (status != NULL) ? status : &own;
    mca_ze_open(&message, UCT_ZE_JOB_UNPACK, buffer, count, type);
    result = mca_ze_ompi.mca_pml_ucx_recv(MCA_ZE_WIRE(message.wire), peer, tag,
                                          comm, status);
    return mca_ze_end_receive(&message, result, status);
}

int mca_ze_irecv(void *buffer, size_t count, const opal_datatype_t *type,
                 int peer, int tag, void *comm, ompi_request_t **request_p)
{
    mca_ze_message_t message;
    int result;

    if (mca_ze_is_plain(type)) {
        return mca_ze_ompi.mca_pml_ucx_irecv(buffer, count, type, peer, tag,
                                             comm, request_p);
    }

    mca_ze_open(&message, UCT_ZE_JOB_UNPACK, buffer, count, type);
    result = mca_ze_ompi.mca_pml_ucx_irecv(MCA_ZE_WIRE(message.wire), peer, tag,
                                           comm, request_p);
    return mca_ze_request_follow(&message, result, request_p);
}

static int mca_ze_mrecv(void *buffer, size_t count, const opal_datatype_t *type,
                        void **match_p, ompi_status_public_t *status)
{
    ompi_status_public_t own;
    mca_ze_message_t message;
    int result;

    status = (status != NULL) ? status : &own;
    mca_ze_open(&message, UCT_ZE_JOB_UNPACK, buffer, count, type);
    result = mca_ze_ompi.mca_pml_ucx_mrecv(MCA_ZE_WIRE(message.wire), match_p,
                                           status);
    return mca_ze_end_receive(&message, result, status);
}

static int mca_ze_imrecv(void *buffer, size_t count,
                         const opal_datatype_t *type, void **match_p,
                         ompi_request_t **request_p)
{
    mca_ze_message_t message;
    int result;

    mca_ze_open(&message, UCT_ZE_JOB_UNPACK, buffer, count, type);
    result = mca_ze_ompi.mca_pml_ucx_imrecv(MCA_ZE_WIRE(message.wire), match_p,
                                            request_p);
    return mca_ze_request_follow(&message, result, request_p);
}

/* The kernel may come only after a persistent request was made. */
static bool mca_ze_may_be_packed(const mca_ze_typed_t *user)
{
    return (mca_ze_typed_size(user) > 0) &&
           !mca_ze_is_dense(user->type, user->count) &&
           (mca_ze_owner(mca_ze_typed_start(user), 1) != NULL);
}

static int mca_ze_isend_init(const void *buffer, size_t count,
                             const opal_datatype_t *type, int peer, int tag,
                             int mode, void *comm, ompi_request_t **request_p)
{
    mca_ze_typed_t user = {(void *)buffer, count, type};
    mca_ze_typed_t wire = mca_ze_as_it_lies(user);

    if (mca_ze_may_be_packed(&user)) {
        return mca_ze_request_init(UCT_ZE_JOB_PACK, user,
                                   (mca_ze_envelope_t){peer, tag, mode, comm},
                                   request_p);
    }
    return mca_ze_ompi.mca_pml_ucx_isend_init(MCA_ZE_WIRE(wire), peer, tag,
                                              mode, comm, request_p);
}

static int mca_ze_irecv_init(void *buffer, size_t count,
                             const opal_datatype_t *type, int peer, int tag,
                             void *comm, ompi_request_t **request_p)
{
    mca_ze_typed_t user = {buffer, count, type};
    mca_ze_typed_t wire = mca_ze_as_it_lies(user);

    if (mca_ze_may_be_packed(&user)) {
        return mca_ze_request_init(UCT_ZE_JOB_UNPACK, user,
                                   (mca_ze_envelope_t){peer, tag, 0, comm},
                                   request_p);
    }
    return mca_ze_ompi.mca_pml_ucx_irecv_init(MCA_ZE_WIRE(wire), peer, tag,
                                              comm, request_p);
}

void mca_ze_pml_redirect(void)
{
    MCA_ZE_REDIRECT(mca_pml_ucx_send, mca_ze_send);
    MCA_ZE_REDIRECT(mca_pml_ucx_isend, mca_ze_isend);
    MCA_ZE_REDIRECT(mca_pml_ucx_isend_init, mca_ze_isend_init);
    MCA_ZE_REDIRECT(mca_pml_ucx_recv, mca_ze_recv);
    MCA_ZE_REDIRECT(mca_pml_ucx_irecv, mca_ze_irecv);
    MCA_ZE_REDIRECT(mca_pml_ucx_irecv_init, mca_ze_irecv_init);
    MCA_ZE_REDIRECT(mca_pml_ucx_mrecv, mca_ze_mrecv);
    MCA_ZE_REDIRECT(mca_pml_ucx_imrecv, mca_ze_imrecv);
    MCA_ZE_REDIRECT_WITH_TABLE(mca_pml_ucx_start, mca_ze_request_start,
                               mca_ze_ompi.ompi_pml_ucx,
                               sizeof(mca_pml_ucx_module_t));
}
