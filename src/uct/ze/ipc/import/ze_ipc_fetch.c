/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_fetch.h"

#include <uct/ze/base/ze_base.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>

#include <errno.h>
#include <poll.h>
#include <sys/syscall.h>

/*
 * After this share of the timeout we ask for a sign of life. No gap between two
 * polls counts for more, as we may have been the ones that were stopped.
 */
#define UCT_ZE_IPC_TIMEOUT_SHARE 0.25

/* Enough for a peer that runs again to answer, in seconds */
#define UCT_ZE_IPC_MOMENT 0.01

#define UCT_ZE_IPC_RETRY_US 1000

/*
 * Each holds an exporter's id, with the last outcome in place of its low byte.
 * One that loses its place to another is just asked again.
 */
static _Atomic uint64_t *uct_ze_ipc_outcome(const uct_ze_ipc_key_t *key)
{
    static _Atomic uint64_t outcomes[4096];

    return &outcomes[(key->exporter.id >> 8) % ucs_static_array_size(outcomes)];
}

uct_ze_error_t uct_ze_ipc_last_outcome(const uct_ze_ipc_key_t *key)
{
    uint64_t outcome = *uct_ze_ipc_outcome(key);

    return ((outcome ^ key->exporter.id) >> 8) ? UCT_ZE_ERR_LAST :
                                                 (uint8_t)outcome;
}

/* Returns whether the timeout has passed. */
static int uct_ze_ipc_line_count_silence(uct_ze_ipc_line_t *line)
{
    double now = uct_ze_seconds();

    line->silence += ucs_min(now - line->last_poll,
                             line->timeout * UCT_ZE_IPC_TIMEOUT_SHARE);
    line->last_poll = now;
    return line->silence > line->timeout;
}

/*
 * Linux looks for a hangup between two looks for a message, and tells of a
 * reset first. So it can report the end although a last message has come.
 */
static int uct_ze_ipc_line_receive(const uct_ze_ipc_line_t *line,
                                   uct_ze_ipc_message_t *message)
{
    size_t room = message->length;

    for (int tries = 0; tries < 3; ++tries) {
        message->length = room;
        if (uct_ze_ipc_socket_receive(line->sock, message) != 0) {
            if (errno == EAGAIN) {
                return EAGAIN;
            }
        } else if (message->length > 0) {
            return 0;
        }
        uct_ze_ipc_message_close_fds(message);
    }
    return ECONNRESET;
}

