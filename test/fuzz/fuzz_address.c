/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Asks whether altered and truncated addresses are reachable, and connects. */

#include "fuzz.h"

#include <uct/ze/tl/ze_ep.h>

typedef struct {
    uint64_t machine;
    uct_ze_iface_addr_t iface;
} UCS_S_PACKED fuzz_address_t;

static uct_iface_h iface;
static fuzz_address_t genuine[2]; /* a sibling's, and our own */

void fuzz_start(void)
{
    for (unsigned i = 0; i < 2; ++i) {
        iface = fuzz_open();
        uct_iface_get_device_address(iface, (void *)&genuine[i]);
        uct_iface_get_address(iface, (void *)&genuine[i].iface);
    }
}

/* On the heap, where a read past its end shows */
static void *fuzz_truncate(const void *bytes, size_t length)
{
    return memcpy(malloc(length), bytes, length);
}

static void fuzz_connect(const uct_iface_is_reachable_params_t *peer)
{
    const uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE |
                                                  UCT_EP_PARAM_FIELD_DEV_ADDR |
                                                  UCT_EP_PARAM_FIELD_IFACE_ADDR,
                                    .iface      = iface,
                                    .dev_addr   = peer->device_addr,
                                    .iface_addr = peer->iface_addr};
    const uct_ep_is_connected_params_t same = {
            .field_mask = UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR,
            .iface_addr = peer->iface_addr};
    uct_ep_h ep;

    FUZZ_CHECK(uct_ep_create(&params, &ep) == UCS_OK);
    FUZZ_CHECK(uct_ze_ep_is_connected(ep, &same));
    uct_ep_destroy(ep);
}

void fuzz_one(fuzz_input_t *input)
{
    fuzz_address_t address                 = genuine[fuzz_byte(input) % 2];
    uct_iface_is_reachable_params_t params = {
            .field_mask = UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR |
                          UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR |
                          UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR_LENGTH |
                          UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH};
    size_t device_cut = fuzz_byte(input) % (sizeof(address.machine) + 1);
    size_t iface_cut  = fuzz_byte(input) % (sizeof(address.iface) + 1);

    fuzz_alter(input, &address, sizeof(address));
    if (fuzz_byte(input) % 2 == 0) {
        address.iface.checksum = uct_ze_address_checksum(&address.iface);
    }
    params.device_addr_length = sizeof(address.machine) - device_cut;
    params.iface_addr_length  = sizeof(address.iface) - iface_cut;
    params.device_addr = fuzz_truncate(&address, params.device_addr_length);
    params.iface_addr = fuzz_truncate(&address.iface, params.iface_addr_length);

    if (((uct_ze_iface_t *)iface)
                ->internal_ops.iface_is_reachable_v2(iface, &params)) {
        FUZZ_CHECK((device_cut == 0) && (iface_cut == 0) &&
                   (address.machine == genuine[0].machine) &&
                   (address.iface.version == UCT_ZE_ADDRESS_VERSION) &&
                   (address.iface.checksum ==
                    uct_ze_address_checksum(&address.iface)));
        fuzz_connect(&params);
    } else {
        FUZZ_CHECK((device_cut != 0) || (iface_cut != 0) ||
                   ((memcmp(&address, &genuine[0], sizeof(address)) != 0) &&
                    (memcmp(&address, &genuine[1], sizeof(address)) != 0)));
    }
    free((void *)params.device_addr);
    free((void *)params.iface_addr);
}
