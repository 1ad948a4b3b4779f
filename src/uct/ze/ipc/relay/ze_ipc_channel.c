/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_channel.h"
#include "ze_ipc_buffer.h"

#include <uct/ze/base/ze_pair.h>
#include <uct/ze/ipc/wire/ze_ipc_relay.h>

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

_Static_assert((UCT_ZE_RELAY_SLOTS == UCT_ZE_IPC_ORDER_SLOTS) &&
                       (UCT_ZE_RELAY_MAX_RUNS == UCT_ZE_IPC_ORDER_MAX_RUNS) &&
                       (UCT_ZE_RELAY_MAX_SEGMENTS == UCT_ZE_IPC_ORDER_MAX_ROWS),
               "an order holds a batch");

/* In seconds. A new buffer takes milliseconds to make and pin. */
#define UCT_ZE_IPC_CHANNEL_IDLE 5.0

/* In seconds, between the requests to an owner that has no room */
#define UCT_ZE_IPC_CHANNEL_MIN_PAUSE 1e-3
#define UCT_ZE_IPC_CHANNEL_MAX_PAUSE 0.1

typedef struct {
    uct_ze_relay_t super;
    uct_ze_iface_t *iface;
    ucs_list_link_t link; /* in its interface, the one used last first */

    /* What it joins */
    uct_ze_ipc_exporter_t owner;
    uct_ze_ipc_object_t remote; /* of any key; zero for host memory */
    const uct_ze_device_t *local;
    int is_local_on_gpu;
    uct_ze_error_t cause; /* for which the first key was not imported */

    uct_ze_method_t method;
    uct_ze_ipc_buffer_t buffer;
    uct_ze_ipc_line_t line; /* whose socket is -1 while it has none */
    uct_ze_error_t error;   /* that has ended it */
    atomic_int is_retired;  /* it takes no further operation */
    unsigned ordered;       /* a bit for each slot that has an order */
    uint8_t answers[UCT_ZE_RELAY_SLOTS]; /* 0 until the order's report */
    double pause;                        /* while it waits for a buffer */
    double next_request;

    /* For the watch */
    ucs_list_link_t watched; /* from its buffer's making to its return */
    atomic_int was_used;
    double idle_since;
    int is_closed;
} uct_ze_ipc_channel_t;

pthread_mutex_t uct_ze_ipc_channels_lock = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(uct_ze_ipc_channels);

/* An owner that runs again finds the socket shut, and drops our orders. */
static void uct_ze_ipc_channel_end(uct_ze_ipc_channel_t *channel,
                                   uct_ze_error_t error)
{
    channel->error      = error;
    channel->is_retired = 1;
    shutdown(channel->line.sock, SHUT_RDWR);
}

/* What fails is tried again at the next poll, which also finds a hangup. */
static void uct_ze_ipc_channel_send(uct_ze_ipc_channel_t *channel,
                                    const uct_ze_batch_t *batch)
{
    const uct_ze_ipc_order_t head = {batch->relay_slot, batch->runs[0].is_get,
                                     batch->num_runs, batch->num_segments};
    size_t size                   = uct_ze_ipc_order_size(&head);
    uct_ze_ipc_order_t *order     = ucs_malloc(size, "ze_ipc_order");

    if (order == NULL) {
        return;
    }

    *order = head;
    for (unsigned i = 0; i < batch->num_runs; ++i) {
        const uct_ze_ipc_key_t *key = batch->runs[i].ref->key;

        uct_ze_ipc_order_runs(order)[i] =
                (uct_ze_ipc_run_t){key->ticket, batch->runs[i].count};
    }
    for (unsigned i = 0; i < batch->num_segments; ++i) {
        const uct_ze_segment_t *segment = &batch->segments[i];

        uct_ze_ipc_order_rows(order)[i] = (uct_ze_ipc_row_t){
                order->is_get ? segment->src : segment->dst, segment->length};
    }

    if (send(channel->line.sock, order, size, MSG_DONTWAIT | MSG_NOSIGNAL) >=
        0) {
        channel->ordered |= 1U << order->slot;
    }
    ucs_free(order);
}

