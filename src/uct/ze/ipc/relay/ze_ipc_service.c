#include "ze_ipc_service.h"
#include "ze_ipc_job.h"

#include <uct/ze/ipc/export/ze_ipc_server.h>

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

/*
 * The thread sleeps between its polls of the GPU, for a share of the time that
 * it has waited. It may have to share a core with a rank that spins, and Linux
 * favours the thread that has slept. Times are in seconds.
 */
#define UCT_ZE_IPC_PAUSE_SHARE 0.125
#define UCT_ZE_IPC_MIN_PAUSE   5e-6
#define UCT_ZE_IPC_MAX_PAUSE   1e-3
#define UCT_ZE_IPC_SLACK_NS    1000

/* Well within the least PEER_TIMEOUT */
#define UCT_ZE_IPC_SIGN_OF_LIFE 2e-3

/*
 * One core copies host memory at a fraction of a link's speed. From an order of
 * this size on, a channel to host memory has a thread for each slot.
 */
#define UCT_ZE_IPC_LARGE_ORDER (1UL << 20)

/* What one thread of a channel has */
typedef struct {
    const uct_ze_ipc_service_params_t *params;
    const uct_ze_ipc_buffer_t *buffer;
    int is_open;
    int is_stuck;       /* a hung GPU may yet touch the buffer */
    int wants_threads;  /* it has seen a large order */
    double last_change; /* when an order came, or a job ended */
    unsigned num_jobs;
    uct_ze_engine_t engine;
    uct_ze_ipc_job_t jobs[UCT_ZE_IPC_ORDER_SLOTS];
    uct_ze_ipc_order_space_t message;
} uct_ze_ipc_service_t;

atomic_ulong uct_ze_ipc_served_via_host, uct_ze_ipc_served_via_gpu;
atomic_ulong uct_ze_ipc_served_launches;

