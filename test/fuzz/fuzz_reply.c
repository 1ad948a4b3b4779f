/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Imports from a stand-in exporter, which answers as the input says. */

#include "fuzz.h"

#include <uct/ze/ipc/import/ze_ipc_fetch.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/ipc/wire/ze_ipc_table.h>

#include <fcntl.h>
#include <sys/mman.h>

static fuzz_keys_t keys;
static uct_ze_ipc_reply_t genuine;
static int fds[7]; /* the table's two and the buffer's, and wrong ones */

/* The importer waits while the stand-in uses these. */
static fuzz_input_t *_Atomic script;
static _Atomic int was_honest, has_forged;

static void fuzz_answer(const uct_ze_ipc_request_t *request, int client)
{
    uct_ze_ipc_reply_t reply[2]  = {genuine};
    uct_ze_ipc_message_t message = {.data = reply};
    const unsigned due           = 3;

    if (fuzz_alter(script, reply, sizeof(*reply))) {
        was_honest = 0;
        if (fuzz_byte(script) % 4 != 1) {
            reply->key.checksum = uct_ze_ipc_key_checksum(&reply->key);
            reply->checksum     = uct_ze_ipc_reply_checksum(reply);
        }
        has_forged |= reply->checksum == uct_ze_ipc_reply_checksum(reply);
    }

    message.length =
            (sizeof(*reply) + fuzz_byte(script)) % (sizeof(*reply) + 8);
    message.num_fds = (due + fuzz_byte(script)) % (UCT_ZE_IPC_MAX_FDS + 1);
    was_honest &=
            (message.length == sizeof(*reply)) && (message.num_fds == due);
    for (unsigned i = 0; i < message.num_fds; ++i) {
        message.fds[i] =
                fds[(i + fuzz_byte(script)) % ucs_static_array_size(fds)];
        was_honest &= message.fds[i] == fds[i];
    }
    FUZZ_CHECK(uct_ze_ipc_socket_send(client, &message, 0) == 0);
}

static void fuzz_adopt(uct_ze_ipc_key_t *key, uint64_t id,
                       uct_ze_ipc_table_t *table)
{
    key->exporter.id                  = id;
    key->checksum                     = uct_ze_ipc_key_checksum(key);
    table->entries[key->ticket.entry] = key->ticket.serial;
}

void fuzz_start(void)
{
    static uct_ze_ipc_table_t table;
    uct_ze_ipc_call_t real = {0};
    uint64_t id;

    /* The memory is a real exporter's, whose table is then a wrong one. */
    keys = fuzz_export_in_child();
    fuzz_open();
    uct_ze_ipc_config.route = UCT_ZE_IPC_ROUTE_SOCKET;
    FUZZ_CHECK(uct_ze_ipc_call(&real, &keys.buffer, UCT_ZE_IPC_ASK_OPEN,
                               keys.buffer.base) == UCT_ZE_OK);
    FUZZ_CHECK((getentropy(&id, sizeof(id)) == 0) &&
               (uct_ze_ipc_table_create(&table, id) == 0));
    keys.buffer.range_entry  = keys.range.ticket.entry;
    keys.buffer.range_serial = keys.range.ticket.serial;
    fuzz_adopt(&keys.buffer, id, &table);
    fuzz_adopt(&keys.range, id, &table);
    genuine          = real.reply;
    genuine.key      = keys.buffer;
    genuine.checksum = uct_ze_ipc_reply_checksum(&genuine);

    fds[0] = table.fds[0];
    fds[1] = table.fds[1];
    fds[2] = real.message.fds[2];
    fds[3] = real.message.fds[0];
    fds[4] = open("/dev/null", O_RDWR);
    fds[5] = memfd_create("empty", 0);
    fds[6] = socket(AF_UNIX, SOCK_STREAM, 0);
    fuzz_stand_in(id, fuzz_answer);
}

void fuzz_one(fuzz_input_t *input)
{
    const uct_ze_ipc_key_t *key =
            (fuzz_byte(input) % 2) ? &keys.range : &keys.buffer;
    size_t offset = (fuzz_byte(input) * 1024UL) % FUZZ_BUFFER_SIZE;
    fuzz_outcome_t outcome;

    script     = input;
    was_honest = 1;
    has_forged = 0;
    outcome    = fuzz_get(key, keys.buffer.base, offset);

    /* An exporter may describe its own memory as it likes. */
    FUZZ_CHECK(!was_honest || (outcome == FUZZ_RIGHT_BYTES));
    FUZZ_CHECK(has_forged || (outcome != FUZZ_WRONG_BYTES));
    fuzz_check_fds();
}
