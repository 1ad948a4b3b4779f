/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The buffer of one send or receive, as pml/ucx should get it. Left alone, that
 * takes every type with gaps through the host, and so some without. Others
 * without gaps it sends from the buffer's start, wherever their bytes lie.
 * One thread at a time may use a message.
 */

#ifndef MCA_ZE_MESSAGE_H
#define MCA_ZE_MESSAGE_H

#include "pack.h"

typedef struct {
    uct_ze_job_kind_t direction;
    mca_ze_typed_t user;
    mca_ze_typed_t wire;           /* for pml/ucx */
    const uct_ze_device_t *device; /* where a packed copy lies, or NULL */
} mca_ze_message_t;

/* The three arguments of pml/ucx's functions that describe a buffer */
#define MCA_ZE_WIRE(_typed) (_typed).buffer, (_typed).count, (_typed).type

/* Elements without gaps become bytes, and others stay. */
static inline mca_ze_typed_t mca_ze_as_it_lies(mca_ze_typed_t typed)
{
    if (!mca_ze_is_dense(typed.type, typed.count)) {
        return typed;
    }
    return (mca_ze_typed_t){
            (void *)((uintptr_t)typed.buffer + typed.type->true_lb),
            mca_ze_typed_size(&typed), mca_ze_ompi.ompi_mpi_byte};
}

/* Packs what is to be sent. */
void mca_ze_message_open(mca_ze_message_t *message, uct_ze_job_kind_t direction,
                         mca_ze_typed_t user);

/* Unpacks that many bytes, if the message was received. */
void mca_ze_message_close(mca_ze_message_t *message, size_t received);

#endif
