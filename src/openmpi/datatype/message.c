/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "message.h"

#include <openmpi/accelerator/scratch.h>

void mca_ze_message_open(mca_ze_message_t *message, uct_ze_job_kind_t direction,
                         mca_ze_typed_t user)
{
    const uct_ze_device_t *device = mca_ze_pack_device(&user);
    size_t length                 = mca_ze_typed_size(&user);
    void *packed = (device != NULL) ? mca_ze_scratch_get(device, length) : NULL;

    if (packed == NULL) {
        *message = (mca_ze_message_t){direction, user, mca_ze_as_it_lies(user),
                                      NULL};
        return;
    }

    *message = (mca_ze_message_t){direction,
                                  user,
                                  {packed, length, mca_ze_ompi.ompi_mpi_byte},
                                  device};
    if (direction == UCT_ZE_JOB_PACK) {
        mca_ze_pack_on_gpu(
                device, &(mca_ze_packing_t){direction, user, packed, length});
    }
}

void mca_ze_message_close(mca_ze_message_t *message, size_t received)
{
    if (message->device == NULL) {
        return;
    }

    if (message->direction == UCT_ZE_JOB_UNPACK) {
        mca_ze_pack_on_gpu(message->device,
                           &(mca_ze_packing_t){UCT_ZE_JOB_UNPACK, message->user,
                                               message->wire.buffer, received});
    }
    mca_ze_scratch_put(message->wire.buffer);
    message->device = NULL;
}
