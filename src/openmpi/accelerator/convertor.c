#include "convertor.h"
#include "copier.h"
#include "memory.h"

#include <openmpi/base/bind.h>
#include <uct/ze/base/ze_memory.h>

#include <ucs/sys/math.h>

#include <stdlib.h>
#include <string.h>

/* PCIe carries a gap of this size in less time than a copy takes to start. */
#define MCA_ZE_MAX_STRIDE (4 * UCS_KBYTE)
#define MCA_ZE_MAX_WINDOW UCS_MBYTE

/*
 * One call of opal_convertor_pack() into host memory. Its blocks cannot change
 * meanwhile, so they may come from the window, a copy of a stretch of the
 * source. The gaps can change, but nobody looks at them.
 */
typedef struct {
    struct iovec packed;
    uintptr_t previous; /* the last block's address */
    uintptr_t start;    /* the address that the window is a copy of */
    size_t length;
    void *window;
} mca_ze_pack_t;

static int mca_ze_convertor_is_enabled;
static _Thread_local mca_ze_pack_t *mca_ze_current_pack;

/* Guesses that the blocks go on as they did, until the buffer is full. */
static void mca_ze_pack_read_ahead(mca_ze_pack_t *pack, uintptr_t dst,
                                   uintptr_t src, size_t length)
{
    size_t room = (uintptr_t)pack->packed.iov_base + pack->packed.iov_len - dst;
    size_t stride = src - pack->previous;
    uct_ze_memory_t memory;
    size_t span;

    if ((stride > MCA_ZE_MAX_STRIDE) || (stride < length) ||
        (room < 2 * length) || (uct_ze_memory_query(src, &memory) != UCS_OK) ||
        (memory.type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        return;
    }

    span = ucs_min((((room / length) - 1) * stride) + length,
                   memory.base + memory.size - src);
    span = ucs_min(span, MCA_ZE_MAX_WINDOW);

    free(pack->window);
    pack->window = malloc(span);
    pack->start  = src;
    pack->length = 0;
    if ((pack->window != NULL) &&
        (mca_ze_copy(pack->window, (const void *)src, span) == UCS_OK)) {
        pack->length = span;
    }
}

static int mca_ze_pack_holds(const mca_ze_pack_t *pack, uintptr_t src,
                             size_t length)
{
    return uct_ze_range_contains(pack->start, pack->length, src, length);
}

ucs_status_t mca_ze_convertor_copy(void *dst, const void *src, size_t length)
{
    mca_ze_pack_t *pack = mca_ze_current_pack;
    uintptr_t address   = (uintptr_t)src;

    if (length == 0) {
        return UCS_OK;
    }
    if ((pack == NULL) ||
        !uct_ze_range_contains((uintptr_t)pack->packed.iov_base,
                               pack->packed.iov_len, (uintptr_t)dst, length)) {
        return mca_ze_copy(dst, src, length);
    }

    if (!mca_ze_pack_holds(pack, address, length)) {
        mca_ze_pack_read_ahead(pack, (uintptr_t)dst, address, length);
    }
    pack->previous = address;
    if (!mca_ze_pack_holds(pack, address, length)) {
        return mca_ze_copy(dst, src, length);
    }

    memcpy(dst, UCS_PTR_BYTE_OFFSET(pack->window, address - pack->start),
           length);
    return UCS_OK;
}

/* Open MPI asks only about the buffer argument, which may be MPI_BOTTOM. */
static void mca_ze_convertor_check_bounds(opal_convertor_t *convertor,
                                          const opal_datatype_t *type,
                                          const void *buffer)
{
    if (mca_ze_convertor_is_enabled && (type->true_lb != 0) &&
        (type->size != 0) && !(convertor->flags & CONVERTOR_ACCELERATOR) &&
        (mca_ze_is_on_gpu(UCS_PTR_BYTE_OFFSET(buffer, type->true_lb)) ||
         mca_ze_is_on_gpu(UCS_PTR_BYTE_OFFSET(buffer, type->true_ub - 1)))) {
        convertor->flags |= CONVERTOR_ACCELERATOR;
    }
}

static int32_t mca_ze_prepare_for_send(opal_convertor_t *convertor,
                                       const opal_datatype_t *type,
                                       size_t count, const void *buffer)
{
    int32_t result = mca_ze_ompi.opal_convertor_prepare_for_send(
            convertor, type, count, buffer);

    mca_ze_convertor_check_bounds(convertor, type, buffer);
    return result;
}

static int32_t mca_ze_prepare_for_recv(opal_convertor_t *convertor,
                                       const opal_datatype_t *type,
                                       size_t count, const void *buffer)
{
    int32_t result = mca_ze_ompi.opal_convertor_prepare_for_recv(
            convertor, type, count, buffer);

    mca_ze_convertor_check_bounds(convertor, type, buffer);
    return result;
}

/* Open MPI never asks about the packed side, which is the user's in MPI_Pack. */
static int mca_ze_convertor_check_packed(opal_convertor_t *convertor,
                                         const struct iovec *iov)
{
    int is_on_gpu =
            mca_ze_convertor_is_enabled && mca_ze_is_on_gpu(iov->iov_base);

    if (is_on_gpu) {
        convertor->flags |= CONVERTOR_ACCELERATOR;
    }
    return is_on_gpu;
}

static int32_t mca_ze_pack(opal_convertor_t *convertor, struct iovec *iov,
                           uint32_t *iov_count_p, size_t *length_p)
{
    mca_ze_pack_t pack = {.packed = *iov};
    int32_t result;

    if (mca_ze_convertor_check_packed(convertor, iov) ||
        !(convertor->flags & CONVERTOR_ACCELERATOR)) {
        return mca_ze_ompi.opal_convertor_pack(convertor, iov, iov_count_p,
                                               length_p);
    }

    mca_ze_current_pack = &pack;
    result = mca_ze_ompi.opal_convertor_pack(convertor, iov, iov_count_p,
                                             length_p);
    mca_ze_current_pack = NULL;
    free(pack.window);
    return result;
}

static int32_t mca_ze_unpack(opal_convertor_t *convertor, struct iovec *iov,
                             uint32_t *iov_count_p, size_t *length_p)
{
    mca_ze_convertor_check_packed(convertor, iov);
    return mca_ze_ompi.opal_convertor_unpack(convertor, iov, iov_count_p,
                                             length_p);
}

void mca_ze_convertor_enable(int is_enabled)
{
    mca_ze_convertor_is_enabled = is_enabled;
    MCA_ZE_REDIRECT(opal_convertor_prepare_for_send, mca_ze_prepare_for_send);
    MCA_ZE_REDIRECT(opal_convertor_prepare_for_recv, mca_ze_prepare_for_recv);
    MCA_ZE_REDIRECT(opal_convertor_pack, mca_ze_pack);
    MCA_ZE_REDIRECT(opal_convertor_unpack, mca_ze_unpack);
}