uct_ze_error_t uct_ze_ipc_line_poll(uct_ze_ipc_line_t *line,
                                    uct_ze_ipc_message_t *message)
{
    int is_late = uct_ze_ipc_line_count_silence(line);
    int number  = uct_ze_ipc_line_receive(line, message);

    if (number == 0) {
        line->silence   = 0;
        line->has_asked = 0;
        if ((message->length > 1) ||
            (*(uint8_t *)message->data != UCT_ZE_IPC_ALIVE)) {
            return UCT_ZE_OK;
        }
        uct_ze_ipc_message_close_fds(message);
        return UCT_ZE_ERR_BUSY;
    }

    if (number != EAGAIN) {
        return UCT_ZE_ERR_GONE;
    }
    if (!line->has_asked &&
        (line->silence >= line->timeout * UCT_ZE_IPC_TIMEOUT_SHARE)) {
        line->has_asked =
                send(line->sock, "?", 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
    }
    return is_late ? UCT_ZE_ERR_SILENT : UCT_ZE_ERR_BUSY;
}

static void uct_ze_ipc_line_sleep(const uct_ze_ipc_line_t *line, int sock,
                                  short events)
{
    struct pollfd wanted = {.fd = sock, .events = events};

    poll(&wanted, 1,
         (int)(1000 * ucs_min(line->timeout * UCT_ZE_IPC_TIMEOUT_SHARE, 1)));
}

static uct_ze_error_t uct_ze_ipc_call_fail(uct_ze_ipc_call_t *call, int number)
{
    call->number = number;
    if (number == ESRCH) {
        return UCT_ZE_ERR_GONE;
    }
    return (number == EMFILE) ? UCT_ZE_ERR_NO_FDS : UCT_ZE_ERR_SYSTEM;
}

static uct_ze_error_t uct_ze_ipc_connect(uct_ze_ipc_call_t *call,
                                         const uct_ze_ipc_exporter_t *exporter,
                                         const char *folder, int *sock_p)
{
    *sock_p      = uct_ze_ipc_socket_connect(folder, exporter->id);
    call->number = 0;
    return (*sock_p >= 0) ? UCT_ZE_OK : uct_ze_ipc_call_fail(call, errno);
}

static uct_ze_error_t uct_ze_ipc_by_name(uct_ze_ipc_call_t *call,
                                         const uct_ze_ipc_exporter_t *exporter,
                                         int *sock_p)
{
    uint32_t ours        = uct_ze_namespace("net");
    int is_known         = (ours != 0) && (exporter->net_namespace != 0);
    uct_ze_error_t error = UCT_ZE_ERR_NAMESPACE;

    if (uct_ze_ipc_config.route == UCT_ZE_IPC_ROUTE_PIDFD) {
        return UCT_ZE_ERR_ROUTE_OFF;
    }
    if (!is_known || (ours == exporter->net_namespace)) {
        error = uct_ze_ipc_connect(call, exporter, NULL, sock_p);
    }
    if ((call->number == ECONNREFUSED) && is_known &&
        (exporter->connected_fd >= 0)) {
        return UCT_ZE_ERR_GONE;
    }
    if ((error == UCT_ZE_OK) || (*uct_ze_ipc_config.socket_dir == '\0')) {
        return error;
    }

    /* A file on which nobody listens is what a killed exporter leaves. */
    error = uct_ze_ipc_connect(call, exporter, uct_ze_ipc_config.socket_dir,
                               sock_p);
    if (call->number == ECONNREFUSED) {
        return UCT_ZE_ERR_GONE;
    }
    return (call->number == EACCES) ? UCT_ZE_ERR_USER : error;
}

/* Once the exporter has closed UCX, that number may be any file's. */
static int uct_ze_ipc_leads_to(int sock, const uct_ze_ipc_exporter_t *exporter)
{
    struct sockaddr_un wanted, found;
    socklen_t length = uct_ze_ipc_socket_address(NULL, exporter->id, &wanted);
    socklen_t found_length = sizeof(found);

    return (getpeername(sock, (struct sockaddr *)&found, &found_length) == 0) &&
           (found_length == length) && (memcmp(&found, &wanted, length) == 0);
}

static uct_ze_error_t uct_ze_ipc_by_pidfd(uct_ze_ipc_call_t *call,
                                          const uct_ze_ipc_exporter_t *exporter,
                                          int *sock_p)
{
    int pidfd, number;

    if (uct_ze_ipc_config.route == UCT_ZE_IPC_ROUTE_SOCKET) {
        return UCT_ZE_ERR_ROUTE_OFF;
    }

    /* Here, that PID would name some other process. */
    if ((exporter->pid_namespace == 0) || (exporter->connected_fd < 0) ||
        (exporter->pid_namespace != uct_ze_namespace("pid"))) {
        return UCT_ZE_ERR_NAMESPACE;
    }

    pidfd = (int)syscall(SYS_pidfd_open, exporter->pid, 0);
    if (pidfd < 0) {
        return uct_ze_ipc_call_fail(call, errno);
    }
    *sock_p = (int)syscall(SYS_pidfd_getfd, pidfd, exporter->connected_fd, 0);
    number  = errno;
    close(pidfd);
    if ((*sock_p < 0) && (number != EBADF)) {
        return uct_ze_ipc_call_fail(call, number);
    }
    if (!uct_ze_ipc_leads_to(*sock_p, exporter)) {
        close(*sock_p);
        return UCT_ZE_ERR_GONE;
    }
    return UCT_ZE_OK;
}

static const char *uct_ze_ipc_cause(uct_ze_error_t error, int number,
                                    char (*text)[32])
{
    return (error == UCT_ZE_ERR_SYSTEM) ?
                   strerror_r(number, *text, sizeof(*text)) :
                   uct_ze_errors[error].cause;
}

/* Host memory may never meet a GPU, so the user hears nothing of it. */
static ucs_log_level_t uct_ze_ipc_level(const uct_ze_ipc_key_t *key,
                                        char *has_warned)
{
    return key->is_host ? UCS_LOG_LEVEL_DIAG : uct_ze_warning_level(has_warned);
}

/* These two are causes that the user would meet next, after curing `error`. */
static const char *uct_ze_ipc_next_user(const uct_ze_ipc_key_t *key,
                                        uct_ze_error_t error)
{
    const uct_ze_ipc_exporter_t *exporter = &key->exporter;

    if ((error == UCT_ZE_ERR_USER) ||
        (exporter->takes_any_user && uct_ze_ipc_config.any_user) ||
        ((exporter->user == geteuid()) &&
         (exporter->user_namespace == uct_ze_namespace("user")))) {
        return "";
    }
    return " It also has another user or user namespace: set "
           "UCX_ZE_IPC_ANY_USER=y in both.";
}

static const char *uct_ze_ipc_next_compression(const uct_ze_ipc_key_t *key)
{
    if (!key->seems_compressed) {
        return "";
    }
    return " Its driver also compresses memory, which another card cannot map: "
           "start both with NEOReadDebugKeys=1 "
           "RenderCompressedBuffersEnabled=0.";
}

/* Finds a way to the exporter's socket, and says which counter that has. */
static uct_ze_error_t uct_ze_ipc_dial(uct_ze_ipc_call_t *call,
                                      const uct_ze_ipc_key_t *key, int *sock_p,
                                      atomic_ulong **counter_p)
{
    static char has_warned;
    uct_ze_error_t by_name, by_pidfd;
    ucs_log_level_t level;
    char texts[2][32];
    int number;

    call->number = 0;
    *counter_p   = &uct_ze_ipc_counters.cache.socket_fetches;
    by_name      = uct_ze_ipc_by_name(call, &key->exporter, sock_p);
    if (!uct_ze_error_has_fallback(by_name)) {
        return by_name;
    }

    number     = call->number;
    *counter_p = &uct_ze_ipc_counters.cache.pidfd_fetches;
    by_pidfd   = uct_ze_ipc_by_pidfd(call, &key->exporter, sock_p);
    if (!uct_ze_error_has_fallback(by_pidfd)) {
        return by_pidfd;
    }

    level = uct_ze_ipc_level(key, &has_warned);
    UCT_ZE_LOG_FALLBACK(
            level, "no route brings the peer's descriptors",
            "ze_ipc: cannot reach process %u on %.64s (socket: %s; "
            "pidfd_getfd: %s); staging through the host. %s%s%s",
            key->exporter.pid, key->exporter.host,
            uct_ze_ipc_cause(by_name, number, &texts[0]),
            uct_ze_ipc_cause(by_pidfd, call->number, &texts[1]),
            uct_ze_errors[(by_pidfd == UCT_ZE_ERR_NO_FDS) ? by_pidfd : by_name]
                    .remedy,
            uct_ze_ipc_next_user(key, by_name),
            uct_ze_ipc_next_compression(key));
    return by_name;
}

/* With our copy of the far end closed, the exporter's death wakes us. */
static uct_ze_error_t uct_ze_ipc_call_send(uct_ze_ipc_call_t *call, int sock,
                                           uct_ze_ipc_request_t *request)
{
    uct_ze_ipc_message_t message = {
            .data = request, .length = sizeof(*request), .num_fds = 1};
    uct_ze_error_t error = UCT_ZE_OK;
    int on               = 1, pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
        return uct_ze_ipc_call_fail(call, errno);
    }

    setsockopt(pair[0], SOL_SOCKET, SO_PASSCRED, &on, sizeof(on));
    call->line.sock = pair[0];
    message.fds[0]  = pair[1];
    while ((error == UCT_ZE_OK) &&
           (uct_ze_ipc_socket_send(sock, &message, MSG_DONTWAIT) != 0)) {
        if ((errno == ECONNREFUSED) || (errno == ENOTCONN)) {
            error = UCT_ZE_ERR_GONE;
        } else if (errno != EAGAIN) {
            error = uct_ze_ipc_call_fail(call, errno);
        } else if (uct_ze_ipc_line_count_silence(&call->line)) {
            error = UCT_ZE_ERR_SILENT;
        } else {
            uct_ze_ipc_line_sleep(&call->line, sock, POLLOUT);
        }
    }
    close(pair[1]);
    return error;
}

