/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Packed keys of ze_ipc, for tests that change them. */

#ifndef TEST_KEYS_H
#define TEST_KEYS_H

#include "uct.h"

#include <uct/ze/ipc/wire/ze_ipc_key.h>

/* Makes the checksum anew, as a forger would. */
inline std::string
altered(std::string packed,
        const std::function<void(uct_ze_ipc_key_t &)> &change)
{
    auto &key = *reinterpret_cast<uct_ze_ipc_key_t *>(packed.data());

    change(key);
    key.checksum = uct_ze_ipc_key_checksum(&key);
    return packed;
}

/* Rank 0 gets the key of one buffer without unpacking it. */
inline void
run_with_key(const std::function<void(Uct &, uint64_t address,
                                      const std::string &packed)> &body,
             const Environment &environment = {})
{
    auto import = [&](const Rank &rank) {
        Gpu gpu(0);
        Uct uct("ze_ipc");

        uct.connect(rank);
        auto address = rank.receive<uint64_t>();
        body(uct, address, rank.receive_bytes());
        rank.meet();
    };
    auto offer = [&](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, 4 * MiB, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct.offer(rank, buffer);
        rank.meet();
    };

    run_ranks({import, offer}, environment);
}

#endif
