#include "ze_ipc_fetch.h"
#include "ze_ipc_client.h"
#include "ze_ipc_config.h"
#include "ze_ipc_table.h"

#include <uct/ze/base/ze_base.h>

#include <sys/syscall.h>

/* A setting forbids the route; the exporter keeps no descriptor to take. */
#define UCT_ZE_IPC_E_DISABLED ECANCELED
#define UCT_ZE_IPC_E_NOT_KEPT ENODATA

unsigned long uct_ze_ipc_socket_fetches, uct_ze_ipc_pidfd_fetches;

/* The last exporter that gave no answer, and until when to remember that */
static _Atomic uint64_t uct_ze_ipc_silent_exporter;
static _Atomic double uct_ze_ipc_silent_until;

static int uct_ze_ipc_is_silent(const uct_ze_ipc_key_t *key)
{
    return (key->exporter.id == uct_ze_ipc_silent_exporter) &&
           (uct_ze_coarse_seconds() < uct_ze_ipc_silent_until);
}

static int uct_ze_ipc_ask(const uct_ze_ipc_key_t *key, uint8_t question,
                          uint64_t argument, int is_patient,
                          uct_ze_ipc_message_t *message)
{
    int error;

    if (uct_ze_ipc_config.route == UCT_ZE_IPC_ROUTE_PIDFD) {
        return UCT_ZE_IPC_E_DISABLED;
    }
    if (!is_patient && uct_ze_ipc_is_silent(key)) {
        return ETIMEDOUT;
    }

    error = uct_ze_ipc_client_ask(key, question, argument, message);
    if (error == ETIMEDOUT) {
        uct_ze_ipc_silent_until =
                uct_ze_coarse_seconds() + uct_ze_ipc_config.peer_timeout;
        uct_ze_ipc_silent_exporter = key->exporter.id;
    }
    return error;
}

static int uct_ze_ipc_take_by_pidfd(int pidfd, const uct_ze_ipc_key_t *key,
                                    uct_ze_ipc_message_t *message)
{
    for (unsigned i = 0; i <= key->object.fds.count; ++i) {
        int remote =
                (i == 0) ? key->exporter.table_fd : key->object.fds.at[i - 1];
        int fd = (int)syscall(SYS_pidfd_getfd, pidfd, remote, 0);

        if (fd < 0) {
            return errno;
        }
        message->fds[message->num_fds++] = fd;
    }
    return 0;
}

static int uct_ze_ipc_fetch_by_pidfd(const uct_ze_ipc_key_t *key,
                                     uct_ze_ipc_message_t *message)
{
    int pidfd, error, verdict;

    if (uct_ze_ipc_config.route == UCT_ZE_IPC_ROUTE_SOCKET) {
        return UCT_ZE_IPC_E_DISABLED;
    }

    /* Here, that PID would name some other process. */
    if ((key->exporter.pid_namespace == 0) ||
        (key->exporter.pid_namespace != uct_ze_ipc_namespace("pid"))) {
        return UCT_ZE_IPC_E_NAMESPACE;
    }
    if (key->object.fds.count == 0) {
        return UCT_ZE_IPC_E_NOT_KEPT;
    }

    pidfd = (int)syscall(SYS_pidfd_open, key->exporter.pid, 0);
    if (pidfd < 0) {
        return errno;
    }
    error = uct_ze_ipc_take_by_pidfd(pidfd, key, message);
    close(pidfd);

    /* The exporter withdraws a grant before its descriptor's number is free. */
    verdict = (message->num_fds > 0) ?
                      uct_ze_ipc_table_check(message->fds[0], key) :
                      0;
    error   = (verdict != 0) ? verdict : error;
    if (error != 0) {
        uct_ze_ipc_message_close_fds(message);
    }
    return error;
}

static int uct_ze_ipc_reply_fits(const uct_ze_ipc_key_t *key,
                                 const uct_ze_ipc_message_t *message)
{
    static const uct_ze_ipc_key_t none;
    const uct_ze_ipc_reply_t *reply = message->data;
    unsigned kept                   = key->object.fds.count;

    return (memcmp(&reply->piece, &none, sizeof(none)) == 0) &&
           ((kept > 0) ? (message->num_fds == 1 + kept) :
                         (message->num_fds >= 2));
}