/* An exporter must not send us on to another process, or another buffer. */
static int uct_ze_ipc_reply_fits(const uct_ze_ipc_call_t *call,
                                 const uct_ze_ipc_key_t *key, uint64_t address)
{
    const uct_ze_ipc_key_t *given     = &call->reply.key;
    const uct_ze_ipc_object_t *object = &call->reply.object;
    unsigned num_fds                  = call->message.num_fds;

    if ((given->version != UCT_ZE_IPC_VERSION) ||
        !uct_ze_ipc_key_is_valid(given) ||
        (given->object < UCT_ZE_IPC_OBJECT_FIRST) ||
        (given->is_host != key->is_host) ||
        !uct_ze_ipc_key_has(given, address) ||
        (memcmp(&given->exporter, &key->exporter,
                offsetof(uct_ze_ipc_exporter_t, pid_namespace)) != 0) ||
        !uct_ze_ipc_object_is_valid(object, given) || (num_fds < 2) ||
        ((num_fds == 2) != (object->is_relayed != 0))) {
        return 0;
    }
    if (key->object == UCT_ZE_IPC_OBJECT_PIECES) {
        return given->range_serial == key->ticket.serial;
    }
    return (given->object == key->object) && (given->base == key->base) &&
           (given->size == key->size);
}

