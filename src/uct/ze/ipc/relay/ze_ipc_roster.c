#include "ze_ipc_roster.h"
#include "ze_ipc_service.h"

#include <uct/ze/base/ze_base.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>

#include <ucs/vfs/base/vfs_cb.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <fcntl.h>
#include <sys/socket.h>
#include <time.h>

/*
 * A buffer takes this share of what is left, so that latecomers get some too.
 */
#define UCT_ZE_IPC_ROSTER_SHARES 16

typedef struct {
    ucs_list_link_t link;
    uct_ze_ipc_service_params_t
            params; /* whose socket is -1 once it has ended */
    pid_t peer;     /* 0 in another PID namespace */
    pthread_t thread;
} uct_ze_ipc_served_t;

pthread_mutex_t uct_ze_ipc_roster_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    ucs_list_link_t served;
    uct_ze_config_t config; /* whose batch_size is 0 at first */
    atomic_ulong channels;
    atomic_ulong buffer_bytes;
} uct_ze_ipc_roster = {.served =
                               UCS_LIST_INITIALIZER(&uct_ze_ipc_roster.served,
                                                    &uct_ze_ipc_roster.served)};

/* Other threads count meanwhile, which UCX's own reader does not expect. */
static void uct_ze_ipc_roster_show(void *object, ucs_string_buffer_t *text,
                                   void *counter, uint64_t unused)
{
    unsigned long value = *(atomic_ulong *)counter;

    ucs_vfs_show_primitive(object, text, &value, UCS_VFS_TYPE_ULONG);
}

static void uct_ze_ipc_roster_publish(const char *name, atomic_ulong *counter)
{
    ucs_vfs_obj_add_ro_file(&uct_ze_ipc_roster, uct_ze_ipc_roster_show,
                            (void *)counter, 0, "%s", name);
}

void uct_ze_ipc_roster_start(void)
{
    ucs_vfs_obj_add_dir(NULL, &uct_ze_ipc_roster, "uct/ze/ze_ipc_relay");
    uct_ze_ipc_roster_publish("channels", &uct_ze_ipc_roster.channels);
    uct_ze_ipc_roster_publish("buffer_bytes", &uct_ze_ipc_roster.buffer_bytes);
    uct_ze_ipc_roster_publish("bytes_via_host", &uct_ze_ipc_served_via_host);
    uct_ze_ipc_roster_publish("bytes_via_gpu", &uct_ze_ipc_served_via_gpu);
    uct_ze_ipc_roster_publish("kernel_launches", &uct_ze_ipc_served_launches);
}

void uct_ze_ipc_roster_configure(const uct_ze_config_t *config)
{
    pthread_mutex_lock(&uct_ze_ipc_roster_lock);
    uct_ze_ipc_roster.config = *config;
    pthread_mutex_unlock(&uct_ze_ipc_roster_lock);
}

static void *uct_ze_ipc_roster_work(void *arg)
{
    uct_ze_ipc_served_t *served = arg;
    size_t released;

    pthread_setname_np(pthread_self(), "ze_relay");
    released = uct_ze_ipc_service_run(&served->params) ?
                       0 :
                       served->params.offer.size;

    pthread_mutex_lock(&uct_ze_ipc_roster_lock);
    close(served->params.sock);
    served->params.sock = -1;
    uct_ze_ipc_roster.buffer_bytes -= released;
    uct_ze_status_add(UCT_ZE_STATUS_RELAY_BYTES, -released);
    --uct_ze_ipc_roster.channels;
    pthread_mutex_unlock(&uct_ze_ipc_roster_lock);
    return NULL;
}

/*
 * Returns 0 if there is no room. One peer gets at most half of the limit, so
 * that it cannot keep the others out. The caller holds the lock.
 */
static size_t uct_ze_ipc_roster_buffer_size(pid_t peer)
{
    size_t limit = uct_ze_ipc_config.relay_max_size;
    size_t used  = uct_ze_ipc_roster.buffer_bytes;
    size_t left  = limit - ucs_min(used, limit);
    size_t size = uct_ze_ipc_config.relay_size, taken = 0;
    const uct_ze_ipc_served_t *served;

    ucs_list_for_each (served, &uct_ze_ipc_roster.served, link) {
        if ((served->peer == peer) && (served->params.sock >= 0)) {
            taken += served->params.offer.size;
        }
    }

    if (taken > 0) {
        left = ucs_min(left, (limit / 2) - ucs_min(taken, limit / 2));
    }
    while ((size > UCT_ZE_IPC_MIN_RELAY_SIZE) &&
           (size > left / UCT_ZE_IPC_ROSTER_SHARES)) {
        size /= 2;
    }
    return (size <= left) ? size : 0;
}

