/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Open render nodes: which fds are ours, and what the driver has made through
 * each. Any thread may call these. A node's tables need its lock.
 */

#ifndef XE_NODE_H
#define XE_NODE_H

#include "model.h"
#include "table.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    atomic_bool in_use;
    atomic_int fd_plus_one; /* so that 0 is none */
    _Atomic pid_t owner;
    unsigned card;
    const xe_model_t *model;
    pthread_mutex_t lock;
    xe_table_t objects;
    xe_table_t vms;
    xe_table_t queues;
} xe_node_t;

/* Returns an fd or a negative errno. */
int xe_node_open(unsigned card, const xe_model_t *model, int open_flags);

/* Returns NULL for any other fd, and for a node that was opened before a fork:
 * the child has neither its engines nor sound locks. Safe in signal handlers.
 */
xe_node_t *xe_node_find(int fd);

/* Destroys all that the node holds. The caller then closes the fd. */
void xe_node_release(xe_node_t *node);

#endif
