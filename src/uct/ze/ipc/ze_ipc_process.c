/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What ze_ipc keeps for the whole process, and its conduct at fork and exit */

#include "ze_ipc.h"

#include <uct/ze/ipc/export/ze_ipc_grant.h>
#include <uct/ze/ipc/relay/ze_ipc_channel.h>
#include <uct/ze/ipc/relay/ze_ipc_server.h>
#include <uct/ze/record/ze_record.h>

#include <ucs/vfs/base/vfs_obj.h>

#include <stdlib.h>

static pthread_mutex_t uct_ze_ipc_process_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned uct_ze_ipc_process_users;

/* In the order in which they are taken */
static pthread_mutex_t *const uct_ze_ipc_locks[] = {
        &uct_ze_ipc_process_lock, &uct_ze_ipc_channels_lock,
        &uct_ze_ipc_cache_lock, &uct_ze_ipc_clients_lock,
        &uct_ze_ipc_grant_lock};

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
    uct_ze_ipc_server_disown();
    uct_ze_ipc_channel_disown();
    uct_ze_ipc_grant_disown();
    uct_ze_ipc_process_after_fork();
}

static void uct_ze_ipc_process_watch(void)
{
    uct_ze_ipc_cache_watch();
    uct_ze_ipc_channel_watch();
}

static void uct_ze_ipc_process_register(void)
{
    static const uct_ze_record_listener_t listener = {
            .on_free  = uct_ze_ipc_grant_on_free,
            .on_watch = uct_ze_ipc_process_watch};

    uct_ze_record_listen(UCT_ZE_RECORD_PEERS, &listener);
    if ((atexit(uct_ze_ipc_server_at_exit) != 0) ||
        (pthread_atfork(uct_ze_ipc_process_before_fork,
                        uct_ze_ipc_process_after_fork,
                        uct_ze_ipc_process_in_child) != 0)) {
        ucs_warn("ze_ipc: cannot register for exit and fork");
    }
}

#define UCT_ZE_IPC_PUBLISH(_folder, _name) \
    uct_ze_status_publish(&uct_ze_ipc_counters._folder, #_name, \
                          (void *)&uct_ze_ipc_counters._folder._name)

static void uct_ze_ipc_process_publish(void)
{
    ucs_vfs_obj_add_dir(NULL, &uct_ze_ipc_counters.cache,
                        "uct/ze/ze_ipc_cache");
    UCT_ZE_IPC_PUBLISH(cache, imports);
    UCT_ZE_IPC_PUBLISH(cache, compressed_imports);
    UCT_ZE_IPC_PUBLISH(cache, mappings);
    UCT_ZE_IPC_PUBLISH(cache, socket_fetches);
    UCT_ZE_IPC_PUBLISH(cache, pidfd_fetches);

    ucs_vfs_obj_add_dir(NULL, &uct_ze_ipc_counters.relay,
                        "uct/ze/ze_ipc_relay");
    UCT_ZE_IPC_PUBLISH(relay, channels);
    UCT_ZE_IPC_PUBLISH(relay, buffer_bytes);
    UCT_ZE_IPC_PUBLISH(relay, bytes_via_host);
    UCT_ZE_IPC_PUBLISH(relay, bytes_via_gpu);
    UCT_ZE_IPC_PUBLISH(relay, kernel_launches);
}

void uct_ze_ipc_process_open(const uct_ze_ipc_config_t *config)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, uct_ze_ipc_process_register);
    pthread_mutex_lock(&uct_ze_ipc_process_lock);
    if (config != NULL) {
        uct_ze_ipc_config_take(config, uct_ze_ipc_process_users == 0);
    }
    if (uct_ze_ipc_process_users++ == 0) {
        uct_ze_ipc_cache_keep_idle(1);
        uct_ze_ipc_process_publish();
    }
    pthread_mutex_unlock(&uct_ze_ipc_process_lock);
}

void uct_ze_ipc_process_close(void)
{
    pthread_mutex_lock(&uct_ze_ipc_process_lock);
    if (--uct_ze_ipc_process_users == 0) {
        uct_ze_ipc_server_stop();
        uct_ze_ipc_grant_stop();
        uct_ze_ipc_cache_keep_idle(0);
        ucs_vfs_obj_remove(&uct_ze_ipc_counters.cache);
        ucs_vfs_obj_remove(&uct_ze_ipc_counters.relay);
    }
    pthread_mutex_unlock(&uct_ze_ipc_process_lock);
}
