/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Sends altered orders to our own relay, and checks what it has copied. */

#include "fuzz.h"

#include <uct/ze/engine/ze_relay.h>
#include <uct/ze/ipc/import/ze_ipc_fetch.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/ipc/wire/ze_ipc_relay.h>

#include <errno.h>
#include <sys/mman.h>

#define FUZZ_RUNS 2
#define FUZZ_ROWS 3

typedef struct {
    uct_ze_ipc_order_t order;
    uct_ze_ipc_run_t runs[FUZZ_RUNS];
    uct_ze_ipc_row_t rows[FUZZ_ROWS];
} UCS_S_PACKED fuzz_order_t;

static fuzz_keys_t keys;
static int channel = -1;
static uint8_t *buffer;

void fuzz_start(void)
{
    keys                         = fuzz_export();
    uct_ze_ipc_config.relay_size = UCT_ZE_IPC_MIN_RELAY_SIZE;
}

static void fuzz_connect(void)
{
    uct_ze_ipc_call_t call = {0};

    FUZZ_CHECK(uct_ze_ipc_call(&call, &keys.buffer, UCT_ZE_IPC_ASK_CHANNEL,
                               0) == UCT_ZE_OK);
    channel = call.line.sock;
    buffer  = mmap(buffer, call.reply.offer.size, PROT_READ | PROT_WRITE,
                   MAP_SHARED | ((buffer != NULL) ? MAP_FIXED : 0),
                   call.message.fds[0], 0);
    FUZZ_CHECK(buffer != MAP_FAILED);
    uct_ze_ipc_call_end(&call);
}

/* Returns 0 if the owner hung up. */
static uint8_t fuzz_send(const void *order, size_t length)
{
    uct_ze_ipc_report_t report;

    send(channel, order, length, MSG_NOSIGNAL);
    if (TEMP_FAILURE_RETRY(recv(channel, &report, sizeof(report), 0)) <= 0) {
        close(channel);
        channel = -1;
        return 0;
    }
    return report.answer;
}

/* Whatever the owner has carried out was the key's to ask for. */
static void fuzz_check_granted(uct_ze_ipc_order_t *order)
{
    const uint8_t *at = buffer + (order->slot * UCT_ZE_IPC_MIN_RELAY_SIZE /
                                  UCT_ZE_RELAY_SLOTS);

    for (unsigned i = 0; i < order->num_runs; ++i) {
        FUZZ_CHECK(memcmp(&uct_ze_ipc_order_runs(order)[i].ticket,
                          &keys.buffer.ticket,
                          sizeof(keys.buffer.ticket)) == 0);
    }
    for (unsigned i = 0; i < order->num_rows; ++i) {
        uct_ze_ipc_row_t row = uct_ze_ipc_order_rows(order)[i];
        uint64_t offset      = row.address - keys.buffer.base;

        FUZZ_CHECK((offset < FUZZ_BUFFER_SIZE) &&
                   (row.length <= FUZZ_BUFFER_SIZE - offset));
        FUZZ_CHECK(fuzz_has_pattern(at, offset, row.length));
        at += uct_ze_relay_space(row.length);
    }
}

void fuzz_one(fuzz_input_t *input)
{
    const uint64_t base   = keys.buffer.base;
    fuzz_order_t order[2] = {
            {{0, 1, FUZZ_RUNS, FUZZ_ROWS},
             {{keys.buffer.ticket, 1}, {keys.buffer.ticket, FUZZ_ROWS - 1}},
             {{base, 1},
              {base + 100, 1000},
              {base + FUZZ_BUFFER_SIZE - 8, 8}}}};
    int is_altered = fuzz_alter(input, order, sizeof(*order));
    size_t length  = (sizeof(*order) + fuzz_byte(input)) % sizeof(order);
    uint8_t answer;

    /* A put passes the same checks, and would spoil the pattern. */
    order->order.is_get |= 1;
    if (channel < 0) {
        fuzz_connect();
    }

    answer = fuzz_send(order, length);
    FUZZ_CHECK(is_altered || (length != sizeof(*order)) ||
               (answer == UCT_ZE_IPC_GRANTED));
    if (answer == UCT_ZE_IPC_GRANTED) {
        fuzz_check_granted((void *)order);
    }
    fuzz_check_fds();
}
