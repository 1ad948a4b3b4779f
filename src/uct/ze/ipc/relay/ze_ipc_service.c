/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_service.h"

#include <uct/ze/engine/check/ze_probe.h>
#include <uct/ze/ipc/export/ze_ipc_export.h>
#include <uct/ze/ipc/wire/ze_ipc_socket.h>

/* A buffer takes this share of what is left, to leave latecomers some. */
#define UCT_ZE_IPC_SERVICE_SHARES 16

/* In seconds: a buffer is not asked back before it has repaid its making. */
#define UCT_ZE_IPC_SERVICE_TURN 0.1

pthread_mutex_t uct_ze_ipc_clients_lock = PTHREAD_MUTEX_INITIALIZER;
UCS_LIST_HEAD(uct_ze_ipc_clients);

static uct_ze_config_t uct_ze_ipc_service_config; /* zero at first */

void uct_ze_ipc_service_configure(const uct_ze_config_t *config)
{
    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    uct_ze_ipc_service_config = *config;
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
}

static void uct_ze_ipc_service_report(uct_ze_ipc_client_t *client,
                                      uct_ze_error_t error, uint8_t slot)
{
    uct_ze_ipc_report_t report = {uct_ze_ipc_answer_of(error), slot};

    if (send(client->sock, &report, sizeof(report),
             MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
        uct_ze_ipc_client_end(client);
    }
}

/* Asks for the oldest buffer of that peer, or of any. Under the lock. */
static void uct_ze_ipc_service_ask_back(pid_t peer, int of_any)
{
    double now = uct_ze_coarse_seconds();
    uct_ze_ipc_client_t *client;

    ucs_list_for_each (client, &uct_ze_ipc_clients, link) {
        if ((of_any || (client->peer == peer)) && (client->turn_end > 0) &&
            (now >= client->turn_end)) {
            client->turn_end = 0;
            uct_ze_ipc_service_report(client, UCT_ZE_ERR_BUSY, 0);
            return;
        }
    }
}

/*
 * Allows the client a buffer. A peer gets at most half of the limit, so that it
 * cannot keep the others out. Under the lock.
 */
static uct_ze_error_t uct_ze_ipc_service_admit(uct_ze_ipc_client_t *client)
{
    size_t limit = uct_ze_ipc_config.relay_max_size;
    size_t used  = uct_ze_ipc_counters.relay.buffer_bytes;
    size_t left = limit - ucs_min(used, limit), room = left;
    size_t size = uct_ze_ipc_config.relay_size, taken = 0;
    const uct_ze_ipc_client_t *other;

    ucs_list_for_each (other, &uct_ze_ipc_clients, link) {
        taken += (other->peer == client->peer) ? other->size : 0;
    }
    if (taken > 0) {
        room = ucs_min(left, (limit / 2) - ucs_min(taken, limit / 2));
    }
    while ((size > UCT_ZE_IPC_MIN_RELAY_SIZE) &&
           (size > room / UCT_ZE_IPC_SERVICE_SHARES)) {
        size /= 2;
    }

    if (uct_ze_ipc_service_config.batch_size == 0) {
        return UCT_ZE_ERR_PEER_EXPORT;
    }
    if (size > room) {
        uct_ze_ipc_service_ask_back(client->peer, room == left);
        return (uct_ze_ipc_counters.relay.channels > 0) ? UCT_ZE_ERR_BUSY :
                                                          UCT_ZE_ERR_RELAY_FULL;
    }

    client->size = size;
    uct_ze_ipc_counters.relay.buffer_bytes += size;
    uct_ze_status_add(UCT_ZE_STATUS_RELAY_BYTES, size);
    ++uct_ze_ipc_counters.relay.channels;
    return UCT_ZE_OK;
}

void uct_ze_ipc_service_release(uct_ze_ipc_client_t *client)
{
    int stays   = client->is_stuck ||
                  (uct_ze_ipc_is_exiting && (client->buffer.device != NULL));
    size_t size = stays ? 0 : client->size;

    if (!stays) {
        uct_ze_ipc_buffer_release(&client->buffer);
    }

    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    client->size = 0;
    uct_ze_ipc_counters.relay.buffer_bytes -= size;
    uct_ze_status_add(UCT_ZE_STATUS_RELAY_BYTES, -size);
    --uct_ze_ipc_counters.relay.channels;
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
}

static uct_ze_error_t uct_ze_ipc_service_open(uct_ze_ipc_client_t *client,
                                              const uct_ze_device_t *device,
                                              uct_ze_ipc_offer_t *offer,
                                              uct_ze_fds_t *fds)
{
    uct_ze_error_t error;

    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    error = uct_ze_ipc_service_admit(client);
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
    if (error != UCT_ZE_OK) {
        return error;
    }

    offer->size = client->size;
    error       = uct_ze_ipc_buffer_create(&client->buffer, device, offer, fds);
    client->is_channel = error == UCT_ZE_OK;
    if (error != UCT_ZE_OK) {
        UCT_ZE_WARN_ERROR(error, "ze_ipc: cannot make a buffer to relay a "
                                 "peer's transfers");
        uct_ze_ipc_service_release(client);
    }
    return error;
}

/* The descriptors that it adds to the message itself stay open. */
static uct_ze_error_t
uct_ze_ipc_service_grant(uct_ze_ipc_client_t *client,
                         const uct_ze_ipc_request_t *request,
                         const uct_ze_ipc_grant_t *grant,
                         uct_ze_ipc_message_t *message, uct_ze_fds_t *fds)
{
    const uct_ze_ipc_sender_t *sender = &request->sender;
    const uct_ze_device_t *device     = grant->memory.device;
    uct_ze_ipc_reply_t *reply         = message->data;
    int is_host                       = grant->key.is_host;
    uint8_t best_place = is_host ? UCT_ZE_IPC_IN_DRIVER : UCT_ZE_IPC_ON_GPU;

    /* The peer has warned of its cause already, so here it is only listed. */
    uct_ze_status_note_client(
            (uct_ze_status_name_t){0, sender->pid, sender->pid_namespace},
            sender->host);
    if ((sender->cause < UCT_ZE_ERR_LAST) &&
        uct_ze_error_has_fallback(sender->cause)) {
        UCT_ZE_LOG_ERROR(UCS_LOG_LEVEL_DIAG, sender->cause,
                         "ze_ipc: process %u on %.64s has our memory relayed",
                         sender->pid, sender->host);
    }

    if ((request->question == UCT_ZE_IPC_ASK_OPEN) &&
        (grant->key.object == UCT_ZE_IPC_OBJECT_HOST)) {
        return UCT_ZE_OK;
    }
    if (uct_ze_ipc_is_exiting && !is_host) {
        return UCT_ZE_ERR_GONE;
    }

    if (request->question == UCT_ZE_IPC_ASK_OPEN) {
        message->fds[message->num_fds++] = uct_ze_ipc_grant_table.fds[0];
        message->fds[message->num_fds++] = uct_ze_ipc_grant_table.fds[1];
        return uct_ze_ipc_export_open(grant, request->argument, reply, fds);
    }

    if ((request->question == UCT_ZE_IPC_ASK_PROBE) && (device != NULL) &&
        (request->argument == 0)) {
        message->fds[message->num_fds++] = uct_ze_probe_offer(device);
        return (message->fds[0] >= 0) ? UCT_ZE_OK : UCT_ZE_ERR_UNCHECKED;
    }

    if ((request->question == UCT_ZE_IPC_ASK_CHANNEL) &&
        uct_ze_ipc_config_relays() && (is_host || (device != NULL)) &&
        (request->argument <= best_place)) {
        reply->offer.place =
                uct_ze_ipc_is_exiting ? UCT_ZE_IPC_IN_FILE : request->argument;
        return uct_ze_ipc_service_open(client, device, &reply->offer, fds);
    }
    return UCT_ZE_ERR_WITHDRAWN;
}

void uct_ze_ipc_service_answer(uct_ze_ipc_client_t *client,
                               const uct_ze_ipc_request_t *request)
{
    uct_ze_ipc_grant_t *grant    = uct_ze_ipc_grant_use(&request->ticket);
    uct_ze_error_t error         = UCT_ZE_ERR_WITHDRAWN;
    uct_ze_ipc_reply_t reply     = {0};
    uct_ze_ipc_message_t message = {.data = &reply, .length = sizeof(reply)};
    uct_ze_fds_t fds             = {0};

    if (grant != NULL) {
        error = uct_ze_ipc_service_grant(client, request, grant, &message,
                                         &fds);
        uct_ze_ipc_grant_end_use(grant);
    }

    for (unsigned i = 0; i < fds.count; ++i) {
        message.fds[message.num_fds++] = fds.at[i];
    }
    if (error != UCT_ZE_OK) {
        reply           = (uct_ze_ipc_reply_t){0};
        message.num_fds = 0;
    }
    reply.answer   = uct_ze_ipc_answer_of(error);
    reply.checksum = uct_ze_ipc_reply_checksum(&reply);

    /* Under the lock, or one socket could be given many unread descriptors. */
    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    if ((uct_ze_ipc_socket_send(client->sock, &message, MSG_DONTWAIT) != 0) ||
        !client->is_channel) {
        uct_ze_ipc_client_end(client);
    } else {
        client->turn_end = uct_ze_coarse_seconds() + UCT_ZE_IPC_SERVICE_TURN;
    }
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
    uct_ze_fds_close(&fds);
}

void uct_ze_ipc_service_carry_out(uct_ze_ipc_client_t *client,
                                  uct_ze_ipc_order_t *order, size_t length,
                                  uct_ze_engine_t **engine_p)
{
    uct_ze_config_t config;
    uct_ze_error_t error;

    if (!uct_ze_ipc_order_is_valid(order, length,
                                   client->size / UCT_ZE_IPC_ORDER_SLOTS)) {
        ucs_debug("ze_ipc: closing a channel that brought a malformed order");
        uct_ze_ipc_client_end(client);
        return;
    }

    pthread_mutex_lock(&uct_ze_ipc_clients_lock);
    config = uct_ze_ipc_service_config;
    pthread_mutex_unlock(&uct_ze_ipc_clients_lock);
    error = uct_ze_ipc_job_run(order, &client->buffer, &config, engine_p);
    uct_ze_ipc_service_report(client, error, order->slot);

    /* Other endpoints must not be given a slot that may yet be written. */
    if (error == UCT_ZE_ERR_HUNG) {
        client->is_stuck = 1;
        uct_ze_ipc_client_end(client);
    }
}
