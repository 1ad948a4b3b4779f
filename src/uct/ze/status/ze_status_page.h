/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What a process shows of itself to ucx_ze_info --pid: the contents of a memfd
 * that the tool finds in /proc/PID/fd. The process writes it as things happen,
 * so it can be read while that process is stopped or hung. A reader may meet an
 * entry that is half written, and must end each text itself.
 */

#ifndef UCT_ZE_STATUS_PAGE_H
#define UCT_ZE_STATUS_PAGE_H

#include <stdint.h>

#define UCT_ZE_STATUS_NAME "ucx-ze-status"

/* Changes with anything below. */
#define UCT_ZE_STATUS_VERSION 2

#define UCT_ZE_HOST_NAME_MAX        64 /* Linux's, without the end */
#define UCT_ZE_STATUS_MAX_PEERS     1024
#define UCT_ZE_STATUS_MAX_FALLBACKS 64

/* The first three are also the paths that bytes take. */
typedef enum {
    UCT_ZE_STATUS_DIRECT,
    UCT_ZE_STATUS_RELAYED,
    UCT_ZE_STATUS_STAGED, /* as a counter, only those for a peer on this node */
    UCT_ZE_STATUS_STAGED_FAR,
    UCT_ZE_STATUS_STAGED_SHORT,
    UCT_ZE_STATUS_SERVED, /* bytes of our own that we relayed for peers */
    UCT_ZE_STATUS_KERNEL_LAUNCHES,
    UCT_ZE_STATUS_KERNEL_NOT_READY,
    UCT_ZE_STATUS_KERNEL_HELD_UP,
    UCT_ZE_STATUS_COPY_RING_HELD_UP,

    /* These go down too. */
    UCT_ZE_STATUS_MAPPED_BYTES,
    UCT_ZE_STATUS_MAPPINGS,
    UCT_ZE_STATUS_EXPORTS,
    UCT_ZE_STATUS_RELAY_BYTES,
    UCT_ZE_STATUS_PINNED_BYTES,

    UCT_ZE_STATUS_LAST
} uct_ze_status_counter_t;

#define UCT_ZE_STATUS_NUM_PATHS  (UCT_ZE_STATUS_STAGED + 1)
#define UCT_ZE_STATUS_STAGED_END (UCT_ZE_STATUS_STAGED_SHORT + 1)

/* Why an operation failed */
typedef enum {
    UCT_ZE_STATUS_PEER_GONE,
    UCT_ZE_STATUS_PEER_TIMEOUT,
    UCT_ZE_STATUS_GPU_TIMEOUT,
    UCT_ZE_STATUS_GPU_ERROR,
    UCT_ZE_STATUS_NO_MEMORY,
    UCT_ZE_STATUS_BAD_ADDRESS,
    UCT_ZE_STATUS_OTHER,
    UCT_ZE_STATUS_NUM_FAILURES
} uct_ze_status_failure_t;

typedef struct {
    uint32_t pid;           /* 0 in a free entry */
    uint32_t pid_namespace; /* the inode of that number's; 0 if unknown */
    uint64_t id;            /* from its keys; 0 before the first */
    uint64_t mapped_bytes;
    uint64_t last_use;  /* only its order counts */
    uint32_t paths;     /* a bit for each that its memory has taken */
    uint32_t is_client; /* it has asked for our memory */
    uint32_t endpoints; /* of ours to it; none once it is known to be dead */
    char host[UCT_ZE_HOST_NAME_MAX + 1];
} uct_ze_status_peer_t;

typedef struct {
    uint64_t count; /* 0 in a free entry */
    char cause[120];
    char message[896]; /* of the first time */
} uct_ze_status_fallback_t;

typedef struct {
    uint64_t version;
    char release[64];
    char host[UCT_ZE_HOST_NAME_MAX + 1];
    uint64_t counters[UCT_ZE_STATUS_LAST];
    uint64_t failures[UCT_ZE_STATUS_NUM_FAILURES];
    uct_ze_status_fallback_t fallbacks[UCT_ZE_STATUS_MAX_FALLBACKS];
    uct_ze_status_peer_t peers[UCT_ZE_STATUS_MAX_PEERS];
} uct_ze_status_page_t;

static inline const char *uct_ze_status_path_name(unsigned path)
{
    static const char *const names[] = {"direct", "relayed", "staged"};

    return names[path];
}

#endif
