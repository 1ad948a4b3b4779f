#include "ze_ipc_fetch.h"

#include <uct/ze/base/ze_base.h>
#include <uct/ze/ipc/wire/ze_ipc_config.h>
#include <uct/ze/ipc/wire/ze_ipc_socket.h>
#include <uct/ze/ipc/wire/ze_ipc_table.h>

#include <errno.h>
#include <poll.h>
#include <sys/syscall.h>

/* Enough for a peer that runs again to answer, in seconds */
#define UCT_ZE_IPC_SILENT_TIMEOUT 0.01
#define UCT_ZE_IPC_MAX_SILENT     256
#define UCT_ZE_IPC_MAX_RELAYERS   4096

/* One question, and what each route made of it */
typedef struct {
    const uct_ze_ipc_key_t *key;
    uct_ze_ipc_request_t request;
    uct_ze_ipc_reply_t reply;
    uct_ze_ipc_message_t message; /* of the reply */
    struct timespec time_left;
    int number;  /* the errno of the last failure, or 0 */
    int channel; /* the socket that brought a channel's buffer */
} uct_ze_ipc_call_t;

unsigned long uct_ze_ipc_socket_fetches, uct_ze_ipc_pidfd_fetches;

/* The exporters that have not answered since they let a timeout pass */
static _Atomic uint64_t uct_ze_ipc_silent[UCT_ZE_IPC_MAX_SILENT];

static _Atomic uint64_t *uct_ze_ipc_find_silent(uint64_t exporter)
{
    for (size_t i = 0; i < UCT_ZE_IPC_MAX_SILENT; ++i) {
        if (uct_ze_ipc_silent[i] == exporter) {
            return &uct_ze_ipc_silent[i];
        }
    }
    return NULL;
}

/* With no room, the one that was added longest ago gives its place. */
static void uct_ze_ipc_note_silence(uint64_t exporter, int is_silent)
{
    static atomic_uint next;
    _Atomic uint64_t *known = uct_ze_ipc_find_silent(exporter);

    if ((known == NULL) && is_silent) {
        uct_ze_ipc_silent[next++ % UCT_ZE_IPC_MAX_SILENT] = exporter;
    } else if ((known != NULL) && !is_silent) {
        *known = 0;
    }
}

static uct_ze_error_t uct_ze_ipc_call_fail(uct_ze_ipc_call_t *call, int number)
{
    call->number = number;
    if (number == ESRCH) {
        return UCT_ZE_ERR_GONE;
    }

    /* A server that cannot take our socket closes it unanswered. */
    return ((number == EMFILE) || (number == ECONNRESET)) ? UCT_ZE_ERR_NO_FDS :
                                                            UCT_ZE_ERR_SYSTEM;
}

/* Unlike the C library's, the kernel's ppoll counts the time down. */
static uct_ze_error_t uct_ze_ipc_call_wait(uct_ze_ipc_call_t *call, int sock,
                                           short events)
{
    struct pollfd wanted = {.fd = sock, .events = events};
    long ready           = 0;

    if ((call->time_left.tv_sec != 0) || (call->time_left.tv_nsec != 0)) {
        ready = TEMP_FAILURE_RETRY(
                syscall(SYS_ppoll, &wanted, 1, &call->time_left, NULL, 0));
    }
    if (ready < 0) {
        return uct_ze_ipc_call_fail(call, errno);
    }
    return (ready > 0) ? UCT_ZE_OK : UCT_ZE_ERR_SILENT;
}

static uct_ze_error_t uct_ze_ipc_call_dial(uct_ze_ipc_call_t *call, int sock,
                                           const char *folder)
{
    struct sockaddr_un address;
    socklen_t length =
            uct_ze_ipc_socket_address(folder, call->key->exporter.id, &address);

    call->number = 0;
    return (connect(sock, (struct sockaddr *)&address, length) == 0) ?
                   UCT_ZE_OK :
                   uct_ze_ipc_call_fail(call, errno);
}

