/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * MPI_Pack_external() and MPI_Unpack_external() convert with the CPU, so they
 * get both sides in host memory. Any thread may come here.
 */

#include "host_copy.h"
#include "parts.h"

#include <openmpi/accelerator/copier.h>
#include <openmpi/accelerator/memory.h>
#include <openmpi/accelerator/status.h>
#include <openmpi/base/datatype.h>

#include <ucs/sys/math.h>

typedef struct {
    bool is_pack;
    const char *representation;
    void *buffer;
    int count;
    opal_datatype_t *type;
    char *packed;
    ptrdiff_t size;
    ptrdiff_t *position_p;
} mca_ze_external_t;

static int mca_ze_external_pass(const mca_ze_external_t *call)
{
    if (call->is_pack) {
        return mca_ze_ompi.ompi_datatype_pack_external(
                call->representation, call->buffer, call->count, call->type,
                call->packed, call->size, call->position_p);
    }
    return mca_ze_ompi.ompi_datatype_unpack_external(
            call->representation, call->packed, call->size, call->position_p,
            call->buffer, call->count, call->type);
}

static int mca_ze_external_stage_elements(mca_ze_external_t call)
{
    mca_ze_host_copy_t copy;
    int result;

    if (!mca_ze_has_gpu_bytes(call.buffer, call.count, call.type)) {
        return mca_ze_external_pass(&call);
    }

    result = mca_ze_host_copy_make(&copy, call.buffer, call.count, call.type);
    if (result != OPAL_SUCCESS) {
        return result;
    }

    call.buffer = copy.bytes;
    call.type   = copy.type;
    result      = mca_ze_external_pass(&call);
    mca_ze_host_copy_end(&copy, !call.is_pack && (result == OPAL_SUCCESS));
    return result;
}

/* The room that the call can need, in either representation */
static ptrdiff_t mca_ze_external_room(const mca_ze_external_t *call)
{
    ptrdiff_t room;

    mca_ze_ompi.ompi_datatype_pack_external_size(
            call->representation, call->count, call->type, &room);
    room = ucs_max(room, (ptrdiff_t)(call->count * call->type->size));
    return ucs_min(room, call->size - *call->position_p);
}

static int mca_ze_external_stage(mca_ze_external_t call)
{
    mca_ze_external_t near = call;
    char *start            = call.packed + *call.position_p;
    ptrdiff_t done         = 0;
    int result             = OPAL_SUCCESS;

    if (mca_ze_plugin == NULL) {
        return mca_ze_external_pass(&call);
    }

    near.size = mca_ze_is_on_gpu(start) ? mca_ze_external_room(&call) : 0;
    if (near.size <= 0) {
        return mca_ze_external_stage_elements(call);
    }

    near.position_p = &done;
    near.packed     = malloc(near.size);
    if (near.packed == NULL) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }

    if (!call.is_pack) {
        result = mca_ze_result(mca_ze_copy(near.packed, start, near.size));
    }
    if (result == OPAL_SUCCESS) {
        result = mca_ze_external_stage_elements(near);
    }
    if ((result == OPAL_SUCCESS) && call.is_pack) {
        result = mca_ze_result(mca_ze_copy(start, near.packed, done));
    }
    *call.position_p += done;
    free(near.packed);
    return result;
}

static int mca_ze_pack_external(const char *representation, const void *buffer,
                                int count, opal_datatype_t *type, void *packed,
                                ptrdiff_t size, ptrdiff_t *position_p)
{
    return mca_ze_external_stage(
            (mca_ze_external_t){true, representation, (void *)buffer, count,
                                type, packed, size, position_p});
}

static int mca_ze_unpack_external(const char *representation,
                                  const void *packed, ptrdiff_t size,
                                  ptrdiff_t *position_p, void *buffer,
                                  int count, opal_datatype_t *type)
{
    return mca_ze_external_stage(
            (mca_ze_external_t){false, representation, buffer, count, type,
                                (void *)packed, size, position_p});
}

void mca_ze_external_redirect(void)
{
    MCA_ZE_REDIRECT(ompi_datatype_pack_external, mca_ze_pack_external);
    MCA_ZE_REDIRECT(ompi_datatype_unpack_external, mca_ze_unpack_external);
}
