/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Packs and unpacks a datatype, from its start. Any thread may call these
 * functions. Open MPI has no way to report their failure, so that of a GPU ends
 * the process.
 */

#ifndef MCA_ZE_PACK_H
#define MCA_ZE_PACK_H

#include <openmpi/accelerator/plugin.h>
#include <openmpi/base/datatype.h>

/* A buffer, as the arguments of an MPI call describe it */
typedef struct {
    void *buffer;
    size_t count;
    const opal_datatype_t *type;
} mca_ze_typed_t;

typedef struct {
    uct_ze_job_kind_t direction;
    mca_ze_typed_t typed;
    void *packed;
    size_t length; /* of the packed side, at most that of all elements */
} mca_ze_packing_t;

static inline size_t mca_ze_typed_size(const mca_ze_typed_t *typed)
{
    return typed->count * typed->type->size;
}

static inline void *mca_ze_typed_start(const mca_ze_typed_t *typed)
{
    return (void *)((uintptr_t)typed->buffer +
                    mca_ze_lowest_offset(typed->type, typed->count));
}

/*
 * The GPU whose kernel should pack these elements. That is none if they have no
 * gaps or only a few, are not in its device memory, or it has no kernel yet.
 */
const uct_ze_device_t *mca_ze_pack_device(const mca_ze_typed_t *typed);

/* For such a GPU. The packed side may be anywhere, and is best there too. */
void mca_ze_pack_on_gpu(const uct_ze_device_t *device,
                        const mca_ze_packing_t *packing);

/* For any memory, with a copy for each block */
void mca_ze_pack_by_blocks(const mca_ze_packing_t *packing);

#endif
