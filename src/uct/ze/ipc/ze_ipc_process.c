/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_process.h"

#include <uct/ze/ipc/export/ze_ipc_grant.h>
#include <uct/ze/ipc/relay/ze_ipc_channel.h>
#include <uct/ze/ipc/relay/ze_ipc_service.h>
#include <uct/ze/record/ze_record.h>
#include <uct/ze/tl/ze_start.h>

#include <stdlib.h>

/* An importer takes up to this long to notice what a peer has given up. */
#define UCT_ZE_IPC_WATCH_INTERVAL "250ms"

static struct {
    pthread_mutex_t lock;
    unsigned users;
    int has_timer;
    int timer;
} uct_ze_ipc_process = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void uct_ze_ipc_process_watch(int timer, ucs_event_set_types_t events,
                                     void *arg)
{
    uct_ze_ipc_cache_watch();
    uct_ze_ipc_channel_watch();
}

static void uct_ze_ipc_process_stop_timer(void)
{
    if (uct_ze_ipc_process.has_timer) {
        ucs_async_remove_handler(uct_ze_ipc_process.timer, 1);
        uct_ze_ipc_process.has_timer = 0;
    }
}

/*
 * The driver goes down with its library, after all exit handlers. From now on
 * our threads serve host memory alone, and so do not call it.
 */
static void uct_ze_ipc_process_at_exit(void)
{
    pthread_mutex_lock(&uct_ze_ipc_process.lock);
    uct_ze_ipc_process_stop_timer();
    uct_ze_ipc_server_at_exit();
    pthread_mutex_unlock(&uct_ze_ipc_process.lock);
}

/* In the order in which they are taken */
static pthread_mutex_t *const uct_ze_ipc_locks[] = {
        &uct_ze_ipc_process.lock, &uct_ze_ipc_channels_lock,
        &uct_ze_ipc_service_lock, &uct_ze_ipc_cache_lock,
        &uct_ze_ipc_server_lock,  &uct_ze_ipc_grant_lock};

static void uct_ze_ipc_process_before_fork(void)
{
    for (size_t i = 0; i < ucs_static_array_size(uct_ze_ipc_locks); ++i) {
        pthread_mutex_lock(uct_ze_ipc_locks[i]);
    }
}

static void uct_ze_ipc_process_after_fork(void)
{
    for (size_t i = ucs_static_array_size(uct_ze_ipc_locks); i > 0; --i) {
        pthread_mutex_unlock(uct_ze_ipc_locks[i - 1]);
    }
}

/*
 * With the parent's descriptors a child would keep its memory from reuse, and
 * make it seem alive. With its table, it could withdraw the parent's grants.
 */
static void uct_ze_ipc_process_in_child(void)
{
    uct_ze_ipc_process.has_timer = 0;
    uct_ze_ipc_server_disown();
    uct_ze_ipc_channel_disown();
    uct_ze_ipc_service_disown();
    uct_ze_ipc_grant_disown();
    uct_ze_ipc_process_after_fork();
}

/* The timer also keeps UCX's thread, whose start aborts without descriptors. */
static void uct_ze_ipc_process_start_timer(void)
{
    ucs_time_t interval;

    if (uct_ze_ipc_process.has_timer) {
        return;
    }

    ucs_config_sscanf_time_units(UCT_ZE_IPC_WATCH_INTERVAL, &interval, NULL);
    uct_ze_ipc_process.has_timer =
            ucs_async_add_timer(UCS_ASYNC_MODE_THREAD_SPINLOCK, interval,
                                uct_ze_ipc_process_watch, NULL, NULL,
                                &uct_ze_ipc_process.timer) == UCS_OK;
    if (!uct_ze_ipc_process.has_timer) {
        UCT_ZE_WARN_ONCE(
                "ze_ipc: cannot start a timer, so memory that peers free is "
                "released only at later imports");
    }
}

static void uct_ze_ipc_process_on_start(void)
{
    pthread_mutex_lock(&uct_ze_ipc_process.lock);
    if ((uct_ze_ipc_process.users > 0) && (uct_ze_num_devices() > 0)) {
        uct_ze_ipc_process_start_timer();
    }
    pthread_mutex_unlock(&uct_ze_ipc_process.lock);
}

static void uct_ze_ipc_process_register(void)
{
    static const uct_ze_record_listener_t listener = {
            .on_free = uct_ze_ipc_grant_on_free};

    uct_ze_record_listen(UCT_ZE_RECORD_PEERS, &listener);
    uct_ze_start_notify(uct_ze_ipc_process_on_start);
    if ((atexit(uct_ze_ipc_process_at_exit) != 0) ||
        (pthread_atfork(uct_ze_ipc_process_before_fork,
                        uct_ze_ipc_process_after_fork,
                        uct_ze_ipc_process_in_child) != 0)) {
        ucs_warn("ze_ipc: cannot register for exit and fork");
    }
}

void uct_ze_ipc_process_need_watch(void)
{
    if (uct_ze_num_devices() > 0) {
        return;
    }

    pthread_mutex_lock(&uct_ze_ipc_process.lock);
    uct_ze_ipc_process_start_timer();
    pthread_mutex_unlock(&uct_ze_ipc_process.lock);
}

ucs_status_t uct_ze_ipc_process_open(const uct_ze_ipc_config_t *config,
                                     const uct_ze_device_t *device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    ucs_status_t status        = UCS_ERR_INVALID_PARAM;

    if (config != NULL) {
        status = uct_ze_ipc_config_check(config);
    }

    pthread_once(&once, uct_ze_ipc_process_register);
    pthread_mutex_lock(&uct_ze_ipc_process.lock);
    if (uct_ze_ipc_process.users++ == 0) {
        if (status == UCS_OK) {
            uct_ze_ipc_config_set(config);
        }
        uct_ze_ipc_rkey_set_device(device);
        uct_ze_ipc_cache_start();
        uct_ze_ipc_service_start();
    } else if (status == UCS_OK) {
        uct_ze_ipc_config_compare(config);
    }
    pthread_mutex_unlock(&uct_ze_ipc_process.lock);
    uct_ze_ipc_process_on_start();
    return status;
}

void uct_ze_ipc_process_close(void)
{
    pthread_mutex_lock(&uct_ze_ipc_process.lock);
    if (--uct_ze_ipc_process.users == 0) {
        uct_ze_ipc_process_stop_timer();
        uct_ze_ipc_server_stop();
        uct_ze_ipc_service_stop();
        uct_ze_ipc_grant_stop();
        uct_ze_ipc_cache_stop();
    }
    pthread_mutex_unlock(&uct_ze_ipc_process.lock);
}