static uct_ze_error_t uct_ze_ipc_call_check(const uct_ze_ipc_call_t *call,
                                            const uct_ze_ipc_key_t *key,
                                            const uct_ze_ipc_request_t *request)
{
    const uct_ze_ipc_message_t *message = &call->message;
    int is_probe = request->question == UCT_ZE_IPC_ASK_PROBE;
    uct_ze_error_t error;
    int fits;

    if ((message->length != sizeof(call->reply)) ||
        (call->reply.checksum != uct_ze_ipc_reply_checksum(&call->reply))) {
        return UCT_ZE_ERR_PROTOCOL;
    }

    /* Anyone can take the name of a dead exporter's socket. */
    if ((message->sender != geteuid()) && !uct_ze_ipc_config.any_user) {
        return UCT_ZE_ERR_USER;
    }

    error = uct_ze_ipc_error_of(call->reply.answer,
                                is_probe ? UCT_ZE_ERR_UNCHECKED :
                                           UCT_ZE_ERR_PEER_EXPORT);
    if (error != UCT_ZE_OK) {
        return error;
    }
    if (message->lost_fds) {
        return UCT_ZE_ERR_NO_FDS;
    }
    if (request->question != UCT_ZE_IPC_ASK_OPEN) {
        fits = (message->num_fds > 0) &&
               (message->num_fds <= UCT_ZE_MAX_TILES) &&
               (call->reply.offer.place <= request->argument);
    } else {
        fits = (key->object == UCT_ZE_IPC_OBJECT_HOST) ||
               uct_ze_ipc_reply_fits(call, key, request->argument);
    }
    return fits ? UCT_ZE_OK : UCT_ZE_ERR_PROTOCOL;
}

static uct_ze_error_t uct_ze_ipc_call_receive(uct_ze_ipc_call_t *call)
{
    uct_ze_error_t error;

    do {
        uct_ze_ipc_line_sleep(&call->line, call->line.sock, POLLIN);
        call->message = (uct_ze_ipc_message_t){.data   = &call->reply,
                                               .length = sizeof(call->reply)};
        error         = uct_ze_ipc_line_poll(&call->line, &call->message);
    } while (error == UCT_ZE_ERR_BUSY);

    /* A server that cannot take our socket closes it unanswered. */
    if (error == UCT_ZE_ERR_GONE) {
        call->number = ECONNRESET;
        return UCT_ZE_ERR_NO_FDS;
    }
    return error;
}

void uct_ze_ipc_call_end(uct_ze_ipc_call_t *call)
{
    uct_ze_ipc_message_close_fds(&call->message);
    call->reply.answer = 0;
}

