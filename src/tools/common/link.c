/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "link.h"

#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/socket.h>

#define ZE_TOOL_MAX_MESSAGE (1UL << 30)
#define ZE_TOOL_NO_SOCKET   (-1)

static ucs_status_t ze_tool_write(int sock, const void *data, size_t length)
{
    if ((length > 0) &&
        (send(sock, data, length, MSG_NOSIGNAL) != (ssize_t)length)) {
        return UCS_ERR_CONNECTION_RESET;
    }
    return UCS_OK;
}

static ucs_status_t ze_tool_read(int sock, void *data, size_t length)
{
    if ((length > 0) &&
        (recv(sock, data, length, MSG_WAITALL) != (ssize_t)length)) {
        return UCS_ERR_CONNECTION_RESET;
    }
    return UCS_OK;
}

ucs_status_t ze_tool_send(int sock, const void *data, size_t length)
{
    ucs_status_t status = ze_tool_write(sock, &length, sizeof(length));

    if (status != UCS_OK) {
        return status;
    }
    return ze_tool_write(sock, data, length);
}

ucs_status_t ze_tool_receive(int sock, ucp_worker_h worker, void **data_p,
                             size_t *length_p)
{
    struct pollfd readable = {.fd = sock, .events = POLLIN};
    ucs_status_t status;

    while ((worker != NULL) && (poll(&readable, 1, 0) == 0)) {
        while (ucp_worker_progress(worker) > 0) {
        }
        sched_yield();
    }

    *data_p = NULL;
    status  = ze_tool_read(sock, length_p, sizeof(*length_p));
    if (status != UCS_OK) {
        return status;
    }

    /* The peer may be on another machine, and may be no tool of ours. */
    if (*length_p > ZE_TOOL_MAX_MESSAGE) {
        return UCS_ERR_MESSAGE_TRUNCATED;
    }

    *data_p = malloc(*length_p + 1);
    if (*data_p == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    return ze_tool_read(sock, *data_p, *length_p);
}

/* Until the socket has a message, serves the worker whenever it has work. */
static ucs_status_t ze_tool_link_sleep(const ze_tool_link_t *link)
{
    struct pollfd fds[] = {{.fd = link->sock, .events = POLLIN},
                           {.events = POLLIN}};
    ucs_status_t status = ucp_worker_get_efd(link->worker, &fds[1].fd);

    while ((status == UCS_OK) && (fds[0].revents == 0)) {
        bool is_idle;

        while (ucp_worker_progress(link->worker) > 0) {
        }
        is_idle = ucp_worker_arm(link->worker) == UCS_OK;
        poll(fds, 2, is_idle ? -1 : 0);
    }
    return status;
}

ucs_status_t ze_tool_link_barrier(const ze_tool_link_t *link)
{
    void *nothing = NULL;
    ucs_status_t status;
    size_t length;

    if (link->sock == ZE_TOOL_NO_SOCKET) {
        return UCS_OK;
    }

    status = ze_tool_send(link->sock, NULL, 0);
    if ((status == UCS_OK) && link->sleeps) {
        status = ze_tool_link_sleep(link);
    }
    if (status == UCS_OK) {
        status = ze_tool_receive(link->sock, link->worker, &nothing, &length);
    }
    free(nothing);
    return status;
}

ucs_status_t ze_tool_link_wait(const ze_tool_link_t *link,
                               ucs_status_ptr_t request)
{
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }

    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        ucp_worker_progress(link->worker);
    }
    ucp_request_free(request);
    return status;
}

ucs_status_t ze_tool_link_flush(const ze_tool_link_t *link)
{
    ucp_request_param_t param = {.op_attr_mask = 0};

    return ze_tool_link_wait(link, ucp_ep_flush_nbx(link->ep, &param));
}

static void ze_tool_link_failed(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    ((ze_tool_link_t *)arg)->failure = status;
}

static ucs_status_t ze_tool_link_create_ep(ze_tool_link_t *link,
                                           const ucp_address_t *address,
                                           ucp_err_handling_mode_t mode)
{
    ucp_ep_params_t params = {.field_mask =
                                      UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                      UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address     = address,
                              .err_mode    = mode,
                              .err_handler = {ze_tool_link_failed, link}};
    ucs_status_t status    = ucp_ep_create(link->worker, &params, &link->ep);

    if (status != UCS_OK) {
        return status;
    }

    /* Finishes the wire-up. Puts and gets then need no progress of the peer. */
    return ze_tool_link_flush(link);
}

