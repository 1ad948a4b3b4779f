/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Asks an exporter for what its key leaves out. Any thread may call these
 * functions, each on a line or a call of its own.
 *
 * They wait for as long as the exporter shows that it is alive, and for
 * PEER_TIMEOUT beyond that.
 */

#ifndef UCT_ZE_IPC_FETCH_H
#define UCT_ZE_IPC_FETCH_H

#include <uct/ze/ipc/wire/ze_ipc_key.h>
#include <uct/ze/ipc/wire/ze_ipc_socket.h>

/* Our end of a socket on which an exporter owes us a message */
typedef struct {
    int sock;
    int has_asked;  /* whether it is alive, since its last message */
    double timeout; /* all in seconds */
    double silence;
    double last_poll;
} uct_ze_ipc_line_t;

/* One request and its reply. It starts zeroed. */
typedef struct {
    uct_ze_ipc_reply_t reply;
    uct_ze_ipc_message_t message; /* with the reply's descriptors */
    uct_ze_ipc_line_t line;       /* a channel's, which the caller takes */
    int number;                   /* the errno of the last failure, or 0 */
    uct_ze_error_t cause; /* for which the caller wants a channel, if any */
    int is_hasty;         /* so it waits only a moment for a sign of life */
} uct_ze_ipc_call_t;

/* Receives without waiting, and returns UCT_ZE_ERR_BUSY if nothing has come. */
uct_ze_error_t uct_ze_ipc_line_poll(uct_ze_ipc_line_t *line,
                                    uct_ze_ipc_message_t *message);

/*
 * Does nothing if the call has been granted already. Only a channel can give
 * UCT_ZE_ERR_BUSY. It has told the user of any other error that has a fallback.
 */
uct_ze_error_t uct_ze_ipc_call(uct_ze_ipc_call_t *call,
                               const uct_ze_ipc_key_t *key, uint8_t question,
                               uint64_t argument);

/* Those of the object, probe or buffer. They stay the call's. */
uct_ze_fds_t uct_ze_ipc_call_fds(const uct_ze_ipc_call_t *call);
void uct_ze_ipc_call_end(uct_ze_ipc_call_t *call);

/* Of the last call to the key's exporter; UCT_ZE_ERR_LAST if that is unknown */
uct_ze_error_t uct_ze_ipc_last_outcome(const uct_ze_ipc_key_t *key);

#endif
