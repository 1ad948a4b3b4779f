/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Sends altered requests, with all sorts of descriptors, to our own server. */

#include "fuzz.h"

#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/status/ze_status.h>

#include <errno.h>
#include <fcntl.h>

static fuzz_keys_t keys;
static int server, odd_fds[3];

/* A channel that ends during exit() keeps its buffer, which looks leaked. */
static void fuzz_await_channels(void)
{
    uint64_t *bytes = &uct_ze_status_page->counters[UCT_ZE_STATUS_RELAY_BYTES];

    for (unsigned i = 0; __atomic_load_n(bytes, __ATOMIC_ACQUIRE) > 0; ++i) {
        FUZZ_CHECK(i < 60000);
        usleep(1000);
    }
}

void fuzz_start(void)
{
    struct sockaddr_un address;
    socklen_t length;

    keys                         = fuzz_export();
    uct_ze_ipc_config.relay_size = UCT_ZE_IPC_MIN_RELAY_SIZE;
    length = uct_ze_ipc_socket_address(NULL, keys.buffer.exporter.id, &address);
    server = socket(AF_UNIX, SOCK_DGRAM, 0);
    FUZZ_CHECK(server >= 0);
    FUZZ_CHECK(connect(server, (struct sockaddr *)&address, length) == 0);

    odd_fds[0] = open("/dev/null", O_RDWR);
    odd_fds[1] = socket(AF_UNIX, SOCK_STREAM, 0);
    odd_fds[2] = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    /* It runs before the plugin's own handler. */
    atexit(fuzz_await_channels);
}

/* Returns the answer, or 0 if the server hung up without one. */
static uint8_t fuzz_ask(uct_ze_ipc_message_t *request, unsigned reply_at,
                        uct_ze_ipc_reply_t *reply)
{
    uct_ze_ipc_message_t message = {.data = reply, .length = sizeof(*reply)};
    int pair[2];

    FUZZ_CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0);
    request->fds[reply_at] = pair[1];
    FUZZ_CHECK(uct_ze_ipc_socket_send(server, request, 0) == 0);
    close(pair[1]);

    *reply = (uct_ze_ipc_reply_t){0};
    if (TEMP_FAILURE_RETRY(recv(pair[0], reply, 1, MSG_PEEK)) > 0) {
        FUZZ_CHECK(uct_ze_ipc_socket_receive(pair[0], &message) == 0);
        FUZZ_CHECK(message.length == sizeof(*reply));
        FUZZ_CHECK((message.num_fds == 0) ||
                   (reply->answer == UCT_ZE_IPC_GRANTED));
        uct_ze_ipc_message_close_fds(&message);
    }
    close(pair[0]);
    return reply->answer;
}

static int fuzz_has_ticket(const uct_ze_ipc_request_t *request,
                           const uct_ze_ipc_key_t *key)
{
    return (request->version == UCT_ZE_IPC_VERSION) &&
           (memcmp(&request->ticket, &key->ticket, sizeof(key->ticket)) == 0);
}

static int fuzz_is_due(const uct_ze_ipc_request_t *request)
{
    if (fuzz_has_ticket(request, &keys.range)) {
        return (request->question == UCT_ZE_IPC_ASK_OPEN) &&
               uct_ze_ipc_key_has(&keys.buffer, request->argument);
    }
    if (!fuzz_has_ticket(request, &keys.buffer)) {
        return 0;
    }

    switch (request->question) {
    case UCT_ZE_IPC_ASK_OPEN:
        return request->argument == keys.buffer.base;
    case UCT_ZE_IPC_ASK_PROBE:
        return request->argument == 0;
    case UCT_ZE_IPC_ASK_CHANNEL:
        return request->argument <= UCT_ZE_IPC_ON_GPU;
    default:
        return 0;
    }
}

void fuzz_one(fuzz_input_t *input)
{
    uint8_t choice               = fuzz_byte(input);
    uint8_t question             = UCT_ZE_IPC_ASK_OPEN + (choice % 3);
    const uct_ze_ipc_key_t *key  = (choice & 0x80) ? &keys.range : &keys.buffer;
    uct_ze_ipc_request_t genuine = {
            UCT_ZE_IPC_VERSION,
            question,
            key->ticket,
            (question == UCT_ZE_IPC_ASK_OPEN) ? key->base : 0,
            {0}};
    uct_ze_ipc_request_t request[2] = {genuine};
    uct_ze_ipc_message_t message    = {.data = request};
    uct_ze_ipc_reply_t reply;
    int is_due;

    message.length  = (sizeof(genuine) + fuzz_byte(input)) % sizeof(request);
    message.num_fds = (1 + fuzz_byte(input)) % (UCT_ZE_IPC_MAX_FDS + 1);
    for (unsigned i = 0; i < message.num_fds; ++i) {
        message.fds[i] = odd_fds[fuzz_byte(input) % 3];
    }
    fuzz_alter(input, request, sizeof(genuine));

    is_due = fuzz_is_due(request);

    unsigned reply_at = fuzz_byte(input) % UCT_ZE_IPC_MAX_FDS;
    is_due &= (message.length == sizeof(genuine)) && (message.num_fds == 1) &&
              (reply_at == 0);
    FUZZ_CHECK((fuzz_ask(&message, reply_at, &reply) == UCT_ZE_IPC_GRANTED) ==
               is_due);
    FUZZ_CHECK(reply.key.base ==
               ((is_due && (request->question == UCT_ZE_IPC_ASK_OPEN)) ?
                        keys.buffer.base :
                        0));
    fuzz_check_fds();
}