static ucs_status_t ze_tool_link_connect(ze_tool_link_t *link,
                                         ucp_err_handling_mode_t mode)
{
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status   = ucp_worker_query(link->worker, &own);
    void *peer            = NULL;
    size_t length;

    if (status != UCS_OK) {
        return status;
    }

    status = ze_tool_send(link->sock, own.address, own.address_length);
    ucp_worker_release_address(link->worker, own.address);
    if (status == UCS_OK) {
        status = ze_tool_receive(link->sock, NULL, &peer, &length);
    }
    if (status == UCS_OK) {
        status = ze_tool_link_create_ep(link, peer, mode);
    }
    free(peer);
    if (status != UCS_OK) {
        return status;
    }
    return ze_tool_link_barrier(link);
}

static void ze_tool_link_destroy(ze_tool_link_t *link)
{
    if (link->worker != NULL) {
        ucp_worker_destroy(link->worker);
    }
    ucp_cleanup(link->context);
}

ucs_status_t ze_tool_link_open(ze_tool_link_t *link, int sock,
                               uint64_t features, ucp_err_handling_mode_t mode)
{
    ucp_params_t context       = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                  .features   = features};
    ucp_worker_params_t worker = {.field_mask = 0};
    ucs_status_t status;

    *link  = (ze_tool_link_t){.sock = sock};
    status = ucp_init(&context, NULL, &link->context);
    if (status != UCS_OK) {
        return status;
    }

    status = ucp_worker_create(link->context, &worker, &link->worker);
    if (status == UCS_OK) {
        status = ze_tool_link_connect(link, mode);
    }
    if (status != UCS_OK) {
        ze_tool_link_destroy(link);
    }
    return status;
}

ucs_status_t ze_tool_link_open_sibling(ze_tool_link_t *link,
                                       const ze_tool_link_t *first, int sock,
                                       ucp_err_handling_mode_t mode)
{
    *link = (ze_tool_link_t){.sock       = sock,
                             .context    = first->context,
                             .worker     = first->worker,
                             .is_sibling = 1};
    return ze_tool_link_connect(link, mode);
}

ucs_status_t ze_tool_link_open_own(ze_tool_link_t *link,
                                   const ze_tool_link_t *first,
                                   ucp_err_handling_mode_t mode)
{
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status   = ucp_worker_query(first->worker, &own);

    if (status != UCS_OK) {
        return status;
    }

    *link  = (ze_tool_link_t){.sock       = ZE_TOOL_NO_SOCKET,
                              .context    = first->context,
                              .worker     = first->worker,
                              .is_sibling = 1};
    status = ze_tool_link_create_ep(link, own.address, mode);
    ucp_worker_release_address(first->worker, own.address);
    return status;
}

void ze_tool_link_close(ze_tool_link_t *link)
{
    ucp_request_param_t param = {.op_attr_mask = 0};

    ze_tool_link_barrier(link);
    if (link->ep != NULL) {
        ze_tool_link_wait(link, ucp_ep_close_nbx(link->ep, &param));
    }
    ze_tool_link_barrier(link);
    if (!link->is_sibling) {
        ze_tool_link_destroy(link);
    }
}

ucs_status_t ze_tool_link_register(const ze_tool_link_t *link, void *address,
                                   size_t length, ucp_mem_h *memh_p)
{
    ucp_mem_map_params_t params = {.field_mask =
                                           UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                           UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = address,
                                   .length  = length};

    return ucp_mem_map(link->context, &params, memh_p);
}

ucs_status_t ze_tool_link_offer(const ze_tool_link_t *link, const void *address,
                                ucp_mem_h memh)
{
    ucs_status_t status;
    size_t length;
    void *key;

    status = ucp_rkey_pack(link->context, memh, &key, &length);
    if (status != UCS_OK) {
        return status;
    }

    status = ze_tool_write(link->sock, (const void *)&address, sizeof(address));
    if (status == UCS_OK) {
        status = ze_tool_send(link->sock, key, length);
    }
    ucp_rkey_buffer_release(key);
    return status;
}

ucs_status_t ze_tool_link_accept(const ze_tool_link_t *link,
                                 ze_tool_remote_t *remote)
{
    ucs_status_t status =
            ze_tool_read(link->sock, &remote->address, sizeof(remote->address));
    void *key = NULL;
    size_t length;

    if (status == UCS_OK) {
        status = ze_tool_receive(link->sock, NULL, &key, &length);
    }
    if (status == UCS_OK) {
        status = ucp_ep_rkey_unpack(link->ep, key, &remote->rkey);
    }
    free(key);
    return status;
}

ucs_status_t ze_tool_link_accept_own(const ze_tool_link_t *link,
                                     const void *address, ucp_mem_h memh,
                                     ze_tool_remote_t *remote)
{
    ucs_status_t status;
    size_t length;
    void *key;

    status = ucp_rkey_pack(link->context, memh, &key, &length);
    if (status != UCS_OK) {
        return status;
    }

    remote->address = (uintptr_t)address;
    status          = ucp_ep_rkey_unpack(link->ep, key, &remote->rkey);
    ucp_rkey_buffer_release(key);
    return status;
}
