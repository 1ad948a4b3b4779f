/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_service.h"
#include "ze_ipc_job.h"

#include <uct/ze/engine/check/ze_probe.h>
#include <uct/ze/ipc/export/ze_ipc_export.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>

#include <ucs/vfs/base/vfs_obj.h>

#include <math.h>

/* A buffer takes this share of what is left, to leave latecomers some. */
#define UCT_ZE_IPC_SERVICE_SHARES 16

/* In seconds: a buffer is not asked back before it has repaid its making. */
#define UCT_ZE_IPC_SERVICE_TURN 0.1

/* The owner's end of a channel */
typedef struct {
    ucs_list_link_t link; /* the oldest first */
    uct_ze_ipc_client_t *client;
    pid_t peer; /* 0 in another PID namespace */
    size_t size;
    double turn_end;     /* infinite until it is made, and once asked back */
    atomic_int is_stuck; /* a hung GPU may yet touch the buffer */
    uct_ze_config_t config;
    uct_ze_ipc_buffer_t buffer;
} uct_ze_ipc_served_t;

pthread_mutex_t uct_ze_ipc_service_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    ucs_list_link_t served;
    uct_ze_config_t config; /* whose batch_size is 0 at first */
    atomic_ulong channels;
    atomic_ulong buffer_bytes;
} uct_ze_ipc_service = {
        .served = UCS_LIST_INITIALIZER(&uct_ze_ipc_service.served,
                                       &uct_ze_ipc_service.served)};

void uct_ze_ipc_service_start(void)
{
    void *folder = &uct_ze_ipc_service;

    ucs_vfs_obj_add_dir(NULL, folder, "uct/ze/ze_ipc_relay");
    uct_ze_status_publish(folder, "channels",
                          (void *)&uct_ze_ipc_service.channels);
    uct_ze_status_publish(folder, "buffer_bytes",
                          (void *)&uct_ze_ipc_service.buffer_bytes);
    uct_ze_status_publish(folder, "bytes_via_host",
                          (void *)&uct_ze_ipc_served_via_host);
    uct_ze_status_publish(folder, "bytes_via_gpu",
                          (void *)&uct_ze_ipc_served_via_gpu);
    uct_ze_status_publish(folder, "kernel_launches",
                          (void *)&uct_ze_ipc_served_launches);
}

void uct_ze_ipc_service_stop(void)
{
    ucs_vfs_obj_remove(&uct_ze_ipc_service);
}

void uct_ze_ipc_service_configure(const uct_ze_config_t *config)
{
    pthread_mutex_lock(&uct_ze_ipc_service_lock);
    uct_ze_ipc_service.config = *config;
    pthread_mutex_unlock(&uct_ze_ipc_service_lock);
}

void uct_ze_ipc_service_disown(void)
{
    ucs_list_head_init(&uct_ze_ipc_service.served);
    uct_ze_ipc_service.channels     = 0;
    uct_ze_ipc_service.buffer_bytes = 0;
}

static void uct_ze_ipc_service_report(uct_ze_ipc_client_t *client,
                                      uint8_t answer, uint8_t slot)
{
    uct_ze_ipc_report_t report = {answer, slot};

    uct_ze_ipc_client_send(
            client,
            &(uct_ze_ipc_message_t){.data = &report, .length = sizeof(report)});
}

/*
 * What is left for a peer. One gets at most half of the limit, so that it
 * cannot keep the others out. The caller of this and the next two holds the
 * lock.
 */
static size_t uct_ze_ipc_service_room(pid_t peer, size_t left)
{
    size_t half = uct_ze_ipc_config.relay_max_size / 2, taken = 0;
    const uct_ze_ipc_served_t *served;

    ucs_list_for_each (served, &uct_ze_ipc_service.served, link) {
        taken += (served->peer == peer) ? served->size : 0;
    }
    if (taken == 0) {
        return left;
    }
    return ucs_min(left, half - ucs_min(taken, half));
}

/* Asks for the oldest buffer of that peer, or of any. */
static void uct_ze_ipc_service_ask_back(pid_t peer, int of_any)
{
    double now = uct_ze_coarse_seconds();
    uct_ze_ipc_served_t *served;

    ucs_list_for_each (served, &uct_ze_ipc_service.served, link) {
        if ((of_any || (served->peer == peer)) && (now >= served->turn_end)) {
            served->turn_end = INFINITY;
            uct_ze_ipc_service_report(served->client, UCT_ZE_IPC_LATER, 0);
            return;
        }
    }
}

