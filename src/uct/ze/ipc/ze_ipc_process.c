#include "ze_ipc_process.h"

#include <uct/ze/ipc/export/ze_ipc_memh.h>
#include <uct/ze/ipc/export/ze_ipc_server.h>
#include <uct/ze/ipc/import/ze_ipc_rkey.h>
#include <uct/ze/ipc/relay/ze_ipc_channel.h>
#include <uct/ze/ipc/relay/ze_ipc_roster.h>

#include <ucm/api/ucm.h>

#include <stdlib.h>

/*
 * An exporter and then its importer each take up to this long to notice a free.
 */
#define UCT_ZE_IPC_WATCH_INTERVAL "250ms"

#define UCT_ZE_IPC_EVENT_PRIORITY 1000

static struct {
    pthread_mutex_t lock;
    unsigned users;
    int has_timer;
    int timer;
} uct_ze_ipc_process = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void uct_ze_ipc_process_watch(int timer, ucs_event_set_types_t events,
                                     void *arg)
{
    uct_ze_ipc_memh_watch();
    uct_ze_ipc_cache_watch();
    uct_ze_ipc_channel_watch();
    uct_ze_ipc_roster_watch();
}

/* UCP would deregister only at some later call. */
static void uct_ze_ipc_process_on_free(ucm_event_type_t type,
                                       ucm_event_t *event, void *arg)
{
    if (event->mem_type.mem_type == UCS_MEMORY_TYPE_ZE_DEVICE) {
        uct_ze_ipc_memh_on_free((uintptr_t)event->mem_type.address);
    }
}

/* After this, no thread makes calls to the driver for a peer. */
static void uct_ze_ipc_process_stop_serving(int is_exiting)
{
    if (uct_ze_ipc_process.has_timer) {
        ucs_async_remove_handler(uct_ze_ipc_process.timer, 1);
        uct_ze_ipc_process.has_timer = 0;
    }
    uct_ze_ipc_server_stop();
    uct_ze_ipc_roster_stop(is_exiting);
}

static void uct_ze_ipc_process_at_exit(void)
{
    pthread_mutex_lock(&uct_ze_ipc_process.lock);
    uct_ze_ipc_process_stop_serving(1);
    pthread_mutex_unlock(&uct_ze_ipc_process.lock);
}

static void uct_ze_ipc_process_before_fork(void)
{
    pthread_mutex_lock(&uct_ze_ipc_process.lock);
    pthread_mutex_lock(&uct_ze_ipc_channels_lock);
    pthread_mutex_lock(&uct_ze_ipc_roster_lock);
    pthread_mutex_lock(&uct_ze_ipc_cache_lock);
    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    pthread_mutex_lock(&uct_ze_ipc_rkeys_lock);
}

static void uct_ze_ipc_process_after_fork(void)
{
    pthread_mutex_unlock(&uct_ze_ipc_rkeys_lock);
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    pthread_mutex_unlock(&uct_ze_ipc_cache_lock);
    pthread_mutex_unlock(&uct_ze_ipc_roster_lock);
    pthread_mutex_unlock(&uct_ze_ipc_channels_lock);
    pthread_mutex_unlock(&uct_ze_ipc_process.lock);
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
    uct_ze_ipc_roster_disown();
    uct_ze_ipc_grant_disown();
    uct_ze_ipc_memh_withdraw_all();
    uct_ze_ipc_process_after_fork();
}

/* The driver has started, so at exit we come before its destructors. */
static void uct_ze_ipc_process_register(void)
{
    if ((atexit(uct_ze_ipc_process_at_exit) != 0) ||
        (pthread_atfork(uct_ze_ipc_process_before_fork,
                        uct_ze_ipc_process_after_fork,
                        uct_ze_ipc_process_in_child) != 0)) {
        ucs_warn("ze_ipc: cannot register for fork and exit");
    }
}

/* The timer also keeps UCX's thread, whose start aborts without descriptors. */
static void uct_ze_ipc_process_start_timer(void)
{
    ucs_time_t interval;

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

static void uct_ze_ipc_process_start(void)
{
    uct_ze_ipc_cache_start();
    uct_ze_ipc_roster_start();
    if (uct_ze_num_devices() == 0) {
        return;
    }

    if (ucm_set_event_handler(UCM_EVENT_MEM_TYPE_FREE,
                              UCT_ZE_IPC_EVENT_PRIORITY,
                              uct_ze_ipc_process_on_free, NULL) != UCS_OK) {
        ucs_debug("ze_ipc: no memory events; freed buffers are released later");
    }
    uct_ze_ipc_process_start_timer();
}

void uct_ze_ipc_process_need_watch(void)
{
    if (uct_ze_num_devices() > 0) {
        return;
    }

    pthread_mutex_lock(&uct_ze_ipc_process.lock);
    if (!uct_ze_ipc_process.has_timer) {
        uct_ze_ipc_process_start_timer();
    }
    pthread_mutex_unlock(&uct_ze_ipc_process.lock);
}

static void uct_ze_ipc_process_stop(void)
{
    uct_ze_ipc_process_stop_serving(0);

    /*
     * A child has UCM's lock for good if another thread was in mmap or a hook
     * at the fork. Its handler may stay, as it finds no grant.
     */
    if (!uct_ze_is_inherited && (uct_ze_num_devices() > 0)) {
        ucm_unset_event_handler(UCM_EVENT_MEM_TYPE_FREE,
                                uct_ze_ipc_process_on_free, NULL);
    }

    /* What the application left registered */
    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    uct_ze_ipc_memh_withdraw_all();
    uct_ze_ipc_export_cleanup();
    uct_ze_ipc_grant_stop();
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);

    uct_ze_ipc_cache_stop();
}

ucs_status_t uct_ze_ipc_process_open(const uct_ze_ipc_config_t *config,
                                     const uct_ze_device_t *device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    ucs_status_t status =
            (config != NULL) ? uct_ze_ipc_config_check(config) : UCS_OK;

    pthread_once(&once, uct_ze_ipc_process_register);
    pthread_mutex_lock(&uct_ze_ipc_process.lock);
    if (uct_ze_ipc_process.users++ == 0) {
        if ((config != NULL) && (status == UCS_OK)) {
            uct_ze_ipc_config_set(config);
        }
        uct_ze_ipc_rkey_set_device(device);
        uct_ze_ipc_process_start();
    } else if ((config != NULL) && (status == UCS_OK)) {
        uct_ze_ipc_config_compare(config);
    }
    pthread_mutex_unlock(&uct_ze_ipc_process.lock);
    return status;
}

void uct_ze_ipc_process_close(void)
{
    pthread_mutex_lock(&uct_ze_ipc_process.lock);
    if (--uct_ze_ipc_process.users == 0) {
        uct_ze_ipc_process_stop();
    }
    pthread_mutex_unlock(&uct_ze_ipc_process.lock);
}
