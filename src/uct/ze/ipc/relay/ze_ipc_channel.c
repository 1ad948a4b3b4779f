#include "ze_ipc_channel.h"
#include "ze_ipc_buffer.h"

#include <uct/ze/base/ze_pair.h>
#include <uct/ze/ipc/import/ze_ipc_fetch.h>
#include <uct/ze/ipc/import/ze_ipc_rkey.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/ipc/wire/ze_ipc_relay.h>

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

_Static_assert((UCT_ZE_RELAY_SLOTS == UCT_ZE_IPC_ORDER_SLOTS) &&
                       (UCT_ZE_RELAY_MAX_RUNS == UCT_ZE_IPC_ORDER_MAX_RUNS) &&
                       (UCT_ZE_RELAY_MAX_SEGMENTS == UCT_ZE_IPC_ORDER_MAX_ROWS),
               "an order holds a batch");

/* No one gap between two polls counts for more of PEER_TIMEOUT than this. */
#define UCT_ZE_IPC_MAX_GAP_SHARE 0.25

struct uct_ze_ipc_channel {
    uct_ze_relay_t super;
    uct_ze_ipc_channel_t *next; /* of its endpoint */
    ucs_list_link_t link;       /* among all */

    /* What it joins */
    uct_ze_ipc_exporter_t owner;
    ze_device_uuid_t remote; /* zero for host memory */
    const uct_ze_device_t *local;
    int is_local_on_gpu;

    uct_ze_method_t method;
    uct_ze_ipc_buffer_t buffer;
    int sock;             /* -1 in a forked child */
    uct_ze_error_t error; /* that has ended it */
    unsigned ordered;     /* a bit for each slot that has an order */
    uint8_t answers[UCT_ZE_RELAY_SLOTS]; /* 0 until the order's report */
    double silence;                      /* in seconds, while orders are out */
    double last_poll;
    uct_ze_ipc_order_space_t message;
};

pthread_mutex_t uct_ze_ipc_channels_lock = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(uct_ze_ipc_channels);

/* An owner that runs again finds the socket shut, and drops our orders. */
static void uct_ze_ipc_channel_end(uct_ze_ipc_channel_t *channel,
                                   uct_ze_error_t error)
{
    channel->error = error;
    shutdown(channel->sock, SHUT_RDWR);
}

static void uct_ze_ipc_order_fill(uct_ze_ipc_order_t *order,
                                  const uct_ze_batch_t *batch)
{
    uct_ze_ipc_row_t *rows;

    *order = (uct_ze_ipc_order_t){batch->relay_slot, batch->runs[0].is_get,
                                  batch->num_runs, batch->num_segments};
    for (unsigned i = 0; i < batch->num_runs; ++i) {
        const uct_ze_ipc_rkey_t *rkey =
                ucs_container_of(batch->runs[i].hold, uct_ze_ipc_rkey_t, hold);

        uct_ze_ipc_order_runs(order)[i] =
                (uct_ze_ipc_run_t){rkey->key.ticket, batch->runs[i].count};
    }

    rows = uct_ze_ipc_order_rows(order);
    for (unsigned i = 0; i < batch->num_segments; ++i) {
        const uct_ze_segment_t *segment = &batch->segments[i];

        rows[i] = (uct_ze_ipc_row_t){
                order->is_get ? segment->src : segment->dst, segment->length};
    }
}