static uct_ze_error_t uct_ze_ipc_service_admit(uct_ze_ipc_served_t *served)
{
    size_t limit = uct_ze_ipc_config.relay_max_size;
    size_t used  = uct_ze_ipc_service.buffer_bytes;
    size_t left  = limit - ucs_min(used, limit);
    size_t room  = uct_ze_ipc_service_room(served->peer, left);

    served->config = uct_ze_ipc_service.config;
    served->size   = uct_ze_ipc_config.relay_size;
    while ((served->size > UCT_ZE_IPC_MIN_RELAY_SIZE) &&
           (served->size > room / UCT_ZE_IPC_SERVICE_SHARES)) {
        served->size /= 2;
    }

    if (served->config.batch_size == 0) {
        return UCT_ZE_ERR_PEER_EXPORT;
    }
    if (served->size > room) {
        uct_ze_ipc_service_ask_back(served->peer, room == left);
        return (uct_ze_ipc_service.channels > 0) ? UCT_ZE_ERR_BUSY :
                                                   UCT_ZE_ERR_RELAY_FULL;
    }

    ucs_list_add_tail(&uct_ze_ipc_service.served, &served->link);
    uct_ze_ipc_service.buffer_bytes += served->size;
    uct_ze_status_add(UCT_ZE_STATUS_RELAY_BYTES, served->size);
    ++uct_ze_ipc_service.channels;
    return UCT_ZE_OK;
}

static void uct_ze_ipc_service_on_channel_end(void *channel)
{
    uct_ze_ipc_served_t *served = channel;
    int stays = served->is_stuck ||
                (uct_ze_ipc_is_exiting && (served->buffer.device != NULL));
    size_t released = stays ? 0 : served->size;

    if (!stays) {
        uct_ze_ipc_buffer_release(&served->buffer);
    }

    pthread_mutex_lock(&uct_ze_ipc_service_lock);
    ucs_list_del(&served->link);
    uct_ze_ipc_service.buffer_bytes -= released;
    uct_ze_status_add(UCT_ZE_STATUS_RELAY_BYTES, -released);
    --uct_ze_ipc_service.channels;
    pthread_mutex_unlock(&uct_ze_ipc_service_lock);
    ucs_free(served);
}

static uct_ze_error_t
uct_ze_ipc_service_open(uct_ze_ipc_client_t *client, pid_t peer,
                        const uct_ze_device_t *device,
                        uct_ze_ipc_offer_t *offer, uct_ze_fds_t *fds)
{
    uct_ze_ipc_served_t *served =
            ucs_calloc(1, sizeof(*served), "ze_ipc_served");
    uct_ze_error_t error;

    if (served == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }

    served->client   = client;
    served->peer     = peer;
    served->turn_end = INFINITY;
    pthread_mutex_lock(&uct_ze_ipc_service_lock);
    error = uct_ze_ipc_service_admit(served);
    pthread_mutex_unlock(&uct_ze_ipc_service_lock);
    if (error != UCT_ZE_OK) {
        ucs_free(served);
        return error;
    }

    offer->size = served->size;
    error       = uct_ze_ipc_buffer_create(&served->buffer, device, offer, fds);
    if (error != UCT_ZE_OK) {
        UCT_ZE_WARN_ERROR(error, "ze_ipc: cannot make a buffer to relay a "
                                 "peer's transfers");
        uct_ze_ipc_service_on_channel_end(served);
        return error;
    }

    uct_ze_ipc_client_keep(client, served,
                           (device != NULL) ? UCT_ZE_IPC_QUEUE_GPU_ORDERS :
                                              UCT_ZE_IPC_QUEUE_HOST_ORDERS);
    return UCT_ZE_OK;
}

