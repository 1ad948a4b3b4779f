/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * An execution queue, and the thread that plays its engine. Batches cannot
 * run inside the ioctl: the driver submits a ring that waits on a semaphore
 * for work that it has yet to write. The caller serializes calls on a queue.
 */

#ifndef XE_QUEUE_H
#define XE_QUEUE_H

#include "vm.h"

typedef struct xe_queue xe_queue_t;

typedef struct {
    xe_vm_t *vm; /* NULL for the queue's own */
    uint64_t address;
    uint64_t fence_address; /* written at the batch's end, unless it is 0 */
    uint64_t fence_value;
} xe_batch_t;

/* Returns NULL when out of memory. */
xe_queue_t *xe_queue_create(xe_vm_t *vm);

/* Stops after the current command and drops the rest. */
void xe_queue_destroy(xe_queue_t *queue);

/* Returns 0 or a negative errno. */
int xe_queue_submit(xe_queue_t *queue, const xe_batch_t *batch);

/* A queue is banned for good once one of its commands has failed. */
bool xe_queue_is_banned(const xe_queue_t *queue);

#endif