static int uct_ze_ipc_fetch_by_socket(const uct_ze_ipc_key_t *key,
                                      uint8_t question, int is_patient,
                                      uct_ze_ipc_message_t *message)
{
    int error = uct_ze_ipc_ask(key, question, key->seal, is_patient, message);

    if (error != 0) {
        return (error == UCT_ZE_IPC_E_HOLE) ? EPROTO : error;
    }

    error = uct_ze_ipc_reply_fits(key, message) ?
                    uct_ze_ipc_table_check(message->fds[0], key) :
                    EPROTO;
    if (error != 0) {
        uct_ze_ipc_message_close_fds(message);
    }
    return error;
}

static const char *uct_ze_ipc_cause(int error, char *buffer, size_t size)
{
    switch (error) {
    case UCT_ZE_IPC_E_NAMESPACE:
        return "other namespace";
    case UCT_ZE_IPC_E_USER:
        return "other user";
    case UCT_ZE_IPC_E_EXPORT:
        return "its export failed";
    case UCT_ZE_IPC_E_DISABLED:
        return "ruled out by UCX_ZE_IPC_FD_ROUTE";
    case UCT_ZE_IPC_E_NOT_KEPT:
        return "no descriptor is kept for this buffer";
    default:
        return strerror_r(error, buffer, size);
    }
}

static const char *uct_ze_ipc_remedy(int socket_error, int pidfd_error)
{
    switch ((pidfd_error == EMFILE) ? EMFILE : socket_error) {
    case EMFILE:
    case ECONNRESET:
    case UCT_ZE_IPC_E_EXPORT:
        return "Raise the limit on open files (ulimit -n) in both processes";
    case UCT_ZE_IPC_E_USER:
        return "Run both as one user, or set UCX_ZE_IPC_ANY_USER=y in both";
    case UCT_ZE_IPC_E_DISABLED:
        return "Unset UCX_ZE_IPC_FD_ROUTE";
    case EPROTO:
        return "Give both the same plugin";
    default:
        return "Set UCX_ZE_IPC_SOCKET_DIR in both processes to a directory "
               "that both containers mount";
    }
}

/* Whether no other route could change the outcome */
static int uct_ze_ipc_is_final(int error)
{
    return (error == 0) || (error == UCT_ZE_IPC_E_WITHDRAWN) ||
           (error == UCT_ZE_IPC_E_GONE) || (error == UCT_ZE_IPC_E_HOLE);
}

static ucs_status_t uct_ze_ipc_conclude(const uct_ze_ipc_key_t *key,
                                        int by_socket, int by_pidfd)
{
    char texts[2][64];

    switch (uct_ze_ipc_is_final(by_pidfd) ? by_pidfd : by_socket) {
    case 0:
        return UCS_OK;
    case UCT_ZE_IPC_E_WITHDRAWN:
        return UCT_ZE_IPC_ERR_WITHDRAWN;
    case UCT_ZE_IPC_E_GONE:
        return UCT_ZE_IPC_ERR_GONE;
    case UCT_ZE_IPC_E_HOLE:
        return UCT_ZE_IPC_ERR_HOLE;
    case ETIMEDOUT:
        return UCT_ZE_IPC_ERR_SILENT;
    default:
        UCT_ZE_WARN_ONCE(
                "ze_ipc: cannot reach process %u (socket: %s; "
                "pidfd_getfd: %s); staging through the host. %s.",
                key->exporter.pid,
                uct_ze_ipc_cause(by_socket, texts[0], sizeof(texts[0])),
                uct_ze_ipc_cause(by_pidfd, texts[1], sizeof(texts[1])),
                uct_ze_ipc_remedy(by_socket, by_pidfd));
        return UCS_ERR_UNREACHABLE;
    }
}