/* The caller holds the lock. */
static uct_ze_error_t uct_ze_ipc_roster_add(uct_ze_ipc_served_t *served,
                                            int client)
{
    uct_ze_ipc_service_params_t *params = &served->params;

    params->config     = uct_ze_ipc_roster.config;
    params->offer.size = uct_ze_ipc_roster_buffer_size(served->peer);
    if (params->offer.size == 0) {
        return UCT_ZE_ERR_RELAY_FULL;
    }

    params->sock = fcntl(client, F_DUPFD_CLOEXEC, 0);
    if (params->sock < 0) {
        return UCT_ZE_ERR_NO_FDS;
    }
    if (pthread_create(&served->thread, NULL, uct_ze_ipc_roster_work, served) !=
        0) {
        close(params->sock);
        return UCT_ZE_ERR_NO_MEMORY;
    }

    ucs_list_add_tail(&uct_ze_ipc_roster.served, &served->link);
    uct_ze_ipc_roster.buffer_bytes += params->offer.size;
    uct_ze_status_add(UCT_ZE_STATUS_RELAY_BYTES, params->offer.size);
    ++uct_ze_ipc_roster.channels;
    return UCT_ZE_OK;
}

/* The caller holds the lock. */
static uct_ze_error_t uct_ze_ipc_roster_open(int client, int wants_gpu,
                                             const uct_ze_ipc_key_t *key)
{
    uct_ze_ipc_served_t *served =
            ucs_calloc(1, sizeof(*served), "ze_ipc_served");
    socklen_t length     = sizeof(struct ucred);
    struct ucred creator = {0};
    uct_ze_error_t error;

    if (served == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }

    getsockopt(client, SOL_SOCKET, SO_PEERCRED, &creator, &length);
    served->peer          = creator.pid;
    served->params.device = key->is_host ? NULL : uct_ze_ipc_key_owner(key);
    served->params.offer.is_on_gpu = wants_gpu;
    error                          = uct_ze_ipc_roster_add(served, client);
    if (error != UCT_ZE_OK) {
        ucs_free(served);
    }
    return error;
}

uct_ze_error_t uct_ze_ipc_roster_admit(int client,
                                       const uct_ze_ipc_request_t *request,
                                       const uct_ze_ipc_key_t *key)
{
    uct_ze_error_t error = UCT_ZE_OK;

    uct_ze_ipc_roster_watch();
    pthread_mutex_lock(&uct_ze_ipc_roster_lock);
    if (uct_ze_ipc_roster.config.batch_size == 0) {
        error = UCT_ZE_ERR_BUSY;
    } else if (request->question == UCT_ZE_IPC_ASK_CHANNEL) {
        error = uct_ze_ipc_roster_open(client, request->argument != 0, key);
    }
    pthread_mutex_unlock(&uct_ze_ipc_roster_lock);
    return error;
}

/* A thread that has let go of its socket has only to return. */
void uct_ze_ipc_roster_watch(void)
{
    uct_ze_ipc_served_t *served, *next;

    pthread_mutex_lock(&uct_ze_ipc_roster_lock);
    ucs_list_for_each_safe (served, next, &uct_ze_ipc_roster.served, link) {
        if (served->params.sock < 0) {
            pthread_join(served->thread, NULL);
            ucs_list_del(&served->link);
            ucs_free(served);
        }
    }
    pthread_mutex_unlock(&uct_ze_ipc_roster_lock);
}

void uct_ze_ipc_roster_stop(int is_exiting)
{
    double end = uct_ze_coarse_seconds() + 1;
    const uct_ze_ipc_served_t *served;

    pthread_mutex_lock(&uct_ze_ipc_roster_lock);
    ucs_list_for_each (served, &uct_ze_ipc_roster.served, link) {
        shutdown(served->params.sock, SHUT_RDWR);
    }
    pthread_mutex_unlock(&uct_ze_ipc_roster_lock);

    while ((uct_ze_ipc_roster.channels > 0) &&
           (!is_exiting || (uct_ze_coarse_seconds() < end))) {
        usleep(100);
    }
    uct_ze_ipc_roster_watch();
    if (!is_exiting) {
        ucs_vfs_obj_remove(&uct_ze_ipc_roster);
    }
}

void uct_ze_ipc_roster_disown(void)
{
    uct_ze_ipc_served_t *served, *next;

    ucs_list_for_each_safe (served, next, &uct_ze_ipc_roster.served, link) {
        if (served->params.sock >= 0) {
            close(served->params.sock);
        }
        ucs_free(served);
    }
    ucs_list_head_init(&uct_ze_ipc_roster.served);
    uct_ze_ipc_roster.channels     = 0;
    uct_ze_ipc_roster.buffer_bytes = 0;
}
