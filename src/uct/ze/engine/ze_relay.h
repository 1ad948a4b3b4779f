/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A relay carries copies that no GPU of this process can make in one step. Its
 * batches run in two halves through a slot of its buffer: the local half
 * touches the local side, and the remote half the remote side. Another GPU of
 * this process runs the remote half, or else the process that owns the memory
 * does.
 *
 * Only the thread that holds the worker may use a relay, but any may close one
 * that has no users.
 */

#ifndef UCT_ZE_RELAY_H
#define UCT_ZE_RELAY_H

#include <uct/ze/base/ze_base.h>

#include <stdatomic.h>

/* Two for each half, so that neither waits to hear from the other */
#define UCT_ZE_RELAY_SLOTS 4

/* Of one batch, whose segments lie in the slot in order, each aligned */
#define UCT_ZE_RELAY_MAX_SEGMENTS 2048
#define UCT_ZE_RELAY_MAX_RUNS     256
#define UCT_ZE_RELAY_ALIGNMENT    16

struct uct_ze_batch;

typedef struct uct_ze_relay {
    uintptr_t buffer; /* 0 until it has one */
    size_t slot_size;
    unsigned slots;    /* a bit for each that is taken */
    atomic_uint users; /* unfinished batches, and an operation being posted */
    int is_stuck;      /* a hung GPU may yet touch the buffer */
    ucs_status_t refusal;       /* of the next batch that takes a slot */
    const uct_ze_device_t *far; /* NULL where the owner runs the remote half */

    /* Asks the owner for a buffer. UCS_INPROGRESS while it has no room */
    ucs_status_t (*ask_buffer)(struct uct_ze_relay *relay,
                               const struct uct_ze_batch *batch);

    /*
     * Starts the owner's half, or tests it. UCS_INPROGRESS until it has ended
     */
    ucs_status_t (*ask_owner)(struct uct_ze_relay *relay,
                              const struct uct_ze_batch *batch);
} uct_ze_relay_t;

/* For a remote half on that GPU. The host buffer is made at the first batch. */
void uct_ze_relay_init_local(uct_ze_relay_t *relay, const uct_ze_device_t *far);
void uct_ze_relay_cleanup_local(uct_ze_relay_t *relay);

/* Whether the batch, whose turn it is, need not wait to take a slot */
int uct_ze_relay_has_room(uct_ze_relay_t *relay,
                          const struct uct_ze_batch *batch);

ucs_status_t uct_ze_relay_take(uct_ze_relay_t *relay, unsigned *slot_p);
void uct_ze_relay_give_back(uct_ze_relay_t *relay, unsigned slot);

/* Adds a user, unless it is closed. */
int uct_ze_relay_try_use(uct_ze_relay_t *relay);

/* Returns true once, if it has no user. */
int uct_ze_relay_try_close(uct_ze_relay_t *relay);

/* The bytes that fit a slot, however they are cut */
static inline size_t uct_ze_relay_capacity(const uct_ze_relay_t *relay)
{
    return relay->slot_size -
           ((size_t)UCT_ZE_RELAY_MAX_SEGMENTS * UCT_ZE_RELAY_ALIGNMENT);
}

/* What a segment takes up of a slot */
static inline size_t uct_ze_relay_space(size_t length)
{
    return (length + UCT_ZE_RELAY_ALIGNMENT - 1) &
           ~(size_t)(UCT_ZE_RELAY_ALIGNMENT - 1);
}

#endif
