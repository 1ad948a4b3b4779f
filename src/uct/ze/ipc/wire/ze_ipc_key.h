/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What travels between processes: the packed key, and the request and reply by
 * which its bearer gets access. Both ends are on one machine, so numbers are in
 * its byte order. Any thread may call these functions.
 *
 * A key stands for one allocation, or for a range that holds several, as
 * virtual memory does. The bearer of a range asks for each piece as it needs
 * it. Pinned host memory counts as an allocation too. A key to any other host
 * memory, or to managed memory, is a range without pieces, which only a relay
 * reaches.
 */

#ifndef UCT_ZE_IPC_KEY_H
#define UCT_ZE_IPC_KEY_H

#include <uct/ze/base/ze_error.h>
#include <uct/ze/base/ze_fds.h>

#include <ucs/sys/math.h>

#include <level_zero/ze_api.h>

#include <string.h>

/* A ticket names an entry of its exporter's table; see ze_ipc_table.h. */
#define UCT_ZE_IPC_TABLE_ENTRIES (1U << 20)

enum {
    UCT_ZE_IPC_ENTRY_ID,          /* the exporter's; zero once it is gone */
    UCT_ZE_IPC_ENTRY_WITHDRAWALS, /* changes after each */
    UCT_ZE_IPC_ENTRY_IS_LOCKED,   /* whether the exporter holds its lock */
    UCT_ZE_IPC_ENTRY_FIRST_GRANT
};

BEGIN_C_DECLS

/* Covers all formats here. A key of another version is out of reach. */
#define UCT_ZE_IPC_VERSION 5

/* Proves to the exporter that its bearer was given the key. */
typedef struct {
    uint32_t entry; /* in the exporter's table; see ze_ipc_table.h */
    uint64_t serial;
    uint64_t password;  /* of the exporter's sockets, so one for all its keys */
    uint8_t secret[16]; /* of the registration */
} UCS_S_PACKED uct_ze_ipc_ticket_t;

typedef struct {
    uint64_t id; /* random, and the name of its socket */
    uint32_t pid;
    uint32_t pid_namespace; /* see uct_ze_namespace() */
    uint32_t net_namespace;

    /* Its descriptor that is connected to its abstract socket, or -1 */
    int32_t connected_fd;
    uint8_t can_relay;

    /* Only to tell the user of a process that cannot be asked */
    uint8_t takes_any_user;
    uint32_t user;
    uint32_t user_namespace;
    char host[UCT_ZE_HOST_NAME_MAX];
} UCS_S_PACKED uct_ze_ipc_exporter_t;

/* The objects of the keys that have none */
enum {
    UCT_ZE_IPC_OBJECT_PIECES,
    UCT_ZE_IPC_OBJECT_HOST,
    UCT_ZE_IPC_OBJECT_FIRST
};

/* If no peer can reach the memory, all but version and checksum is zero. */
typedef struct {
    uint8_t version;
    uct_ze_ipc_exporter_t exporter;
    uct_ze_ipc_ticket_t ticket;

    /* For a piece, the ticket of its range has these instead. Otherwise zero */
    uint32_t range_entry;
    uint64_t range_serial;
    uint64_t object; /* the id of what backs it, among all drivers */
    uint64_t base;   /* of the allocation or the range */
    uint64_t size;
    uint8_t is_host;          /* so it belongs to no GPU */
    uint8_t seems_compressed; /* only to tell the user */
    uint64_t checksum;        /* of all before it */
} UCS_S_PACKED uct_ze_ipc_key_t;

enum {
    /*
     * The allocation at an address, which for an allocation's own key is its
     * base. It comes with both files of the table, and then its descriptors.
     */
    UCT_ZE_IPC_ASK_OPEN = 1,
    UCT_ZE_IPC_ASK_PROBE, /* of the allocation's card; see ze_probe.h */

    /* With the best place for its buffer; see ze_ipc_relay.h */
    UCT_ZE_IPC_ASK_CHANNEL
};

/* What a request says of its sender. It only goes into the status page. */
typedef struct {
    uint32_t pid;
    uint32_t pid_namespace;
    char host[UCT_ZE_HOST_NAME_MAX];
    uint8_t cause; /* the uct_ze_error_t for which it wants a channel, or 0 */
} UCS_S_PACKED uct_ze_ipc_sender_t;

/* A datagram that carries the packet socket on which to answer */
typedef struct {
    uint8_t version;
    uint8_t question;
    uct_ze_ipc_ticket_t ticket;
    uint64_t argument;
    uct_ze_ipc_sender_t sender;
} UCS_S_PACKED uct_ze_ipc_request_t;