static void uct_ze_ipc_channel_poll(uct_ze_ipc_channel_t *channel)
{
    uct_ze_ipc_report_t report;
    uct_ze_ipc_message_t message = {.data = &report, .length = sizeof(report)};
    uct_ze_error_t error = uct_ze_ipc_line_poll(&channel->line, &message);

    if (error == UCT_ZE_ERR_BUSY) {
        return;
    }

    uct_ze_ipc_message_close_fds(&message);
    if (error != UCT_ZE_OK) {
        uct_ze_ipc_channel_end(channel, error);
    } else if ((message.length != sizeof(report)) ||
               (report.slot >= UCT_ZE_RELAY_SLOTS) || (report.answer == 0)) {
        uct_ze_ipc_channel_end(channel, UCT_ZE_ERR_PROTOCOL);
    } else if (report.answer == UCT_ZE_IPC_LATER) {
        channel->is_retired = 1;
    } else if (channel->ordered & (1U << report.slot)) {
        channel->answers[report.slot] = report.answer;
    }
}

static ucs_status_t uct_ze_ipc_channel_fail(const uct_ze_ipc_channel_t *channel,
                                            const uct_ze_batch_t *batch,
                                            uct_ze_error_t error)
{
    ucs_log_level_t level = (error == UCT_ZE_ERR_GONE) ? UCS_LOG_LEVEL_DIAG :
                                                         UCS_LOG_LEVEL_ERROR;

    if (batch->runs[0].sequence->status == UCS_OK) {
        UCT_ZE_LOG_ERROR(level, error,
                         "ze_ipc: process %u did not relay a transfer",
                         channel->owner.pid);
    }
    return uct_ze_errors[error].status;
}

static ucs_status_t uct_ze_ipc_channel_ask(uct_ze_relay_t *relay,
                                           const uct_ze_batch_t *batch)
{
    uct_ze_ipc_channel_t *channel = ucs_derived_of(relay, uct_ze_ipc_channel_t);
    uint8_t *answer               = &channel->answers[batch->relay_slot];
    unsigned bit                  = 1U << batch->relay_slot;
    uct_ze_error_t error;

    if (channel->ordered == 0) {
        channel->line.last_poll = uct_ze_seconds();
    }
    if (!(channel->ordered & bit) && (channel->error == UCT_ZE_OK)) {
        uct_ze_ipc_channel_send(channel, batch);
    }
    if ((*answer == 0) && (channel->error == UCT_ZE_OK)) {
        uct_ze_ipc_channel_poll(channel);
    }
    if ((*answer == 0) && (channel->error == UCT_ZE_OK)) {
        return UCS_INPROGRESS;
    }

    error = channel->error;
    if (*answer != 0) {
        error = uct_ze_ipc_error_of(*answer, UCT_ZE_ERR_PEER_COPY);
    }
    channel->ordered &= ~bit;
    *answer = 0;
    if (error == UCT_ZE_OK) {
        return UCS_OK;
    }

    /* The owner ends the channel after a hang, and other endpoints share it. */
    channel->is_retired |= error == UCT_ZE_ERR_PEER_COPY;
    return uct_ze_ipc_channel_fail(channel, batch, error);
}

static void uct_ze_ipc_channel_set_up(uct_ze_ipc_channel_t *channel,
                                      const uct_ze_ipc_key_t *key)
{
    const uct_ze_ipc_buffer_t *buffer = &channel->buffer;
    int is_on_gpu                     = buffer->place == UCT_ZE_IPC_ON_GPU;

    channel->super.buffer    = buffer->address;
    channel->super.slot_size = buffer->size / UCT_ZE_RELAY_SLOTS;
    channel->method.kind     = uct_ze_ipc_buffer_copy_kind(buffer);
    if (!channel->is_local_on_gpu) {
        channel->method.kind =
                ucs_max(channel->method.kind, UCT_ZE_KIND_PINNED);
    }
    channel->method.is_cross_card =
            is_on_gpu && (channel->local->card != channel->remote.card);
    uct_ze_ipc_key_note_path(key, UCT_ZE_STATUS_RELAYED);
    ucs_debug("ze_ipc: process %u relays through %zu bytes of %s memory",
              key->exporter.pid, buffer->size, is_on_gpu ? "device" : "host");

    pthread_mutex_lock(&uct_ze_ipc_channels_lock);
    channel->idle_since = uct_ze_coarse_seconds();
    ucs_list_add_tail(&uct_ze_ipc_channels, &channel->watched);
    pthread_mutex_unlock(&uct_ze_ipc_channels_lock);
}