/* Closes the socket that leads to the exporter. */
static uct_ze_error_t
uct_ze_ipc_call_once(uct_ze_ipc_call_t *call, const uct_ze_ipc_key_t *key,
                     uct_ze_ipc_request_t *request, int sock)
{
    uct_ze_error_t error;

    call->line = (uct_ze_ipc_line_t){
            .sock      = -1,
            .timeout   = call->is_hasty ? UCT_ZE_IPC_MOMENT :
                                          uct_ze_ipc_config.peer_timeout,
            .last_poll = uct_ze_seconds()};
    error = uct_ze_ipc_call_send(call, sock, request);
    close(sock);
    if (error == UCT_ZE_OK) {
        error = uct_ze_ipc_call_receive(call);
    }
    if (error == UCT_ZE_OK) {
        error = uct_ze_ipc_call_check(call, key, request);
    }

    if ((error != UCT_ZE_OK) || (request->question != UCT_ZE_IPC_ASK_CHANNEL)) {
        close(call->line.sock);
    }
    if (error != UCT_ZE_OK) {
        uct_ze_ipc_call_end(call);
    }
    return error;
}

static void uct_ze_ipc_tell_staging(const uct_ze_ipc_key_t *key,
                                    uct_ze_error_t error)
{
    static char has_warned[UCT_ZE_ERR_LAST];
    ucs_log_level_t level = UCS_LOG_LEVEL_DIAG;

    /* An owner that cannot export has told the user why. */
    if (error != UCT_ZE_ERR_PEER_EXPORT) {
        level = uct_ze_ipc_level(key, &has_warned[error]);
    }
    UCT_ZE_LOG_FALLBACK(level, uct_ze_errors[error].cause,
                        "ze_ipc: the memory of process %u on %.64s is "
                        "staged, as %s. %s%s",
                        key->exporter.pid, key->exporter.host,
                        uct_ze_errors[error].cause, uct_ze_errors[error].remedy,
                        uct_ze_ipc_next_compression(key));
}

uct_ze_error_t uct_ze_ipc_call(uct_ze_ipc_call_t *call,
                               const uct_ze_ipc_key_t *key, uint8_t question,
                               uint64_t argument)
{
    uct_ze_ipc_request_t request = {UCT_ZE_IPC_VERSION, question, key->ticket,
                                    argument, .sender.cause = call->cause};
    atomic_ulong *counter;
    uct_ze_error_t error;
    int resets = 0, sock;

    if (call->reply.answer == UCT_ZE_IPC_GRANTED) {
        return UCT_ZE_OK;
    }

    request.sender.pid           = getpid();
    request.sender.pid_namespace = uct_ze_namespace("pid");
    uct_ze_host_name(request.sender.host);

    /* After a reset, another try tells whether the peer died over this one. */
    while ((error = uct_ze_ipc_dial(call, key, &sock, &counter)) == UCT_ZE_OK) {
        error = uct_ze_ipc_call_once(call, key, &request, sock);
        if (((call->number == ECONNRESET) && (++resets < 3)) ||
            ((error == UCT_ZE_ERR_BUSY) &&
             (question != UCT_ZE_IPC_ASK_CHANNEL))) {
            usleep(UCT_ZE_IPC_RETRY_US);
            continue;
        }

        if (error == UCT_ZE_OK) {
            *counter += (question == UCT_ZE_IPC_ASK_OPEN) &&
                        (call->message.num_fds > 2);
        } else if ((uct_ze_errors[error].effect == UCT_ZE_STAGE) &&
                   (error != UCT_ZE_ERR_BUSY)) {
            uct_ze_ipc_tell_staging(key, error);
        }
        break;
    }

    *uct_ze_ipc_outcome(key) = (key->exporter.id & ~0xffUL) | error;
    return error;
}

/* Only an allocation comes with the table's. */
uct_ze_fds_t uct_ze_ipc_call_fds(const uct_ze_ipc_call_t *call)
{
    unsigned first   = (call->reply.key.version != 0) ? 2 : 0;
    uct_ze_fds_t fds = {0};

    for (unsigned i = first; i < call->message.num_fds; ++i) {
        fds.at[fds.count++] = call->message.fds[i];
    }
    return fds;
}