/* The key's descriptors are those that the question is about. */
static ucs_status_t uct_ze_ipc_fetch(const uct_ze_ipc_key_t *key,
                                     uint8_t question, int is_patient,
                                     int *table_fd_p, uct_ze_fds_t *fds)
{
    uct_ze_ipc_reply_t reply;
    uct_ze_ipc_message_t message = {.data = &reply};
    int was_silent               = uct_ze_ipc_is_silent(key);
    int by_pidfd                 = UCT_ZE_IPC_E_DISABLED;
    int by_socket = uct_ze_ipc_fetch_by_socket(key, question, 0, &message);
    ucs_status_t status;

    /* This one needs no help from the peer, so it comes before a second wait.
     */
    if (!uct_ze_ipc_is_final(by_socket)) {
        by_pidfd = uct_ze_ipc_fetch_by_pidfd(key, &message);
    }
    if (was_silent && is_patient && (by_socket == ETIMEDOUT) &&
        !uct_ze_ipc_is_final(by_pidfd)) {
        by_socket = uct_ze_ipc_fetch_by_socket(key, question, 1, &message);
    }

    /* The exporter has no probe, which the caller explains. */
    if ((question == UCT_ZE_IPC_ASK_PROBE) && !uct_ze_ipc_is_final(by_pidfd) &&
        (by_socket == UCT_ZE_IPC_E_EXPORT)) {
        return UCS_ERR_NO_ELEM;
    }

    status = uct_ze_ipc_conclude(key, by_socket, by_pidfd);
    if (status != UCS_OK) {
        return status;
    }

    if (question == UCT_ZE_IPC_ASK_FDS) {
        __atomic_add_fetch((by_socket == 0) ? &uct_ze_ipc_socket_fetches :
                                              &uct_ze_ipc_pidfd_fetches,
                           1, __ATOMIC_RELAXED);
    }

    *table_fd_p = message.fds[0];
    for (fds->count = 0; fds->count + 1U < message.num_fds; ++fds->count) {
        fds->at[fds->count] = message.fds[fds->count + 1];
    }
    return UCS_OK;
}

ucs_status_t uct_ze_ipc_fetch_fds(const uct_ze_ipc_key_t *key, int is_patient,
                                  int *table_fd_p, uct_ze_fds_t *fds)
{
    return uct_ze_ipc_fetch(key, UCT_ZE_IPC_ASK_FDS, is_patient, table_fd_p,
                            fds);
}

ucs_status_t uct_ze_ipc_fetch_probe(const uct_ze_ipc_key_t *key, int is_patient,
                                    uct_ze_fds_t *fds)
{
    uct_ze_ipc_key_t probe = *key;
    ucs_status_t status;
    int table_fd;

    probe.object.fds =
            (uct_ze_fds_t){key->object.probe_fd >= 0, {key->object.probe_fd}};
    status = uct_ze_ipc_fetch(&probe, UCT_ZE_IPC_ASK_PROBE, is_patient,
                              &table_fd, fds);
    if (status == UCS_OK) {
        close(table_fd);
    }
    return status;
}

/* An exporter must not send us on to another process. */
static int uct_ze_ipc_piece_fits(const uct_ze_ipc_key_t *range,
                                 uint64_t address,
                                 const uct_ze_ipc_key_t *piece)
{
    return (piece->version == UCT_ZE_IPC_VERSION) && !piece->is_range &&
           uct_ze_ipc_key_is_sound(piece) &&
           uct_ze_ipc_key_has(piece, address) &&
           (piece->registration == range->registration) &&
           (memcmp(&piece->exporter, &range->exporter,
                   offsetof(uct_ze_ipc_exporter_t, has_socket)) == 0);
}

ucs_status_t uct_ze_ipc_fetch_piece(const uct_ze_ipc_key_t *range,
                                    uint64_t address, int is_patient,
                                    uct_ze_ipc_key_t *piece)
{
    uct_ze_ipc_reply_t reply     = {0};
    uct_ze_ipc_message_t message = {.data = &reply};
    int error = uct_ze_ipc_ask(range, UCT_ZE_IPC_ASK_PIECE, address, is_patient,
                               &message);

    uct_ze_ipc_message_close_fds(&message);
    *piece = reply.piece;
    if ((error == 0) && !uct_ze_ipc_piece_fits(range, address, piece)) {
        error = EPROTO;
    }
    return uct_ze_ipc_conclude(range, error, UCT_ZE_IPC_E_NOT_KEPT);
}
