/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The record of the allocations that the plugin has handed out, and the one
 * place that learns of their end: from UCX's memory hooks, from a periodic
 * check of their ids, or from an allocation that has taken their place.
 *
 * Any thread may call these functions while a memory domain is open. The
 * record's lock leads to no other, and is not held while a listener runs.
 */

#ifndef UCT_ZE_RECORD_H
#define UCT_ZE_RECORD_H

#include <uct/ze/base/ze_memory.h>

/* Who has been given an allocation */
typedef enum {
    UCT_ZE_RECORD_PEERS, /* as a key */
    UCT_ZE_RECORD_NIC,   /* as a dma-buf */
    UCT_ZE_RECORD_LAST
} uct_ze_record_user_t;

typedef struct {
    /*
     * The allocation is about to be freed, or has been, and then its address
     * may be another's. Each thread that notices makes this call before it goes
     * on, so it may come more than once.
     */
    void (*on_free)(const uct_ze_memory_t *memory);

    /* Optional. Follows each periodic check, on UCX's asynchronous thread. */
    void (*on_watch)(void);
} uct_ze_record_listener_t;

/* For each memory domain that has the base open */
void uct_ze_record_open(void);
void uct_ze_record_close(void);

/* After the base has found its GPUs */
void uct_ze_record_update(void);

/* A process that sees no GPU has no periodic check until this is called. */
void uct_ze_record_need_watch(void);

/* The listener stays for the life of the process. */
void uct_ze_record_listen(uct_ze_record_user_t user,
                          const uct_ze_record_listener_t *listener);

/*
 * Each user keeps a byte of its own with an allocation, and hears of the free
 * if that is not 0. This sets and clears bits of it, and gives its old value.
 *
 * `memory` must be the driver's present answer. Whatever else the record has in
 * that place is ended first, so the caller holds no lock that a listener takes.
 */
ucs_status_t uct_ze_record_mark(uct_ze_record_user_t user,
                                const uct_ze_memory_t *memory, uint8_t set,
                                uint8_t clear, uint8_t *old_p);

#endif