static uct_ze_error_t uct_ze_ipc_call_connect(uct_ze_ipc_call_t *call, int sock)
{
    const uct_ze_ipc_exporter_t *exporter = &call->key->exporter;
    uint32_t ours                         = uct_ze_ipc_namespace("net");
    int is_known         = (ours != 0) && (exporter->net_namespace != 0);
    uct_ze_error_t error = UCT_ZE_ERR_NAMESPACE;

    if (!is_known || (ours == exporter->net_namespace)) {
        error = uct_ze_ipc_call_dial(call, sock, NULL);
    }
    if ((call->number == ECONNREFUSED) && is_known && exporter->has_socket) {
        return UCT_ZE_ERR_GONE;
    }
    if ((error == UCT_ZE_OK) || (*uct_ze_ipc_config.socket_dir == '\0')) {
        return error;
    }

    /* A file on which nobody listens is what a killed exporter leaves. */
    error = uct_ze_ipc_call_dial(call, sock, uct_ze_ipc_config.socket_dir);
    if (call->number == ECONNREFUSED) {
        return UCT_ZE_ERR_GONE;
    }
    return (call->number == EACCES) ? UCT_ZE_ERR_USER : error;
}

static uct_ze_error_t uct_ze_ipc_call_send(uct_ze_ipc_call_t *call,
                                           int reply_to)
{
    const uct_ze_ipc_message_t message = {.data    = &call->request,
                                          .length  = sizeof(call->request),
                                          .fds     = {reply_to},
                                          .num_fds = 1};
    int sock = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    uct_ze_error_t error;

    if (sock < 0) {
        return uct_ze_ipc_call_fail(call, errno);
    }

    error = uct_ze_ipc_call_connect(call, sock);
    while ((error == UCT_ZE_OK) &&
           (uct_ze_ipc_socket_send(sock, &message, MSG_DONTWAIT) != 0)) {
        error = (errno == EAGAIN) ? uct_ze_ipc_call_wait(call, sock, POLLOUT) :
                                    uct_ze_ipc_call_fail(call, errno);
    }
    close(sock);
    return error;
}

static uct_ze_error_t uct_ze_ipc_call_receive(uct_ze_ipc_call_t *call, int sock)
{
    uct_ze_ipc_message_t *message = &call->message;
    uct_ze_error_t error          = uct_ze_ipc_call_wait(call, sock, POLLIN);

    if (error != UCT_ZE_OK) {
        return error;
    }

    *message = (uct_ze_ipc_message_t){.data   = &call->reply,
                                      .length = sizeof(call->reply)};
    if (uct_ze_ipc_socket_receive(sock, message) != 0) {
        return uct_ze_ipc_call_fail(call, errno);
    }
    if (message->length != sizeof(call->reply)) {
        return (message->length == 0) ? uct_ze_ipc_call_fail(call, ECONNRESET) :
                                        UCT_ZE_ERR_PROTOCOL;
    }

    /* Anyone can take the name of a dead exporter's socket. */
    if ((message->sender != geteuid()) && !uct_ze_ipc_config.any_user) {
        return UCT_ZE_ERR_USER;
    }

    switch (call->reply.answer) {
    case UCT_ZE_IPC_GRANTED:
        return message->lost_fds ? UCT_ZE_ERR_NO_FDS : UCT_ZE_OK;
    case UCT_ZE_IPC_WITHDRAWN:
        return UCT_ZE_ERR_WITHDRAWN;
    case UCT_ZE_IPC_OTHER_USER:
        return UCT_ZE_ERR_USER;
    case UCT_ZE_IPC_HOLE:
        return (call->request.question == UCT_ZE_IPC_ASK_PIECE) ?
                       UCT_ZE_ERR_HOLE :
                       UCT_ZE_ERR_PROTOCOL;
    case UCT_ZE_IPC_FULL:
        return (call->request.question == UCT_ZE_IPC_ASK_CHANNEL) ?
                       UCT_ZE_ERR_RELAY_FULL :
                       UCT_ZE_ERR_PROTOCOL;
    case UCT_ZE_IPC_CANNOT:
        return (call->request.question == UCT_ZE_IPC_ASK_PROBE) ?
                       UCT_ZE_ERR_UNCHECKED :
                       UCT_ZE_ERR_PEER_EXPORT;
    default:
        return UCT_ZE_ERR_PROTOCOL;
    }
}

