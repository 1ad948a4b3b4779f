/*
 * What travels between processes: the packed key, and the messages that fetch
 * descriptors. Both ends are on one machine, so numbers are in its byte order.
 * Any thread may call these functions.
 *
 * A key stands for one allocation, or for a range that holds several, as
 * virtual memory does. The bearer of a range asks for the key of each piece as
 * it needs it. A key to host or managed memory is a range without pieces, which
 * only a relay reaches.
 */

#ifndef UCT_ZE_IPC_KEY_H
#define UCT_ZE_IPC_KEY_H

#include <uct/ze/base/ze_error.h>
#include <uct/ze/base/ze_fds.h>

#include <ucs/sys/math.h>

#include <level_zero/ze_api.h>

#include <string.h>

BEGIN_C_DECLS

/* Covers all formats here. A key of another version is out of reach. */
#define UCT_ZE_IPC_VERSION 4

/* Proves to the exporter that its bearer was given the key. */
typedef struct {
    uint32_t entry; /* in the exporter's table; see ze_ipc_table.h */
    uint64_t serial;
    uint64_t password; /* of the exporter's sockets, so one for all its keys */
    uint8_t secret[16];
} UCS_S_PACKED uct_ze_ipc_ticket_t;

typedef struct {
    uint64_t id; /* random, and the name of its socket */
    uint32_t pid;
    uint32_t pid_namespace; /* see uct_ze_ipc_namespace() */
    uint32_t net_namespace;
    int32_t table_fd;
    uint8_t has_socket; /* the abstract one */
} UCS_S_PACKED uct_ze_ipc_exporter_t;

/*
 * The backing object, which pooled allocations share, in the exporter's terms
 */
typedef struct {
    uint64_t id;
    uint8_t driver_index; /* ids count from 1 in each driver */
    uint32_t driver_version;
    uint64_t base;
    uint64_t size;
    uct_ze_fds_t fds; /* none if the exporter makes them on request */
    ze_device_uuid_t device;
    uint64_t card;
    int32_t probe_fd; /* of that card, or -1; see ze_probe.h */
    uint8_t is_compressed;
    uint8_t is_relayed; /* it has no handle, and is just the key's allocation */
    ze_ipc_mem_handle_t handle;
} UCS_S_PACKED uct_ze_ipc_object_t;

/* If the memory could not be exported, all but version and checksum is zero. */
typedef struct {
    uint8_t version;
    uint8_t is_range;  /* and then the object is zero */
    uint8_t is_host;   /* a range of host or managed memory */
    uint8_t can_relay; /* its exporter will */

    /* Its bearer shows its puts in the table. Zero in a grant's own key. */
    uint8_t shows_puts;
    uct_ze_ipc_exporter_t exporter;
    uct_ze_ipc_ticket_t ticket;
    uint64_t registration; /* which a range and its pieces share */

    /*
     * For a piece of virtual memory, the ticket of its registration's range,
     * whose other parts are those of the piece's own. Otherwise zero.
     */
    uint32_t range_entry;
    uint64_t range_serial;
    uct_ze_ipc_object_t object;
    uint64_t base; /* of the allocation or the range */
    uint64_t size;
    uint64_t checksum; /* a checksum of all before it */
} UCS_S_PACKED uct_ze_ipc_key_t;

enum {
    UCT_ZE_IPC_ASK_FDS   = 1, /* with the key's checksum */
    UCT_ZE_IPC_ASK_PIECE = 2, /* of a range, with an address in it */
    UCT_ZE_IPC_ASK_PROBE =
            4, /* of the object's card, with the key's checksum */
    UCT_ZE_IPC_ASK_RELAY = 5, /* whether it would; the table comes with a yes */

    /* With 1 for a buffer on the GPU. Its socket stays; see ze_ipc_relay.h. */
    UCT_ZE_IPC_ASK_CHANNEL = 6
};

/* A datagram that carries the socket on which to answer */
typedef struct {
    uint8_t version;
    uint8_t question;
    uct_ze_ipc_ticket_t ticket;
    uint64_t argument;
} UCS_S_PACKED uct_ze_ipc_request_t;

enum {
    UCT_ZE_IPC_GRANTED    = 1,
    UCT_ZE_IPC_WITHDRAWN  = 2, /* or never granted */
    UCT_ZE_IPC_OTHER_USER = 3,
    UCT_ZE_IPC_HOLE       = 4, /* no device memory is at that address */
    UCT_ZE_IPC_CANNOT     = 5, /* the export or the copy failed */
    UCT_ZE_IPC_FULL       = 6, /* no room is left for a relay's buffer */
    UCT_ZE_IPC_OUTSIDE    = 7, /* of the registration */
    UCT_ZE_IPC_WORKING    = 8  /* a channel's sign of life */
};

/* The buffer of a channel */
typedef struct {
    uint64_t size;
    uint8_t is_on_gpu; /* of the key, or else a sealed memfd */
    ze_ipc_mem_handle_t handle;
} UCS_S_PACKED uct_ze_ipc_offer_t;

/* The descriptors that were asked for come with it, the table's first. */
typedef struct {
    uint8_t answer;
    union { /* zero unless it was asked for and granted */
        uct_ze_ipc_key_t piece;
        uct_ze_ipc_offer_t offer;
    };
} UCS_S_PACKED uct_ze_ipc_reply_t;

/* Finds damage, and not forgery, against which the exporter checks the rest. */
static inline uint64_t uct_ze_ipc_key_checksum(const uct_ze_ipc_key_t *key)
{
    const size_t length = offsetof(uct_ze_ipc_key_t, checksum);
    uint64_t sum        = length;

    /* Each step is reversible, so no change of one word goes unseen. */
    for (size_t at = 0; at < length; at += sizeof(sum)) {
        uint64_t word = 0;

        memcpy(&word, (const char *)key + at,
               ucs_min(sizeof(word), length - at));
        sum = (sum ^ word) * 0x9e3779b97f4a7c15UL;
        sum ^= sum >> 32;
    }
    return sum;
}

/* Whether a key of our version is undamaged, and safe to compute with */
int uct_ze_ipc_key_is_valid(const uct_ze_ipc_key_t *key);

/*
 * Returns the key by which to ask for what is mapped at a piece's addresses
 * now. Any other key is returned as it is.
 */
uct_ze_ipc_key_t uct_ze_ipc_key_as_range(const uct_ze_ipc_key_t *key);

/* The GPU that owns the key's memory, or NULL where a mask hides its card */
const struct uct_ze_device *uct_ze_ipc_key_owner(const uct_ze_ipc_key_t *key);

/* This process's namespace of a kind, "pid" or "net"; 0 if it cannot tell. */
uint32_t uct_ze_ipc_namespace(const char *kind);

/* The answer that tells a peer of the error */
uint8_t uct_ze_ipc_answer_of(uct_ze_error_t error);

static inline uct_ze_status_name_t
uct_ze_ipc_key_peer(const uct_ze_ipc_key_t *key)
{
    uct_ze_status_name_t name = {key->exporter.id, key->exporter.pid,
                                 key->exporter.pid_namespace};

    return name;
}

/* Whether a relay takes the key itself, and not its pieces */
static inline int uct_ze_ipc_key_relays(const uct_ze_ipc_key_t *key)
{
    return key->can_relay && (!key->is_range || key->is_host);
}

static inline int uct_ze_ipc_key_has(const uct_ze_ipc_key_t *key,
                                     uint64_t address)
{
    return address - key->base < key->size;
}

END_C_DECLS

#endif
