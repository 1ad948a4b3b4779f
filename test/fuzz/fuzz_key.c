/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Unpacks and uses altered keys of a live exporter. */

#include "fuzz.h"

#include <uct/ze/ipc/wire/ze_ipc_config.h>

static fuzz_keys_t keys;

void fuzz_start(void)
{
    keys = fuzz_export_in_child();
    fuzz_open();
    FUZZ_CHECK(fuzz_get(&keys.buffer, keys.buffer.base, 0) == FUZZ_RIGHT_BYTES);
}

void fuzz_one(fuzz_input_t *input)
{
    uint8_t flags                   = fuzz_byte(input);
    size_t offset                   = fuzz_byte(input) * 1024UL;
    const uct_ze_ipc_key_t *genuine = (flags & 1) ? &keys.range : &keys.buffer;
    uct_ze_ipc_key_t key            = *genuine;
    fuzz_outcome_t outcome;

    /* No input may lead to a process or a socket that is not ours. */
    fuzz_alter(input, &key, sizeof(key));
    key.exporter.pid = genuine->exporter.pid;
    key.exporter.id  = (flags & 2) ? 0 : genuine->exporter.id;
    if (!(flags & 4)) {
        key.checksum = uct_ze_ipc_key_checksum(&key);
    }

    uct_ze_ipc_config.route = (flags >> 3) % UCT_ZE_IPC_ROUTE_LAST;
    outcome                 = fuzz_get(&key, keys.buffer.base, offset);

    if (key.checksum != uct_ze_ipc_key_checksum(&key)) {
        FUZZ_CHECK(outcome == FUZZ_NOT_UNPACKED);
    }

    FUZZ_CHECK(outcome != FUZZ_WRONG_BYTES);
    FUZZ_CHECK((outcome == FUZZ_RIGHT_BYTES) || (offset >= FUZZ_BUFFER_SIZE) ||
               (memcmp(&key, genuine, sizeof(key)) != 0));
    fuzz_check_fds();
}