/* Takes the call's socket, and the buffer that came on it. */
static uct_ze_error_t uct_ze_ipc_channel_accept(uct_ze_ipc_channel_t *channel,
                                                const uct_ze_ipc_key_t *key,
                                                uct_ze_ipc_call_t *call)
{
    const uct_ze_fds_t fds = uct_ze_ipc_call_fds(call);
    uct_ze_error_t error   = uct_ze_ipc_buffer_open(
            &channel->buffer, channel->local, &call->reply.offer, &fds);

    uct_ze_ipc_call_end(call);
    if ((error == UCT_ZE_OK) && (channel->buffer.place == UCT_ZE_IPC_ON_GPU)) {
        error = uct_ze_ipc_probe_pair(key, channel->remote.card,
                                      channel->local);
    }
    if (error != UCT_ZE_OK) {
        uct_ze_ipc_buffer_release_soon(&channel->buffer);
        close(call->line.sock);
        return error;
    }

    channel->line = call->line;
    uct_ze_ipc_channel_set_up(channel, key);
    return UCT_ZE_OK;
}

/*
 * Asks for ever lesser places, until we can use the buffer. With peer access,
 * one on the owner's GPU saves a crossing. Two CPUs need only a file.
 */
static uct_ze_error_t uct_ze_ipc_channel_connect(uct_ze_ipc_channel_t *channel,
                                                 const uct_ze_ipc_key_t *key,
                                                 int may_use_gpu)
{
    const uct_ze_ipc_object_t *remote = &channel->remote;
    int place                         = UCT_ZE_IPC_IN_DRIVER;
    uct_ze_error_t error;

    if (key->is_host && (channel->local == NULL)) {
        place = UCT_ZE_IPC_IN_FILE;
    } else if (may_use_gpu && !key->is_host &&
               (uct_ze_pair_check(channel->local, remote->card,
                                  uct_ze_ipc_object_owner(remote)) ==
                UCT_ZE_OK)) {
        place = UCT_ZE_IPC_ON_GPU;
    }

    do {
        uct_ze_ipc_call_t call = {.cause = channel->cause};

        error = uct_ze_ipc_call(&call, key, UCT_ZE_IPC_ASK_CHANNEL, place);
        if (error != UCT_ZE_OK) {
            return error;
        }

        place = call.reply.offer.place;
        error = uct_ze_ipc_channel_accept(channel, key, &call);
        if (place == UCT_ZE_IPC_ON_GPU) {
            if (!uct_ze_error_is_of_pair(error)) {
                return error;
            }
            uct_ze_pair_report(channel->local, remote->card, error);
        }
    } while ((error != UCT_ZE_OK) && (--place >= UCT_ZE_IPC_IN_FILE));
    return error;
}

/* With the lock. Returns whether it is closed, which a user prevents. */
static int uct_ze_ipc_channel_try_close(uct_ze_ipc_channel_t *channel)
{
    if (channel->is_closed || !uct_ze_relay_try_close(&channel->super)) {
        return channel->is_closed;
    }

    channel->is_closed  = 1;
    channel->is_retired = 1;
    ucs_list_del(&channel->watched);
    if (!channel->super.is_stuck) {
        uct_ze_ipc_buffer_release_soon(&channel->buffer);
    }
    if (channel->line.sock >= 0) {
        shutdown(channel->line.sock, SHUT_RDWR);
        close(channel->line.sock);
    }
    return 1;
}