/* All that an exporter sends begins with one of these. */
enum {
    UCT_ZE_IPC_GRANTED = 1,
    UCT_ZE_IPC_WITHDRAWN, /* or never granted */
    UCT_ZE_IPC_OTHER_USER,
    UCT_ZE_IPC_HOLE,    /* no memory at that address allows the access */
    UCT_ZE_IPC_OUTSIDE, /* of the registration */
    UCT_ZE_IPC_EXITING,
    UCT_ZE_IPC_LATER, /* it has no room now */
    UCT_ZE_IPC_FULL,  /* it will never have room for a relay's buffer */
    UCT_ZE_IPC_CANNOT,

    /* Sent alone, in answer to any message of one byte */
    UCT_ZE_IPC_ALIVE
};

/* What backs an allocation, and pooled ones share, in the exporter's terms */
typedef struct {
    uint64_t base;
    uint64_t size;
    uint32_t driver_version;
    ze_device_uuid_t device; /* both zero for host memory */
    uint64_t card;
    uint8_t is_compressed;
    uint8_t is_relayed; /* it has no handle, and is just the allocation */
    ze_ipc_mem_handle_t handle;
} UCS_S_PACKED uct_ze_ipc_object_t;

/* Where a channel's buffer is, from the least place to the best */
enum {
    UCT_ZE_IPC_IN_FILE,   /* a sealed memfd */
    UCT_ZE_IPC_IN_DRIVER, /* host memory of the owner's driver */
    UCT_ZE_IPC_ON_GPU     /* that of the key */
};

/* The buffer of a channel */
typedef struct {
    uint64_t size;
    uint8_t place;
    uint32_t driver_version;
    ze_ipc_mem_handle_t handle;
} UCS_S_PACKED uct_ze_ipc_offer_t;

/* What was not asked for and granted is zero. */
typedef struct {
    uint8_t answer;
    uct_ze_ipc_key_t key; /* of the allocation that was opened */
    uct_ze_ipc_object_t object;
    uct_ze_ipc_offer_t offer;
    uint64_t checksum; /* of all before it */
} UCS_S_PACKED uct_ze_ipc_reply_t;

/*
 * Finds damage, and not forgery, against which the exporter checks the rest.
 * ucs_crc32() goes bit by bit, and each rendezvous packs and unpacks a key.
 */
static inline uint64_t uct_ze_ipc_checksum(const void *data, size_t length)
{
    uint64_t sum = length;

    /* Each step is reversible, so no change of one word goes unseen. */
#pragma GCC unroll 32 /* which gives each copy a constant size */
    for (size_t at = 0; at < length; at += sizeof(sum)) {
        uint64_t word = 0;

        memcpy(&word, (const char *)data + at,
               ucs_min(sizeof(word), length - at));
        sum = (sum ^ word) * 0x9e3779b97f4a7c15UL;
        sum ^= sum >> 32;
    }
    return sum;
}

static inline uint64_t uct_ze_ipc_key_checksum(const uct_ze_ipc_key_t *key)
{
    return uct_ze_ipc_checksum(key, offsetof(uct_ze_ipc_key_t, checksum));
}

static inline uint64_t
uct_ze_ipc_reply_checksum(const uct_ze_ipc_reply_t *reply)
{
    return uct_ze_ipc_checksum(reply, offsetof(uct_ze_ipc_reply_t, checksum));
}

/* Whether a key of our version is undamaged, and safe to compute with */
int uct_ze_ipc_key_is_valid(const uct_ze_ipc_key_t *key);

/* Likewise for the object of such a key */
int uct_ze_ipc_object_is_valid(const uct_ze_ipc_object_t *object,
                               const uct_ze_ipc_key_t *key);

/* For a piece, the key of its range. Any other key is returned as it is. */
uct_ze_ipc_key_t uct_ze_ipc_key_as_range(const uct_ze_ipc_key_t *key);

/* The GPU that owns it, or NULL where a mask hides its card */
const struct uct_ze_device *
uct_ze_ipc_object_owner(const uct_ze_ipc_object_t *object);

/* The answer that tells a peer of an error, and what the peer makes of it */
uint8_t uct_ze_ipc_answer_of(uct_ze_error_t error);
uct_ze_error_t uct_ze_ipc_error_of(uint8_t answer, uct_ze_error_t if_cannot);

static inline uct_ze_status_name_t
uct_ze_ipc_key_peer(const uct_ze_ipc_key_t *key)
{
    uct_ze_status_name_t name = {key->exporter.id, key->exporter.pid,
                                 key->exporter.pid_namespace};

    return name;
}

static inline void uct_ze_ipc_key_note_path(const uct_ze_ipc_key_t *key,
                                            uct_ze_status_counter_t path)
{
    uct_ze_status_note_path(uct_ze_ipc_key_peer(key), key->exporter.host, path);
}

static inline int uct_ze_ipc_key_has(const uct_ze_ipc_key_t *key,
                                     uint64_t address)
{
    return address - key->base < key->size;
}

END_C_DECLS

#endif
