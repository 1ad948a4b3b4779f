/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_relay.h"
#include "ze_objects.h"

#define UCT_ZE_RELAY_LOCAL_SLOT_SIZE (4UL << 20)

#define UCT_ZE_RELAY_FULL   UCS_MASK(UCT_ZE_RELAY_SLOTS)
#define UCT_ZE_RELAY_CLOSED (1U << 31) /* among the users */

void uct_ze_relay_init_local(uct_ze_relay_t *relay, const uct_ze_device_t *far)
{
    relay->far       = far;
    relay->slot_size = UCT_ZE_RELAY_LOCAL_SLOT_SIZE;
}

void uct_ze_relay_cleanup_local(uct_ze_relay_t *relay)
{
    if (!relay->is_stuck) {
        uct_ze_free_memory(relay->far, (void *)relay->buffer);
    }
}

int uct_ze_relay_has_room(uct_ze_relay_t *relay,
                          const struct uct_ze_batch *batch)
{
    ucs_status_t status;

    if ((relay->buffer != 0) || (relay->far != NULL) ||
        (relay->refusal != UCS_OK)) {
        return relay->slots != UCT_ZE_RELAY_FULL;
    }

    status = relay->ask_buffer(relay, batch);
    if (status == UCS_INPROGRESS) {
        return 0;
    }
    relay->refusal = status;
    return 1;
}

ucs_status_t uct_ze_relay_take(uct_ze_relay_t *relay, unsigned *slot_p)
{
    ucs_status_t refusal = relay->refusal;

    if (refusal != UCS_OK) {
        relay->refusal = UCS_OK;
        return refusal;
    }
    if (relay->is_stuck) {
        return UCS_ERR_IO_ERROR;
    }
    if (relay->far != NULL) {
        void *buffer = (void *)relay->buffer;

        if (uct_ze_need_host_memory(relay->far,
                                    UCT_ZE_RELAY_SLOTS * relay->slot_size,
                                    &buffer) != UCS_OK) {
            return UCS_ERR_NO_MEMORY;
        }
        relay->buffer = (uintptr_t)buffer;
    }

    ucs_assert((relay->buffer != 0) && (relay->slots != UCT_ZE_RELAY_FULL));
    *slot_p = __builtin_ctz(~relay->slots);
    relay->slots |= 1U << *slot_p;
    return UCS_OK;
}

void uct_ze_relay_give_back(uct_ze_relay_t *relay, unsigned slot)
{
    relay->slots &= ~(1U << slot);
}

int uct_ze_relay_try_use(uct_ze_relay_t *relay)
{
    return !(relay->users++ & UCT_ZE_RELAY_CLOSED);
}

int uct_ze_relay_try_close(uct_ze_relay_t *relay)
{
    unsigned none = 0;

    return atomic_compare_exchange_strong(&relay->users, &none,
                                          UCT_ZE_RELAY_CLOSED);
}