/* Frees the retired that it can. Returns whether any waits for its buffer. */
static int uct_ze_ipc_channel_sweep(uct_ze_iface_t *iface)
{
    uct_ze_ipc_channel_t *channel, *next;
    int any_waits = 0;

    pthread_mutex_lock(&uct_ze_ipc_channels_lock);
    ucs_list_for_each_safe (channel, next, &iface->channels, link) {
        if (channel->is_retired && uct_ze_ipc_channel_try_close(channel)) {
            ucs_list_del(&channel->link);
            ucs_free(channel);
        } else {
            any_waits |= channel->super.buffer == 0;
        }
    }
    pthread_mutex_unlock(&uct_ze_ipc_channels_lock);
    return any_waits;
}

void uct_ze_ipc_channel_close_all(uct_ze_iface_t *iface)
{
    uct_ze_ipc_channel_t *channel;

    ucs_list_for_each (channel, &iface->channels, link) {
        channel->is_retired = 1;
    }
    uct_ze_ipc_channel_sweep(iface);
}

/* Its batches were cut for any buffer in host memory. */
static ucs_status_t uct_ze_ipc_channel_ask_buffer(uct_ze_relay_t *relay,
                                                  const uct_ze_batch_t *batch)
{
    uct_ze_ipc_channel_t *channel = ucs_derived_of(relay, uct_ze_ipc_channel_t);
    uct_ze_error_t error          = channel->error;

    if (batch->runs[0].sequence->status != UCS_OK) {
        return batch->runs[0].sequence->status;
    }
    if (uct_ze_seconds() < channel->next_request) {
        return UCS_INPROGRESS;
    }

    if (error == UCT_ZE_OK) {
        uct_ze_ipc_channel_sweep(channel->iface);
        error = uct_ze_ipc_channel_connect(channel, batch->runs[0].ref->key, 0);
    }
    if (error == UCT_ZE_ERR_BUSY) {
        channel->pause =
                ucs_min(2 * channel->pause, UCT_ZE_IPC_CHANNEL_MAX_PAUSE);
        channel->next_request = uct_ze_seconds() + channel->pause;
        return UCS_INPROGRESS;
    }
    if (error == UCT_ZE_OK) {
        return UCS_OK;
    }

    if (uct_ze_errors[error].effect == UCT_ZE_FAIL_ENDPOINT) {
        uct_ze_ipc_channel_end(channel, error);
    }
    return uct_ze_ipc_channel_fail(channel, batch, error);
}

/*
 * Batches start in order. So none that has a buffer may queue behind one that
 * waits for its own, or workers could hold all the room and wait for more.
 */
static UCS_F_NOINLINE uct_ze_error_t
uct_ze_ipc_channel_open(uct_ze_iface_t *iface, const uct_ze_ipc_rkey_t *rkey,
                        const uct_ze_memory_t *local, uct_ze_method_t *method)
{
    uct_ze_ipc_channel_t *channel =
            ucs_calloc(1, sizeof(*channel), "ze_ipc_channel");
    uct_ze_error_t error = UCT_ZE_ERR_BUSY;

    if (channel == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }

    *channel = (uct_ze_ipc_channel_t){
            .super = {.slot_size =
                              UCT_ZE_IPC_MIN_RELAY_SIZE / UCT_ZE_RELAY_SLOTS,
                      .users      = 1,
                      .ask_buffer = uct_ze_ipc_channel_ask_buffer,
                      .ask_owner  = uct_ze_ipc_channel_ask},
            .iface = iface,
            .owner = rkey->key.exporter,
            .local = local->device,
            .is_local_on_gpu = local->type == UCS_MEMORY_TYPE_ZE_DEVICE,
            .method = {local->device, &channel->super, UCT_ZE_KIND_PAGEABLE, 0},
            .line   = {.sock = -1},
            .pause  = UCT_ZE_IPC_CHANNEL_MIN_PAUSE};
    ucs_list_head_init(&channel->watched);
    if (rkey->mapping != NULL) {
        channel->remote = rkey->mapping->imports.object;
        channel->cause  = rkey->mapping->imports.refusal;
    }

    if (!uct_ze_ipc_channel_sweep(iface)) {
        UCT_ZE_GATE_CALL_OUT(&iface->engine, error = uct_ze_ipc_channel_connect(
                                                     channel, &rkey->key,
                                                     channel->is_local_on_gpu));
    }
    if (error == UCT_ZE_ERR_BUSY) {
        uct_ze_ipc_channel_close_all(iface);
    } else if (error != UCT_ZE_OK) {
        ucs_free(channel);
        return error;
    }

    ucs_list_add_head(&iface->channels, &channel->link);
    *method = channel->method;
    return UCT_ZE_OK;
}