static uct_ze_error_t uct_ze_ipc_call_exchange(uct_ze_ipc_call_t *call)
{
    int on = 1, pair[2];
    uct_ze_error_t error;

    /* With our copy of the far end closed, the exporter's death wakes us. */
    uct_ze_ipc_message_close_fds(&call->message);
    call->number = 0;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
        return uct_ze_ipc_call_fail(call, errno);
    }

    error = (setsockopt(pair[0], SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) ==
             0) ?
                    uct_ze_ipc_call_send(call, pair[1]) :
                    uct_ze_ipc_call_fail(call, errno);
    close(pair[1]);
    if (error == UCT_ZE_OK) {
        error = uct_ze_ipc_call_receive(call, pair[0]);
    }
    if ((error == UCT_ZE_OK) &&
        (call->request.question == UCT_ZE_IPC_ASK_CHANNEL)) {
        call->channel = pair[0];
    } else {
        close(pair[0]);
    }
    return error;
}

/* An exporter must not send us on to another process. */
static int uct_ze_ipc_piece_fits(const uct_ze_ipc_key_t *range,
                                 uint64_t address,
                                 const uct_ze_ipc_key_t *piece)
{
    return (piece->version == UCT_ZE_IPC_VERSION) && !piece->is_range &&
           uct_ze_ipc_key_is_valid(piece) &&
           uct_ze_ipc_key_has(piece, address) &&
           (piece->registration == range->registration) &&
           (memcmp(&piece->exporter, &range->exporter,
                   offsetof(uct_ze_ipc_exporter_t, has_socket)) == 0);
}

static uct_ze_error_t uct_ze_ipc_call_check_table(const uct_ze_ipc_call_t *call)
{
    const uct_ze_ipc_key_t *key = call->key;

    return uct_ze_ipc_table_check(call->message.fds[0], key->exporter.id,
                                  key->ticket.entry, key->ticket.serial);
}

static uct_ze_error_t uct_ze_ipc_call_check_reply(const uct_ze_ipc_call_t *call)
{
    static const uct_ze_ipc_key_t none;
    const uct_ze_ipc_key_t *piece = &call->reply.piece;
    unsigned kept = call->key->object.fds.count, got = call->message.num_fds;

    if (call->request.question == UCT_ZE_IPC_ASK_PIECE) {
        return uct_ze_ipc_piece_fits(call->key, call->request.argument, piece) ?
                       UCT_ZE_OK :
                       UCT_ZE_ERR_PROTOCOL;
    }
    if (call->request.question == UCT_ZE_IPC_ASK_RELAY) {
        return (got == 1) ? uct_ze_ipc_call_check_table(call) :
                            UCT_ZE_ERR_PROTOCOL;
    }
    if (call->request.question == UCT_ZE_IPC_ASK_CHANNEL) {
        return (got >= 2) ? UCT_ZE_OK : UCT_ZE_ERR_PROTOCOL;
    }
    return ((memcmp(piece, &none, sizeof(none)) == 0) &&
            ((kept > 0) ? (got == 1 + kept) : (got >= 2))) ?
                   uct_ze_ipc_call_check_table(call) :
                   UCT_ZE_ERR_PROTOCOL;
}

