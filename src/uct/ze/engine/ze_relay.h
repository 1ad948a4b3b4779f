/*
 * A relay carries copies that no GPU of this process can make in one step. Its
 * batches run in two legs through a slot of its buffer: the near leg touches
 * the local side, and the far leg the remote side. Another GPU of this process
 * runs the far leg, or else the process that owns the memory does.
 *
 * Only the thread that holds the worker may use a relay, but any may close it.
 */

#ifndef UCT_ZE_RELAY_H
#define UCT_ZE_RELAY_H

#include <uct/ze/base/ze_base.h>

#include <stdatomic.h>

/* Two for each leg, so that neither waits to hear from the other */
#define UCT_ZE_RELAY_SLOTS 4

/* Of one batch, whose segments lie in the slot in order, each aligned */
#define UCT_ZE_RELAY_MAX_SEGMENTS 2048
#define UCT_ZE_RELAY_MAX_RUNS     256
#define UCT_ZE_RELAY_ALIGNMENT    16

struct uct_ze_batch;

typedef struct uct_ze_relay {
    uintptr_t buffer;
    size_t slot_size;
    atomic_uint slots; /* a bit for each that is taken, and one once closed */
    int is_stuck;      /* a hung GPU may yet touch the buffer */
    const uct_ze_device_t *far; /* NULL where the owner runs the far leg */

    /* Starts the owner's leg, or tests it. UCS_INPROGRESS until it has ended */
    ucs_status_t (*ask_owner)(struct uct_ze_relay *relay,
                              const struct uct_ze_batch *batch);
} uct_ze_relay_t;

/* For a far leg on that GPU. The host buffer is made at the first batch. */
void uct_ze_relay_init_local(uct_ze_relay_t *relay, const uct_ze_device_t *far);
void uct_ze_relay_cleanup_local(uct_ze_relay_t *relay);

/* Whether taking a slot would end otherwise than in a wait */
int uct_ze_relay_has_room(const uct_ze_relay_t *relay);

ucs_status_t uct_ze_relay_take(uct_ze_relay_t *relay, unsigned *slot_p);
void uct_ze_relay_give_back(uct_ze_relay_t *relay, unsigned slot);

/* Returns true once, if no slot is taken. The buffer is then used no more. */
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