static int uct_ze_ipc_channel_joins(const uct_ze_ipc_channel_t *channel,
                                    const uct_ze_ipc_rkey_t *rkey,
                                    const uct_ze_memory_t *local)
{
    static const ze_device_uuid_t host;
    const void *remote = &host;

    if (rkey->mapping != NULL) {
        remote = &rkey->mapping->imports.object.device;
    }
    return (channel->owner.id == rkey->key.exporter.id) &&
           (channel->local == local->device) &&
           (channel->is_local_on_gpu ==
            (local->type == UCS_MEMORY_TYPE_ZE_DEVICE)) &&
           (memcmp(&channel->remote.device, remote, sizeof(host)) == 0);
}

uct_ze_error_t
uct_ze_ipc_channel_find(uct_ze_iface_t *iface, const uct_ze_ipc_rkey_t *rkey,
                        const uct_ze_memory_t *local, uct_ze_method_t *method)
{
    uct_ze_ipc_channel_t *channel;

    ucs_list_for_each (channel, &iface->channels, link) {
        if (uct_ze_ipc_channel_joins(channel, rkey, local) &&
            !channel->is_retired && !channel->super.is_stuck &&
            uct_ze_relay_try_use(&channel->super)) {
            if (iface->channels.next != &channel->link) {
                ucs_list_del(&channel->link);
                ucs_list_add_head(&iface->channels, &channel->link);
            }
            atomic_store_explicit(&channel->was_used, 1, memory_order_relaxed);
            *method = channel->method;
            return UCT_ZE_OK;
        }
    }

    if (!uct_ze_ipc_rkey_may_relay(rkey)) {
        return UCT_ZE_ERR_NO_IMPORT;
    }
    return uct_ze_ipc_channel_open(iface, rkey, local, method);
}

/* An owner has nothing to say to an idle channel but that it should go. */
void uct_ze_ipc_channel_watch(void)
{
    double now = uct_ze_coarse_seconds();
    uct_ze_ipc_channel_t *channel, *next;

    pthread_mutex_lock(&uct_ze_ipc_channels_lock);
    ucs_list_for_each_safe (channel, next, &uct_ze_ipc_channels, watched) {
        struct pollfd news = {.fd = channel->line.sock, .events = POLLIN};

        if (atomic_exchange(&channel->was_used, 0)) {
            channel->idle_since = now;
        }
        if (channel->is_retired ||
            (now - channel->idle_since > UCT_ZE_IPC_CHANNEL_IDLE) ||
            ((channel->super.users == 0) && (poll(&news, 1, 0) > 0))) {
            uct_ze_ipc_channel_try_close(channel);
        }
    }
    pthread_mutex_unlock(&uct_ze_ipc_channels_lock);
}

/* The child has no mapping of a host buffer, so no half may start there. */
void uct_ze_ipc_channel_disown(void)
{
    uct_ze_ipc_channel_t *channel;

    ucs_list_for_each (channel, &uct_ze_ipc_channels, watched) {
        close(channel->line.sock);
        channel->line.sock      = -1;
        channel->error          = UCT_ZE_ERR_GONE;
        channel->super.is_stuck = 1;
        memset(channel->answers, 0, sizeof(channel->answers));
    }
}
