/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Copies through the plugin's transport ze_copy, by UCT's public interface. So
 * they get its choice of GPU, its check of each pair and its timeout, and show
 * in its counters.
 *
 * A copier is an endpoint with a worker of its own, and one thread at a time
 * may use it. Any thread may copy and move while the plugin is open.
 */

#ifndef MCA_ZE_COPIER_H
#define MCA_ZE_COPIER_H

#include <uct/api/uct.h>

typedef struct mca_ze_copier {
    ucs_async_context_t *async;
    uct_worker_h worker;
    uct_iface_h iface;
    uct_ep_h ep;
    struct mca_ze_copier *next_idle;
} mca_ze_copier_t;

/* Destroys the idle copiers. */
void mca_ze_copiers_close(void);

/* Returns NULL on failure. */
mca_ze_copier_t *mca_ze_copier_create(void);

/* Waits for its copies. */
void mca_ze_copier_destroy(mca_ze_copier_t *copier);

/* Borrows a copier that has no work. Returns NULL on failure. */
mca_ze_copier_t *mca_ze_copier_take(void);

/* Starts a copy, in no order with the others. `comp` may be NULL. */
ucs_status_t mca_ze_copier_post(mca_ze_copier_t *copier, void *dst,
                                const void *src, size_t length,
                                uct_completion_t *comp);

/* Waits for the copies of a borrowed copier, and gives it back. */
ucs_status_t mca_ze_copier_finish(mca_ze_copier_t *copier);

/* Both have finished when they return. A move's two sides may overlap. */
ucs_status_t mca_ze_copy(void *dst, const void *src, size_t length);
ucs_status_t mca_ze_move(void *dst, const void *src, size_t length);

#endif