/* An initiator has room for all reports that it may expect. */
static void uct_ze_ipc_service_report(uct_ze_ipc_service_t *service,
                                      uint8_t slot, uint8_t answer)
{
    uct_ze_ipc_report_t report = {slot, answer};

    if (send(service->params->sock, &report, sizeof(report),
             MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
        service->is_open = 0;
    }
}

/* With no room for descriptors, Linux closes any that come with an order. */
static void uct_ze_ipc_service_receive(uct_ze_ipc_service_t *service)
{
    uct_ze_ipc_order_t *order = &service->message.order;
    ssize_t length = recv(service->params->sock, order,
                          sizeof(service->message), MSG_DONTWAIT | MSG_TRUNC);

    if ((length < 0) && (errno == EAGAIN)) {
        return;
    }
    if ((length < 0) ||
        !uct_ze_ipc_order_is_valid(order, length,
                                   service->buffer->size /
                                           UCT_ZE_IPC_ORDER_SLOTS) ||
        service->jobs[order->slot].is_active) {
        ucs_debug("ze_ipc: closing a channel that brought a malformed order");
        service->is_open = 0;
        return;
    }

    uct_ze_ipc_job_start(&service->jobs[order->slot], &service->engine,
                         service->buffer, order);
    service->wants_threads |=
            (service->params->device == NULL) &&
            (service->jobs[order->slot].bytes >= UCT_ZE_IPC_LARGE_ORDER);
    service->last_change = uct_ze_seconds();
}

/* Returns how many jobs go on. */
static unsigned uct_ze_ipc_service_progress(uct_ze_ipc_service_t *service)
{
    atomic_ulong *served = (service->buffer->kind == UCT_ZE_IPC_BUFFER_DEVICE) ?
                                   &uct_ze_ipc_served_via_gpu :
                                   &uct_ze_ipc_served_via_host;
    uct_ze_counters_t *counters = &service->engine.runner.counters;
    unsigned count              = 0;

    /* The second call ends what the CPU has copied in the first. */
    uct_ze_engine_progress(&service->engine);
    uct_ze_engine_progress(&service->engine);
    uct_ze_ipc_served_launches += counters->kernel_launches;
    counters->kernel_launches = 0;

    for (uint8_t slot = 0; slot < UCT_ZE_IPC_ORDER_SLOTS; ++slot) {
        uct_ze_ipc_job_t *job = &service->jobs[slot];

        if (uct_ze_ipc_job_has_ended(job)) {
            uct_ze_error_t error = uct_ze_ipc_job_finish(job);

            *served += (error == UCT_ZE_OK) ? job->bytes : 0;
            service->is_stuck |= error == UCT_ZE_ERR_HUNG;
            service->last_change = uct_ze_seconds();
            uct_ze_ipc_service_report(service, slot,
                                      uct_ze_ipc_answer_of(error));
        }
        count += job->is_active;
    }
    return count;
}

/* A GPU may take longer than PEER_TIMEOUT, which is for an owner that stops. */
static struct timespec uct_ze_ipc_service_pause(uct_ze_ipc_service_t *service)
{
    double waited = uct_ze_seconds() - service->last_change;
    double pause  = ucs_min(
            ucs_max(waited * UCT_ZE_IPC_PAUSE_SHARE, UCT_ZE_IPC_MIN_PAUSE),
            UCT_ZE_IPC_MAX_PAUSE);
    int unread = 0;

    if ((waited > UCT_ZE_IPC_SIGN_OF_LIFE) &&
        (ioctl(service->params->sock, SIOCOUTQ, &unread) == 0) &&
        (unread == 0)) {
        uct_ze_ipc_service_report(service, 0, UCT_ZE_IPC_WORKING);
    }
    return (struct timespec){.tv_nsec = (long)(pause * 1e9)};
}

/*
 * Returns whether there is more to do. Orders that are still queued at a hangup
 * have failed for their sender.
 */
static int uct_ze_ipc_service_step(uct_ze_ipc_service_t *service)
{
    struct pollfd wanted = {service->is_open ? service->params->sock : -1,
                            POLLIN | POLLRDHUP, 0};
    struct timespec pause;

    if (service->num_jobs > 0) {
        pause = uct_ze_ipc_service_pause(service);
    }
    ppoll(&wanted, 1, (service->num_jobs > 0) ? &pause : NULL, NULL);
    if (wanted.revents & ~POLLIN) {
        service->is_open = 0;
    } else if (wanted.revents != 0) {
        uct_ze_ipc_service_receive(service);
    }

    service->num_jobs = uct_ze_ipc_service_progress(service);
    return service->is_open || (service->num_jobs > 0);
}

static uct_ze_ipc_service_t *
uct_ze_ipc_service_create(const uct_ze_ipc_service_params_t *params,
                          const uct_ze_ipc_buffer_t *buffer)
{
    uct_ze_ipc_service_t *service =
            ucs_calloc(1, sizeof(*service), "ze_ipc_service");

    if ((service == NULL) ||
        (uct_ze_engine_init(&service->engine, &params->config) != UCS_OK)) {
        ucs_free(service);
        return NULL;
    }

    service->params  = params;
    service->buffer  = buffer;
    service->is_open = 1;
    return service;
}

/* Ends the whole channel. Returns whether the buffer must stay for good. */
static int uct_ze_ipc_service_destroy(uct_ze_ipc_service_t *service)
{
    int is_stuck = service->is_stuck;

    /* Before the clean-up, which may wait for the application's kernels */
    shutdown(service->params->sock, SHUT_RDWR);
    uct_ze_engine_cleanup(&service->engine);
    ucs_free(service);
    return is_stuck;
}

static void *uct_ze_ipc_service_help(void *arg)
{
    const uct_ze_ipc_service_t *first = arg;
    uct_ze_ipc_service_t *service =
            uct_ze_ipc_service_create(first->params, first->buffer);

    while ((service != NULL) && uct_ze_ipc_service_step(service)) {
    }
    return (void *)(uintptr_t)((service != NULL) &&
                               uct_ze_ipc_service_destroy(service));
}

/* Returns how many it started, which is none for a process on one core. */
static unsigned uct_ze_ipc_service_add_threads(uct_ze_ipc_service_t *service,
                                               pthread_t *threads)
{
    cpu_set_t cores = {0};
    int count       = 0;

    sched_getaffinity(0, sizeof(cores), &cores);
    while ((count + 1 < ucs_min(CPU_COUNT(&cores), UCT_ZE_IPC_ORDER_SLOTS)) &&
           (pthread_create(&threads[count], NULL, uct_ze_ipc_service_help,
                           service) == 0)) {
        ++count;
    }
    return count;
}

/* Returns as the destruction of the service does, with which it ends. */
static int uct_ze_ipc_service_serve(uct_ze_ipc_service_t *service)
{
    pthread_t threads[UCT_ZE_IPC_ORDER_SLOTS];
    unsigned count = 0;
    void *is_stuck;

    while (uct_ze_ipc_service_step(service) && !service->wants_threads) {
    }
    if (service->is_open) {
        count = uct_ze_ipc_service_add_threads(service, threads);
    }
    while ((service->is_open || (service->num_jobs > 0)) &&
           uct_ze_ipc_service_step(service)) {
    }

    shutdown(service->params->sock, SHUT_RDWR);
    while (count > 0) {
        pthread_join(threads[--count], &is_stuck);
        service->is_stuck |= is_stuck != NULL;
    }
    return uct_ze_ipc_service_destroy(service);
}

int uct_ze_ipc_service_run(const uct_ze_ipc_service_params_t *params)
{
    uct_ze_ipc_reply_t reply      = {0};
    uct_ze_ipc_service_t *service = NULL;
    uct_ze_fds_t fds              = {0};
    uct_ze_ipc_buffer_t buffer;
    uct_ze_error_t error;

    prctl(PR_SET_TIMERSLACK, UCT_ZE_IPC_SLACK_NS);
    reply.offer = params->offer;
    error = uct_ze_ipc_buffer_create(&buffer, params->device, &reply.offer,
                                     &fds);
    if (error == UCT_ZE_OK) {
        service = uct_ze_ipc_service_create(params, &buffer);
        error   = (service != NULL) ? UCT_ZE_OK : UCT_ZE_ERR_NO_MEMORY;
    }
    if (error != UCT_ZE_OK) {
        UCT_ZE_WARN_ERROR(error, "ze_ipc: cannot make a buffer to relay a "
                                 "peer's transfers");
    }

    uct_ze_ipc_server_reply(params->sock, error, &reply, &fds);
    uct_ze_fds_close(&fds);
    if ((service != NULL) && uct_ze_ipc_service_serve(service)) {
        return 1;
    }
    uct_ze_ipc_buffer_release(&buffer);
    return 0;
}
