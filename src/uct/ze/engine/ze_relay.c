#include "ze_relay.h"
#include "ze_objects.h"

#define UCT_ZE_RELAY_LOCAL_SLOT_SIZE (4UL << 20)

#define UCT_ZE_RELAY_FULL   UCS_MASK(UCT_ZE_RELAY_SLOTS)
#define UCT_ZE_RELAY_CLOSED UCS_BIT(UCT_ZE_RELAY_SLOTS)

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

int uct_ze_relay_has_room(const uct_ze_relay_t *relay)
{
    return relay->slots != UCT_ZE_RELAY_FULL;
}

ucs_status_t uct_ze_relay_take(uct_ze_relay_t *relay, unsigned *slot_p)
{
    unsigned slots = relay->slots;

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

    /* No other thread changes the bits, unless it closes the relay. */
    ucs_assert(slots != UCT_ZE_RELAY_FULL);
    *slot_p = __builtin_ctz(~slots);
    return (!(slots & UCT_ZE_RELAY_CLOSED) &&
            atomic_compare_exchange_strong(&relay->slots, &slots,
                                           slots | UCS_BIT(*slot_p))) ?
                   UCS_OK :
                   UCS_ERR_CONNECTION_RESET;
}

void uct_ze_relay_give_back(uct_ze_relay_t *relay, unsigned slot)
{
    relay->slots &= ~(1U << slot);
}

int uct_ze_relay_try_close(uct_ze_relay_t *relay)
{
    unsigned none = 0;

    return atomic_compare_exchange_strong(&relay->slots, &none,
                                          UCT_ZE_RELAY_CLOSED);
}
