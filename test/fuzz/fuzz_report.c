/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Gets through a stand-in owner, whose offer and report are as the input says.
 */

#include "fuzz.h"

#include <uct/ze/ipc/import/ze_ipc_fetch.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/ipc/wire/ze_ipc_relay.h>
#include <uct/ze/ipc/wire/ze_ipc_table.h>

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

static uct_ze_ipc_key_t key = {.version  = UCT_ZE_IPC_VERSION,
                               .exporter = {.can_relay = 1},
                               .object   = UCT_ZE_IPC_OBJECT_HOST,
                               .ticket   = {UCT_ZE_IPC_ENTRY_FIRST_GRANT, 1},
                               .base     = FUZZ_BUFFER_SIZE,
                               .size     = FUZZ_BUFFER_SIZE,
                               .is_host  = 1};
static int fds[4]; /* the buffer's, and wrong ones */
static uint8_t *buffer;

/* The initiator waits while the stand-in uses these. */
static fuzz_input_t *_Atomic script;
static _Atomic int was_honest;

/* All that the input decides comes before the first answer. */
static void fuzz_serve_channel(int client)
{
    uct_ze_ipc_reply_t reply = {.answer = UCT_ZE_IPC_GRANTED,
                                .offer  = {.size = UCT_ZE_IPC_MIN_RELAY_SIZE}};
    uct_ze_ipc_message_t message   = {.data = &reply, .length = sizeof(reply)};
    uct_ze_ipc_report_t reports[2] = {{UCT_ZE_IPC_GRANTED, 0}};
    size_t length = (sizeof(*reports) + fuzz_byte(script)) % sizeof(reports);
    static uct_ze_ipc_order_space_t space;

    was_honest &= !fuzz_alter(script, &reply.answer, sizeof(reply.answer));
    was_honest &= !fuzz_alter(script, &reply.offer, sizeof(reply.offer));
    reply.checksum = uct_ze_ipc_reply_checksum(&reply);
    was_honest &= !fuzz_alter(script, reports, sizeof(*reports));
    message.num_fds = (1 + fuzz_byte(script)) % (UCT_ZE_IPC_MAX_FDS + 1);
    was_honest &= (length == sizeof(*reports)) && (message.num_fds == 1);
    for (unsigned i = 0; i < message.num_fds; ++i) {
        message.fds[i] =
                fds[(i + fuzz_byte(script)) % ucs_static_array_size(fds)];
        was_honest &= message.fds[i] == fds[0];
    }

    FUZZ_CHECK(uct_ze_ipc_socket_send(client, &message, 0) == 0);
    if (TEMP_FAILURE_RETRY(recv(client, &space, sizeof(space), 0)) > 0) {
        const uct_ze_ipc_row_t *row = uct_ze_ipc_order_rows(&space.order);

        fuzz_pattern(buffer, row->address - key.base, row->length);
        send(client, reports, length, MSG_NOSIGNAL);
    }
}

static void fuzz_answer(const uct_ze_ipc_request_t *request, int client)
{
    uct_ze_ipc_reply_t yes             = {.answer = UCT_ZE_IPC_GRANTED};
    const uct_ze_ipc_message_t message = {.data = &yes, .length = sizeof(yes)};

    yes.checksum = uct_ze_ipc_reply_checksum(&yes);
    if (request->question == UCT_ZE_IPC_ASK_CHANNEL) {
        fuzz_serve_channel(client);
    } else {
        FUZZ_CHECK(uct_ze_ipc_socket_send(client, &message, 0) == 0);
    }
}

static int fuzz_file(size_t size, int seals)
{
    int fd = memfd_create("buffer", MFD_ALLOW_SEALING);

    FUZZ_CHECK((ftruncate(fd, (off_t)size) == 0) &&
               (fcntl(fd, F_ADD_SEALS, seals) == 0));
    return fd;
}

void fuzz_start(void)
{
    uint64_t id;

    fuzz_open();
    FUZZ_CHECK(getentropy(&id, sizeof(id)) == 0);
    key.exporter.id = id | 1;
    key.checksum    = uct_ze_ipc_key_checksum(&key);

    fds[0] = fuzz_file(UCT_ZE_IPC_MIN_RELAY_SIZE, F_SEAL_SHRINK);
    fds[1] = fuzz_file(UCT_ZE_IPC_MIN_RELAY_SIZE, 0);
    fds[2] = fuzz_file(0, F_SEAL_SHRINK);
    fds[3] = socket(AF_UNIX, SOCK_STREAM, 0);
    buffer = mmap(NULL, UCT_ZE_IPC_MIN_RELAY_SIZE, PROT_READ | PROT_WRITE,
                  MAP_SHARED, fds[0], 0);
    FUZZ_CHECK(buffer != MAP_FAILED);
    fuzz_stand_in(key.exporter.id, fuzz_answer);
}

void fuzz_one(fuzz_input_t *input)
{
    size_t offset          = (fuzz_byte(input) * 1024UL) % FUZZ_BUFFER_SIZE;
    uct_ze_ipc_call_t call = {0};
    fuzz_outcome_t outcome;

    /* The last input may have made us remember the owner as another user's. */
    FUZZ_CHECK(uct_ze_ipc_call(&call, &key, UCT_ZE_IPC_ASK_OPEN, key.base) ==
               UCT_ZE_OK);

    script     = input;
    was_honest = 1;
    outcome    = fuzz_get(&key, key.base, offset);
    FUZZ_CHECK(!was_honest || (outcome == FUZZ_RIGHT_BYTES));
    FUZZ_CHECK(outcome != FUZZ_WRONG_BYTES);
    fuzz_check_fds();
}
