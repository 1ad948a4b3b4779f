/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What the tests of the relay share. */

#ifndef TEST_RELAY_H
#define TEST_RELAY_H

#include <common/ucp.h>
#include <common/uct.h>

/* The owner's counters, which tell where the buffer was */
inline const char *const via_host = "bytes_via_host", *const via_gpu =
                                                              "bytes_via_gpu";

/*
 * Rank 0 gets and puts blocks of an odd size, one byte and one large piece,
 * while rank 1 calls nothing of UCX. The region has 600,600 bytes or more.
 */
void expect_relayed(Ucp &ucp, Region &region, const char *via);

/* Of the channels that this process serves */
inline unsigned long owner_counter(const char *name)
{
    return ze_tool_counter("ze_ipc_relay", name);
}

inline std::pair<uint32_t, uint32_t> card_of(ze_device_handle_t device)
{
    ze_pci_ext_properties_t pci = {};

    pci.stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES;
    MUST(zeDevicePciGetPropertiesExt(device, &pci));
    return {pci.address.domain, pci.address.bus};
}

/* For a test whose ranks use GPUs 0 and 1 */
inline void need_two_cards()
{
    ze_tool_gpu_t gpus[2];

    if (getenv("ZE_TEST_ONE_GPU_EACH") != nullptr) {
        return;
    }

    need_two_gpus();
    ze_tool_gpu_find(0, &gpus[0]);
    ze_tool_gpu_find(1, &gpus[1]);
    if (card_of(gpus[0].device) == card_of(gpus[1].device)) {
        skip_test("needs two cards, and GPUs 0 and 1 are tiles of one");
    }
}

/* Device memory on two cards then goes through a host buffer. */
inline Environment through_host(Environment environment = {})
{
    environment.emplace("UCX_ZE_STAGE_PAIRS", "all");
    return environment;
}

/* A body's peer: it offers one buffer, and sleeps until they meet. */
inline Body
owner_of(size_t size, ucs_memory_type_t type,
         const std::function<void(const Rank &, Uct &, Buffer &, uct_mem_h)>
                 &then)
{
    return [=](const Rank &rank) {
        need_two_cards();
        Gpu gpu(1);
        Buffer buffer(gpu, size, peer_seed, type);
        Uct uct("ze_ipc");

        uct.connect(rank);
        then(rank, uct, buffer, uct.offer(rank, buffer));
    };
}

inline Body initiator_of(size_t size,
                         const std::function<void(Initiator &)> &body)
{
    return [=](const Rank &rank) {
        need_two_cards();
        Initiator initiator(rank, size);

        body(initiator);
    };
}

#endif