static uct_ze_error_t uct_ze_ipc_by_socket(uct_ze_ipc_call_t *call,
                                           double seconds)
{
    uct_ze_error_t error;

    if (uct_ze_ipc_config.route == UCT_ZE_IPC_ROUTE_PIDFD) {
        return UCT_ZE_ERR_ROUTE_OFF;
    }

    seconds                = ucs_min(seconds, INT_MAX);
    call->time_left.tv_sec = (time_t)seconds;
    call->time_left.tv_nsec =
            (long)((seconds - (double)call->time_left.tv_sec) * 1e9);
    error = uct_ze_ipc_call_exchange(call);

    /* A second try tells whether the peer died over the first. */
    if ((error != UCT_ZE_ERR_GONE) &&
        ((call->number == ECONNRESET) || (call->number == ECONNREFUSED))) {
        error = uct_ze_ipc_call_exchange(call);
    }

    uct_ze_ipc_note_silence(call->key->exporter.id, error == UCT_ZE_ERR_SILENT);
    return (error == UCT_ZE_OK) ? uct_ze_ipc_call_check_reply(call) : error;
}

static uct_ze_error_t uct_ze_ipc_take_fds(uct_ze_ipc_call_t *call, int pidfd)
{
    const uct_ze_ipc_key_t *key = call->key;

    for (unsigned i = 0; i <= key->object.fds.count; ++i) {
        int remote =
                (i == 0) ? key->exporter.table_fd : key->object.fds.at[i - 1];
        int fd = (int)syscall(SYS_pidfd_getfd, pidfd, remote, 0);

        if (fd < 0) {
            return uct_ze_ipc_call_fail(call, errno);
        }
        call->message.fds[call->message.num_fds++] = fd;
    }
    return UCT_ZE_OK;
}

static uct_ze_error_t uct_ze_ipc_by_pidfd(uct_ze_ipc_call_t *call)
{
    const uct_ze_ipc_exporter_t *exporter = &call->key->exporter;
    uct_ze_error_t error, verdict;
    int pidfd;

    uct_ze_ipc_message_close_fds(&call->message);
    if (call->key->is_range) {
        return UCT_ZE_ERR_FD_NOT_KEPT;
    }
    if (uct_ze_ipc_config.route == UCT_ZE_IPC_ROUTE_SOCKET) {
        return UCT_ZE_ERR_ROUTE_OFF;
    }

    /* Here, that PID would name some other process. */
    if ((exporter->pid_namespace == 0) ||
        (exporter->pid_namespace != uct_ze_ipc_namespace("pid"))) {
        return UCT_ZE_ERR_NAMESPACE;
    }
    if (call->key->object.fds.count == 0) {
        return UCT_ZE_ERR_FD_NOT_KEPT;
    }

    pidfd = (int)syscall(SYS_pidfd_open, exporter->pid, 0);
    if (pidfd < 0) {
        return uct_ze_ipc_call_fail(call, errno);
    }
    error = uct_ze_ipc_take_fds(call, pidfd);
    close(pidfd);

    /* The exporter withdraws a grant before its descriptor's number is free. */
    verdict = (call->message.num_fds > 0) ? uct_ze_ipc_call_check_table(call) :
                                            UCT_ZE_OK;
    return (verdict != UCT_ZE_OK) ? verdict : error;
}

static const char *uct_ze_ipc_cause(uct_ze_error_t error, int number,
                                    char *text, size_t max)
{
    return (error == UCT_ZE_ERR_SYSTEM) ? strerror_r(number, text, max) :
                                          uct_ze_errors[error].cause;
}

/* Whether another route, or more time, could change the outcome */
static int uct_ze_ipc_is_open(uct_ze_error_t error)
{
    return uct_ze_error_has_fallback(error) || (error == UCT_ZE_ERR_SILENT);
}