/* A socket that is full now is tried again at the next poll. */
static void uct_ze_ipc_channel_send(uct_ze_ipc_channel_t *channel,
                                    const uct_ze_batch_t *batch)
{
    uct_ze_ipc_order_t *order = (uct_ze_ipc_order_t *)channel->message.bytes;

    uct_ze_ipc_order_fill(order, batch);
    if (send(channel->sock, order, uct_ze_ipc_order_size(order),
             MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) {
        channel->ordered |= 1U << order->slot;
    } else if ((errno != EAGAIN) && (errno != ENOBUFS)) {
        uct_ze_ipc_channel_end(channel, UCT_ZE_ERR_GONE);
    }
}

/* Returns whether a report came. */
static int uct_ze_ipc_channel_receive(uct_ze_ipc_channel_t *channel)
{
    uct_ze_ipc_report_t report;
    ssize_t length = 0;

    /*
     * Linux looks for a message and then for a hangup, so it can report the end
     * although a last report came between the two.
     */
    for (int tries = 0; (tries < 2) && (length == 0); ++tries) {
        length = recv(channel->sock, &report, sizeof(report),
                      MSG_DONTWAIT | MSG_TRUNC);
    }
    if ((length < 0) && (errno == EAGAIN)) {
        return 0;
    }

    if (length <= 0) {
        uct_ze_ipc_channel_end(channel, UCT_ZE_ERR_GONE);
    } else if ((length != sizeof(report)) ||
               (report.slot >= UCT_ZE_RELAY_SLOTS) || (report.answer == 0)) {
        uct_ze_ipc_channel_end(channel, UCT_ZE_ERR_PROTOCOL);
    } else if ((report.answer != UCT_ZE_IPC_WORKING) &&
               (channel->ordered & (1U << report.slot))) {
        channel->answers[report.slot] = report.answer;
    }
    return 1;
}

/* Time in which we were stopped, or did not poll, is not the owner's fault. */
static void uct_ze_ipc_channel_poll(uct_ze_ipc_channel_t *channel)
{
    double timeout = uct_ze_ipc_config.peer_timeout;
    double now     = uct_ze_coarse_seconds();

    channel->silence += ucs_min(now - channel->last_poll,
                                timeout * UCT_ZE_IPC_MAX_GAP_SHARE);
    channel->last_poll = now;
    if (uct_ze_ipc_channel_receive(channel)) {
        channel->silence = 0;
    } else if (channel->silence > timeout) {
        uct_ze_ipc_channel_end(channel, UCT_ZE_ERR_SILENT);
    }
}

static uct_ze_error_t uct_ze_ipc_error_of_report(uint8_t answer)
{
    switch (answer) {
    case UCT_ZE_IPC_GRANTED:
        return UCT_ZE_OK;
    case UCT_ZE_IPC_WITHDRAWN:
        return UCT_ZE_ERR_WITHDRAWN;
    case UCT_ZE_IPC_HOLE:
        return UCT_ZE_ERR_HOLE;
    case UCT_ZE_IPC_OUTSIDE:
        return UCT_ZE_ERR_UNREGISTERED;
    default:
        return UCT_ZE_ERR_PEER_COPY;
    }
}

static ucs_status_t uct_ze_ipc_channel_ask(uct_ze_relay_t *relay,
                                           const uct_ze_batch_t *batch)
{
    uct_ze_ipc_channel_t *channel = ucs_derived_of(relay, uct_ze_ipc_channel_t);
    uint8_t *answer               = &channel->answers[batch->relay_slot];
    unsigned bit                  = 1U << batch->relay_slot;
    uct_ze_error_t error;

    if (channel->ordered == 0) {
        channel->last_poll = uct_ze_coarse_seconds();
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

    error = (*answer != 0) ? uct_ze_ipc_error_of_report(*answer) :
                             channel->error;
    channel->ordered &= ~bit;
    *answer = 0;
    if ((error != UCT_ZE_OK) && (batch->runs[0].sequence->status == UCS_OK)) {
        UCT_ZE_LOG_ERROR((error == UCT_ZE_ERR_GONE) ? UCS_LOG_LEVEL_DIAG :
                                                      UCS_LOG_LEVEL_ERROR,
                         error, "ze_ipc: process %u did not relay a transfer",
                         channel->owner.pid);
    }
    return uct_ze_errors[error].status;
}

static uct_ze_error_t uct_ze_ipc_channel_connect(uct_ze_ipc_channel_t *channel,
                                                 const uct_ze_ipc_key_t *key,
                                                 int wants_gpu)
{
    uct_ze_ipc_offer_t offer;
    uct_ze_fds_t fds;
    uct_ze_error_t error = uct_ze_ipc_fetch_channel(
            key, wants_gpu, &channel->sock, &offer, &fds);

    if (error != UCT_ZE_OK) {
        return error;
    }

    error = (offer.is_on_gpu && !wants_gpu) ?
                    UCT_ZE_ERR_PROTOCOL :
                    uct_ze_ipc_buffer_open(&channel->buffer, channel->local,
                                           &offer, &fds);
    uct_ze_fds_close(&fds);
    if ((error == UCT_ZE_OK) && offer.is_on_gpu) {
        error = uct_ze_ipc_probe_pair(key, channel->local, 1);
    }
    if (error != UCT_ZE_OK) {
        uct_ze_ipc_buffer_release_soon(&channel->buffer);
        close(channel->sock);
    }
    return error;
}

/*
 * With peer access, a buffer on the owner's GPU spares the link one crossing.
 */
static uct_ze_error_t
uct_ze_ipc_channel_connect_best(uct_ze_ipc_channel_t *channel,
                                const uct_ze_ipc_key_t *key)
{
    uct_ze_error_t error;

    if (channel->is_local_on_gpu && !key->is_host &&
        (uct_ze_pair_check(channel->local, key->object.card,
                           uct_ze_ipc_key_owner(key)) == UCT_ZE_OK)) {
        error = uct_ze_ipc_channel_connect(channel, key, 1);
        if (!uct_ze_error_is_of_pair(error)) {
            return error;
        }
        uct_ze_pair_report(channel->local, key->object.card, error);
    }
    return uct_ze_ipc_channel_connect(channel, key, 0);
}

static void uct_ze_ipc_channel_set_up(uct_ze_ipc_channel_t *channel,
                                      const uct_ze_ipc_key_t *key)
{
    const uct_ze_ipc_buffer_t *buffer = &channel->buffer;
    int is_on_gpu = buffer->kind == UCT_ZE_IPC_BUFFER_IMPORT;

    channel->super.buffer    = buffer->address;
    channel->super.slot_size = buffer->size / UCT_ZE_RELAY_SLOTS;
    channel->super.ask_owner = uct_ze_ipc_channel_ask;
    channel->method          = (uct_ze_method_t){
            channel->local, &channel->super,
            ucs_max(uct_ze_ipc_buffer_copy_kind(buffer),
                    channel->is_local_on_gpu ? UCT_ZE_KIND_SMALL :
                                               UCT_ZE_KIND_PINNED),
            is_on_gpu && (channel->local->card != key->object.card)};
    uct_ze_status_note_path(uct_ze_ipc_key_peer(key), UCT_ZE_STATUS_RELAYED);
    ucs_debug("ze_ipc: process %u relays through %zu bytes of %s memory",
              key->exporter.pid, buffer->size, is_on_gpu ? "device" : "host");

    pthread_mutex_lock(&uct_ze_ipc_channels_lock);
    ucs_list_add_tail(&uct_ze_ipc_channels, &channel->link);
    pthread_mutex_unlock(&uct_ze_ipc_channels_lock);
}

static UCS_F_NOINLINE uct_ze_error_t uct_ze_ipc_channel_open(
        uct_ze_ipc_channel_t **list, const uct_ze_ipc_key_t *key,
        const uct_ze_memory_t *local)
{
    uct_ze_ipc_channel_t *channel;
    uct_ze_error_t error = uct_ze_ipc_fetch_relay(key, 1, NULL);

    if (error != UCT_ZE_OK) {
        return error;
    }

    channel = ucs_calloc(1, sizeof(*channel), "ze_ipc_channel");
    if (channel == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }

    channel->owner           = key->exporter;
    channel->remote          = key->object.device;
    channel->local           = local->device;
    channel->is_local_on_gpu = local->type == UCS_MEMORY_TYPE_ZE_DEVICE;
    error                    = uct_ze_ipc_channel_connect_best(channel, key);
    if (error != UCT_ZE_OK) {
        ucs_free(channel);
        return error;
    }

    uct_ze_ipc_channel_set_up(channel, key);
    channel->next = *list;
    *list         = channel;
    return UCT_ZE_OK;
}

static int uct_ze_ipc_channel_joins(const uct_ze_ipc_channel_t *channel,
                                    const uct_ze_ipc_key_t *key,
                                    const uct_ze_memory_t *local)
{
    return (channel->owner.id == key->exporter.id) &&
           (channel->local == local->device) &&
           (channel->is_local_on_gpu ==
            (local->type == UCS_MEMORY_TYPE_ZE_DEVICE)) &&
           (memcmp(&channel->remote, &key->object.device,
                   sizeof(channel->remote)) == 0);
}

uct_ze_error_t uct_ze_ipc_channel_find(uct_ze_ipc_channel_t **list,
                                       const uct_ze_ipc_key_t *key,
                                       const uct_ze_memory_t *local,
                                       uct_ze_method_t *method)
{
    const uct_ze_ipc_channel_t *channel = *list;
    uct_ze_error_t error;

    while ((channel != NULL) &&
           !uct_ze_ipc_channel_joins(channel, key, local)) {
        channel = channel->next;
    }
    if (channel == NULL) {
        error = uct_ze_ipc_channel_open(list, key, local);
        if (error != UCT_ZE_OK) {
            return error;
        }
        channel = *list;
    }

    *method = channel->method;
    return UCT_ZE_OK;
}

void uct_ze_ipc_channel_close_all(uct_ze_ipc_channel_t *list)
{
    while (list != NULL) {
        uct_ze_ipc_channel_t *channel = list;

        list = channel->next;
        pthread_mutex_lock(&uct_ze_ipc_channels_lock);
        ucs_list_del(&channel->link);
        pthread_mutex_unlock(&uct_ze_ipc_channels_lock);

        if (!channel->super.is_stuck) {
            uct_ze_ipc_buffer_release_soon(&channel->buffer);
        }
        if (channel->sock >= 0) {
            uct_ze_ipc_channel_end(channel, UCT_ZE_ERR_GONE);
            close(channel->sock);
        }
        ucs_free(channel);
    }
}

void uct_ze_ipc_channel_watch(void)
{
    uct_ze_ipc_channel_t *channel;

    pthread_mutex_lock(&uct_ze_ipc_channels_lock);
    ucs_list_for_each (channel, &uct_ze_ipc_channels, link) {
        struct pollfd hangup = {.fd = channel->sock};

        if ((poll(&hangup, 1, 0) > 0) &&
            uct_ze_relay_try_close(&channel->super) &&
            !channel->super.is_stuck) {
            uct_ze_ipc_buffer_release_soon(&channel->buffer);
        }
    }
    pthread_mutex_unlock(&uct_ze_ipc_channels_lock);
}

/* The child has no mapping of a host buffer, so no leg may start there. */
void uct_ze_ipc_channel_disown(void)
{
    uct_ze_ipc_channel_t *channel;

    ucs_list_for_each (channel, &uct_ze_ipc_channels, link) {
        if (channel->sock >= 0) {
            close(channel->sock);
        }
        channel->sock           = -1;
        channel->error          = UCT_ZE_ERR_GONE;
        channel->super.is_stuck = 1;
        memset(channel->answers, 0, sizeof(channel->answers));
    }
}
