/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "copier.h"
#include "plugin.h"

#include <ucs/sys/math.h>

#include <alloca.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MCA_ZE_TRANSPORT "ze_copy"

/* The length of a short put is an unsigned int. */
#define MCA_ZE_MAX_PUT   UCS_GBYTE
#define MCA_ZE_MOVE_SIZE (4 * UCS_MBYTE)

/* A thread takes an idle copier for each copy, so none waits for another. */
static struct {
    pthread_mutex_t lock; /* guards the list */
    mca_ze_copier_t *idle;
} mca_ze_copiers = {.lock = PTHREAD_MUTEX_INITIALIZER};

static mca_ze_copier_t *mca_ze_copiers_take_idle(void)
{
    mca_ze_copier_t *copier;

    pthread_mutex_lock(&mca_ze_copiers.lock);
    copier = mca_ze_copiers.idle;
    if (copier != NULL) {
        mca_ze_copiers.idle = copier->next_idle;
    }
    pthread_mutex_unlock(&mca_ze_copiers.lock);
    return copier;
}

/* An endpoint that has failed refuses all later copies. */
static ucs_status_t mca_ze_copiers_give_back(mca_ze_copier_t *copier,
                                             ucs_status_t status)
{
    if (status != UCS_OK) {
        mca_ze_copier_destroy(copier);
        return status;
    }

    pthread_mutex_lock(&mca_ze_copiers.lock);
    copier->next_idle   = mca_ze_copiers.idle;
    mca_ze_copiers.idle = copier;
    pthread_mutex_unlock(&mca_ze_copiers.lock);
    return UCS_OK;
}

void mca_ze_copiers_close(void)
{
    mca_ze_copier_t *copier;

    while ((copier = mca_ze_copiers_take_idle()) != NULL) {
        mca_ze_copier_destroy(copier);
    }
}

static ucs_status_t mca_ze_copier_open_iface(mca_ze_copier_t *copier)
{
    uct_iface_params_t params = {
            .field_mask  = UCT_IFACE_PARAM_FIELD_OPEN_MODE |
                           UCT_IFACE_PARAM_FIELD_DEVICE,
            .open_mode   = UCT_IFACE_OPEN_MODE_DEVICE,
            .mode.device = {MCA_ZE_TRANSPORT, MCA_ZE_DOMAIN}};
    uct_iface_config_t *config;
    ucs_status_t status;

    status = uct_md_iface_config_read(mca_ze_md, MCA_ZE_TRANSPORT, NULL, NULL,
                                      &config);
    if (status == UCS_OK) {
        status = uct_iface_open(mca_ze_md, copier->worker, &params, config,
                                &copier->iface);
        uct_config_release(config);
    }
    return status;
}

static ucs_status_t mca_ze_copier_connect(mca_ze_copier_t *copier)
{
    uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE |
                                            UCT_EP_PARAM_FIELD_IFACE_ADDR,
                              .iface      = copier->iface};
    uct_iface_addr_t *address;
    uct_iface_attr_t attr;
    ucs_status_t status = uct_iface_query(copier->iface, &attr);

    if (status != UCS_OK) {
        return status;
    }

    params.iface_addr = address = alloca(attr.iface_addr_len);
    status                      = uct_iface_get_address(copier->iface, address);
    return (status == UCS_OK) ? uct_ep_create(&params, &copier->ep) : status;
}

mca_ze_copier_t *mca_ze_copier_create(void)
{
    mca_ze_copier_t *copier = calloc(1, sizeof(*copier));

    if (copier == NULL) {
        return NULL;
    }

    if ((ucs_async_context_create(UCS_ASYNC_MODE_POLL, &copier->async) !=
         UCS_OK) ||
        (uct_worker_create(copier->async, UCS_THREAD_MODE_SERIALIZED,
                           &copier->worker) != UCS_OK) ||
        (mca_ze_copier_open_iface(copier) != UCS_OK) ||
        (mca_ze_copier_connect(copier) != UCS_OK)) {
        mca_ze_copier_destroy(copier);
        return NULL;
    }

    uct_iface_progress_enable(copier->iface, UCT_PROGRESS_SEND);
    return copier;
}

void mca_ze_copier_destroy(mca_ze_copier_t *copier)
{
    if (copier->ep != NULL) {
        uct_ep_destroy(copier->ep);
    }
    if (copier->iface != NULL) {
        uct_iface_close(copier->iface);
    }
    if (copier->worker != NULL) {
        uct_worker_destroy(copier->worker);
    }
    if (copier->async != NULL) {
        ucs_async_context_destroy(copier->async);
    }
    free(copier);
}

mca_ze_copier_t *mca_ze_copier_take(void)
{
    mca_ze_copier_t *copier = mca_ze_copiers_take_idle();

    return (copier != NULL) ? copier : mca_ze_copier_create();
}

ucs_status_t mca_ze_copier_post(mca_ze_copier_t *copier, void *dst,
                                const void *src, size_t length,
                                uct_completion_t *comp)
{
    uct_iov_t iov = {.buffer = (void *)src, .length = length, .count = 1};

    return uct_ep_put_zcopy(copier->ep, &iov, 1, (uintptr_t)dst, 0, comp);
}

ucs_status_t mca_ze_copier_finish(mca_ze_copier_t *copier)
{
    ucs_status_t status;

    while ((status = uct_ep_flush(copier->ep, 0, NULL)) == UCS_INPROGRESS) {
        uct_worker_progress(copier->worker);
    }
    return mca_ze_copiers_give_back(copier, status);
}

ucs_status_t mca_ze_copy(void *dst, const void *src, size_t length)
{
    mca_ze_copier_t *copier = mca_ze_copier_take();
    ucs_status_t status     = UCS_OK;

    if (copier == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    for (size_t done = 0; (done < length) && (status == UCS_OK);
         done += MCA_ZE_MAX_PUT) {
        status = uct_ep_put_short(copier->ep, UCS_PTR_BYTE_OFFSET(src, done),
                                  ucs_min(length - done, MCA_ZE_MAX_PUT),
                                  (uintptr_t)dst + done, 0);
    }
    return mca_ze_copiers_give_back(copier, status);
}

ucs_status_t mca_ze_move(void *dst, const void *src, size_t length)
{
    int is_upwards      = (uintptr_t)dst > (uintptr_t)src;
    size_t distance     = is_upwards ? UCS_PTR_BYTE_DIFF(src, dst) :
                                       UCS_PTR_BYTE_DIFF(dst, src);
    ucs_status_t status = UCS_OK;
    void *buffer;

    if (distance >= length) {
        return mca_ze_copy(dst, src, length);
    }

    buffer = malloc(ucs_min(length, MCA_ZE_MOVE_SIZE));
    if (buffer == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    /* Each piece is read before an earlier one can be written over it. */
    for (size_t done = 0; (done < length) && (status == UCS_OK);
         done += MCA_ZE_MOVE_SIZE) {
        size_t size   = ucs_min(length - done, MCA_ZE_MOVE_SIZE);
        size_t offset = is_upwards ? (length - done - size) : done;

        status = mca_ze_copy(buffer, UCS_PTR_BYTE_OFFSET(src, offset), size);
        if (status == UCS_OK) {
            status =
                    mca_ze_copy(UCS_PTR_BYTE_OFFSET(dst, offset), buffer, size);
        }
    }
    free(buffer);
    return status;
}