static uct_ze_error_t uct_ze_ipc_call_routes(uct_ze_ipc_call_t *call,
                                             int for_operation,
                                             unsigned long **counter_p)
{
    int was_silent = uct_ze_ipc_find_silent(call->key->exporter.id) != NULL;
    uct_ze_error_t by_socket, by_pidfd;
    int numbers[2];
    char texts[2][64];

    *counter_p = &uct_ze_ipc_socket_fetches;
    by_socket  = uct_ze_ipc_by_socket(
            call, was_silent ? UCT_ZE_IPC_SILENT_TIMEOUT :
                               uct_ze_ipc_config.peer_timeout);
    numbers[0] = call->number;
    if (!uct_ze_ipc_is_open(by_socket)) {
        return by_socket;
    }

    /* This needs no help from the peer, so it comes before a second wait. */
    by_pidfd   = uct_ze_ipc_by_pidfd(call);
    numbers[1] = call->number;
    if (!uct_ze_ipc_is_open(by_pidfd)) {
        *counter_p = &uct_ze_ipc_pidfd_fetches;
        return by_pidfd;
    }

    if (was_silent && for_operation && (by_socket == UCT_ZE_ERR_SILENT)) {
        by_socket  = uct_ze_ipc_by_socket(call, uct_ze_ipc_config.peer_timeout);
        numbers[0] = call->number;
    }
    if (uct_ze_error_has_fallback(by_socket) &&
        !uct_ze_error_is_of_pair(by_socket)) {
        UCT_ZE_WARN_FALLBACK(
                "no route brings the peer's descriptors",
                "ze_ipc: cannot reach process %u (socket: %s; "
                "pidfd_getfd: %s); staging through the host. %s",
                call->key->exporter.pid,
                uct_ze_ipc_cause(by_socket, numbers[0], texts[0],
                                 sizeof(texts[0])),
                uct_ze_ipc_cause(by_pidfd, numbers[1], texts[1],
                                 sizeof(texts[1])),
                uct_ze_errors[(by_pidfd == UCT_ZE_ERR_NO_FDS) ? by_pidfd :
                                                                by_socket]
                        .remedy);
    }
    return by_socket;
}

/* All that came but the table's, which is the first */
static void uct_ze_ipc_call_take_fds(const uct_ze_ipc_call_t *call,
                                     uct_ze_fds_t *fds)
{
    for (fds->count = 0; fds->count + 1U < call->message.num_fds;
         ++fds->count) {
        fds->at[fds->count] = call->message.fds[fds->count + 1];
    }
}

/* The key's descriptors are those that the question is about. */
static uct_ze_error_t uct_ze_ipc_fetch(const uct_ze_ipc_key_t *key,
                                       uint8_t question, int for_operation,
                                       int *table_fd_p, uct_ze_fds_t *fds)
{
    uct_ze_ipc_call_t call = {.key     = key,
                              .request = {UCT_ZE_IPC_VERSION, question,
                                          key->ticket, key->checksum}};
    unsigned long *counter;
    uct_ze_error_t error =
            uct_ze_ipc_call_routes(&call, for_operation, &counter);

    if (error != UCT_ZE_OK) {
        uct_ze_ipc_message_close_fds(&call.message);
        return error;
    }

    __atomic_add_fetch(counter, question == UCT_ZE_IPC_ASK_FDS,
                       __ATOMIC_RELAXED);
    *table_fd_p = call.message.fds[0];
    uct_ze_ipc_call_take_fds(&call, fds);
    return UCT_ZE_OK;
}

uct_ze_error_t uct_ze_ipc_fetch_fds(const uct_ze_ipc_key_t *key,
                                    int for_operation, int *table_fd_p,
                                    uct_ze_fds_t *fds)
{
    return uct_ze_ipc_fetch(key, UCT_ZE_IPC_ASK_FDS, for_operation, table_fd_p,
                            fds);
}

uct_ze_error_t uct_ze_ipc_fetch_probe(const uct_ze_ipc_key_t *key,
                                      int for_operation, uct_ze_fds_t *fds)
{
    uct_ze_ipc_key_t probe = *key;
    uct_ze_error_t error;
    int table_fd;

    probe.object.fds =
            (uct_ze_fds_t){key->object.probe_fd >= 0, {key->object.probe_fd}};
    error = uct_ze_ipc_fetch(&probe, UCT_ZE_IPC_ASK_PROBE, for_operation,
                             &table_fd, fds);
    if (error == UCT_ZE_OK) {
        close(table_fd);
    }
    return error;
}

