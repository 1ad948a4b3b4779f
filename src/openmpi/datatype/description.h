/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A datatype as the pack kernel takes it: a tree with a node for each loop and
 * for each run of evenly spaced blocks. It is made once, and lives as long as
 * the type. Any thread may call these functions.
 */

#ifndef MCA_ZE_DESCRIPTION_H
#define MCA_ZE_DESCRIPTION_H

#include <openmpi/accelerator/plugin.h>
#include <openmpi/base/abi.h>

#include <pthread.h>

typedef struct {
    size_t num_blocks;
    unsigned long all_bits; /* of its sizes, offsets and strides */
    unsigned num_nodes;
    pthread_mutex_t lock;
    void *on_gpu[UCT_ZE_MAX_DEVICES]; /* copies of the nodes, under that lock */
    uct_ze_node_t nodes[];
} mca_ze_description_t;

/* Returns NULL for a type that we cannot describe. */
mca_ze_description_t *mca_ze_describe(const opal_datatype_t *type);

/*
 * Fills in a job's layout, and the buffer of nodes that it reads, if any.
 * Returns false if the GPU has no room for those.
 */
bool mca_ze_description_apply(mca_ze_description_t *description,
                              const uct_ze_device_t *device,
                              uct_ze_job_layout_t *layout, size_t *length_p);

#endif