/* The peer has warned already, so here it is only listed. */
static void uct_ze_ipc_service_meet(const uct_ze_ipc_sender_t *sender)
{
    uct_ze_status_note_client(
            (uct_ze_status_name_t){0, sender->pid, sender->pid_namespace},
            sender->host);
    if ((sender->cause < UCT_ZE_ERR_LAST) &&
        uct_ze_error_has_fallback(sender->cause)) {
        UCT_ZE_LOG_ERROR(UCS_LOG_LEVEL_DIAG, sender->cause,
                         "ze_ipc: process %u on %.64s has our memory relayed",
                         sender->pid, sender->host);
    }
}

/* By our own namespace, and as Linux says and not the peer */
static pid_t uct_ze_ipc_client_pid(const uct_ze_ipc_client_t *client)
{
    socklen_t length     = sizeof(struct ucred);
    struct ucred creator = {0};

    getsockopt(client->sock, SOL_SOCKET, SO_PEERCRED, &creator, &length);
    return creator.pid;
}

/* The descriptors that it adds to the message itself stay open. */
static uct_ze_error_t
uct_ze_ipc_service_answer(uct_ze_ipc_client_t *client,
                          const uct_ze_ipc_request_t *request,
                          const uct_ze_ipc_grant_t *grant,
                          uct_ze_ipc_message_t *message, uct_ze_fds_t *fds)
{
    const uct_ze_device_t *device = grant->memory.device;
    uct_ze_ipc_reply_t *reply     = message->data;
    int is_host                   = grant->key.is_host;
    uint8_t best_place = is_host ? UCT_ZE_IPC_IN_DRIVER : UCT_ZE_IPC_ON_GPU;

    uct_ze_ipc_service_meet(&request->sender);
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
        return uct_ze_ipc_service_open(client, uct_ze_ipc_client_pid(client),
                                       device, &reply->offer, fds);
    }
    return UCT_ZE_ERR_WITHDRAWN;
}

static void uct_ze_ipc_service_on_request(uct_ze_ipc_client_t *client,
                                          void *arg)
{
    const uct_ze_ipc_request_t *request = arg;
    uct_ze_ipc_grant_t *grant    = uct_ze_ipc_grant_use(&request->ticket);
    uct_ze_error_t error         = UCT_ZE_ERR_WITHDRAWN;
    uct_ze_ipc_reply_t reply     = {0};
    uct_ze_ipc_message_t message = {.data = &reply, .length = sizeof(reply)};
    uct_ze_fds_t fds             = {0};
    uct_ze_ipc_served_t *served;

    if (grant != NULL) {
        error = uct_ze_ipc_service_answer(client, request, grant, &message,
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
    uct_ze_ipc_client_send(client, &message);
    uct_ze_fds_close(&fds);

    served = client->channel;
    if (served != NULL) {
        pthread_mutex_lock(&uct_ze_ipc_service_lock);
        served->turn_end = uct_ze_coarse_seconds() + UCT_ZE_IPC_SERVICE_TURN;
        pthread_mutex_unlock(&uct_ze_ipc_service_lock);
    }
}

static void uct_ze_ipc_service_on_order(uct_ze_ipc_client_t *client,
                                        void *message, size_t length,
                                        void **engine_p)
{
    uct_ze_ipc_served_t *served = client->channel;
    uct_ze_ipc_order_t *order   = message;
    uct_ze_error_t error;

    if (!uct_ze_ipc_order_is_valid(order, length,
                                   served->size / UCT_ZE_IPC_ORDER_SLOTS)) {
        ucs_debug("ze_ipc: closing a channel that brought a malformed order");
        uct_ze_ipc_client_end(client);
        return;
    }

    error = uct_ze_ipc_job_run(order, &served->buffer, &served->config,
                               engine_p);
    served->is_stuck |= error == UCT_ZE_ERR_HUNG;
    uct_ze_ipc_service_report(client, uct_ze_ipc_answer_of(error), order->slot);

    /* Other endpoints must not be given a slot that may yet be written. */
    if (error == UCT_ZE_ERR_HUNG) {
        uct_ze_ipc_client_end(client);
    }
}

const uct_ze_ipc_server_ops_t uct_ze_ipc_service_ops = {
        .on_request     = uct_ze_ipc_service_on_request,
        .on_order       = uct_ze_ipc_service_on_order,
        .on_channel_end = uct_ze_ipc_service_on_channel_end,
        .on_thread_end  = uct_ze_ipc_job_release_engine};