uct_ze_error_t uct_ze_ipc_fetch_piece(const uct_ze_ipc_key_t *range,
                                      uint64_t address, int for_operation,
                                      uct_ze_ipc_key_t *piece)
{
    uct_ze_ipc_call_t call = {.key     = range,
                              .request = {UCT_ZE_IPC_VERSION,
                                          UCT_ZE_IPC_ASK_PIECE, range->ticket,
                                          address}};
    unsigned long *unused;
    uct_ze_error_t error =
            uct_ze_ipc_call_routes(&call, for_operation, &unused);

    uct_ze_ipc_message_close_fds(&call.message);
    *piece = call.reply.piece;
    return error;
}

static uct_ze_error_t uct_ze_ipc_ask_relay(const uct_ze_ipc_key_t *key,
                                           int for_operation,
                                           uct_ze_ipc_table_t *table)
{
    uct_ze_ipc_call_t call = {.key     = key,
                              .request = {UCT_ZE_IPC_VERSION,
                                          UCT_ZE_IPC_ASK_RELAY, key->ticket,
                                          0}};
    uct_ze_error_t error   = uct_ze_ipc_by_socket(
            &call, (!for_operation &&
                    (uct_ze_ipc_find_silent(key->exporter.id) != NULL)) ?
                           UCT_ZE_IPC_SILENT_TIMEOUT :
                           uct_ze_ipc_config.peer_timeout);

    if ((error == UCT_ZE_OK) && (table != NULL)) {
        return uct_ze_ipc_table_attach(table, call.message.fds[0]);
    }
    uct_ze_ipc_message_close_fds(&call.message);
    return error;
}

uct_ze_error_t uct_ze_ipc_fetch_relay(const uct_ze_ipc_key_t *key,
                                      int for_operation,
                                      uct_ze_ipc_table_t *table)
{
    /*
     * An id, which is odd, if that exporter relays, and one less if it cannot
     */
    static _Atomic uint64_t verdicts[UCT_ZE_IPC_MAX_RELAYERS];
    uint64_t id               = key->exporter.id;
    _Atomic uint64_t *verdict = &verdicts[(id / 2) % UCT_ZE_IPC_MAX_RELAYERS];
    uct_ze_error_t error;

    if (!uct_ze_ipc_config_relays() || !uct_ze_ipc_key_relays(key) ||
        uct_ze_is_inherited || (*verdict == id - 1)) {
        return UCT_ZE_ERR_ROUTE_OFF;
    }
    if ((*verdict == id) && ((table == NULL) || (table->entries != NULL))) {
        return UCT_ZE_OK;
    }

    error = uct_ze_ipc_ask_relay(key, for_operation, table);
    if (error == UCT_ZE_OK) {
        *verdict = id;
    } else if ((error == UCT_ZE_ERR_NAMESPACE) || (error == UCT_ZE_ERR_USER)) {
        *verdict = id - 1;
    }
    if (uct_ze_error_has_fallback(error)) {
        UCT_ZE_LOG_ERROR(UCS_LOG_LEVEL_DIAG, error,
                         "ze_ipc: process %u cannot relay its memory",
                         key->exporter.pid);
    }
    return error;
}

uct_ze_error_t uct_ze_ipc_fetch_channel(const uct_ze_ipc_key_t *key,
                                        int wants_gpu, int *sock_p,
                                        uct_ze_ipc_offer_t *offer,
                                        uct_ze_fds_t *fds)
{
    uct_ze_ipc_call_t call = {.key     = key,
                              .request = {UCT_ZE_IPC_VERSION,
                                          UCT_ZE_IPC_ASK_CHANNEL, key->ticket,
                                          wants_gpu},
                              .channel = -1};
    uct_ze_error_t error =
            uct_ze_ipc_by_socket(&call, uct_ze_ipc_config.peer_timeout);

    if (error != UCT_ZE_OK) {
        uct_ze_ipc_message_close_fds(&call.message);
        if (call.channel >= 0) {
            close(call.channel);
        }
        return error;
    }

    close(call.message.fds[0]);
    uct_ze_ipc_call_take_fds(&call, fds);
    *sock_p = call.channel;
    *offer  = call.reply.offer;
    return UCT_ZE_OK;
}
