/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "description.h"

#include <openmpi/accelerator/copier.h>
#include <openmpi/accelerator/scratch.h>
#include <openmpi/base/cache.h>
#include <openmpi/base/datatype.h>

#include <ucs/sys/math.h>

#include <limits.h>
#include <string.h>

typedef const union dt_elem_desc mca_ze_entry_t;

static bool mca_ze_is_loop(mca_ze_entry_t *entry)
{
    return entry->elem.common.type == OPAL_DATATYPE_LOOP;
}

static mca_ze_entry_t *mca_ze_next_entry(mca_ze_entry_t *entry)
{
    return entry + 1 + (mca_ze_is_loop(entry) ? entry->loop.items : 0);
}

/* NOLINTBEGIN(misc-no-recursion): as deep as the application's datatype */

/*
 * Gives a node the entries up to `end` as its parts, and their bytes as its
 * size. Returns the blocks among them, or 0 if one has no bytes.
 */
static size_t mca_ze_describe_parts(mca_ze_description_t *description,
                                    uct_ze_node_t *node, mca_ze_entry_t *entry,
                                    mca_ze_entry_t *end)
{
    size_t num_blocks = 0;
    uct_ze_node_t *part;

    node->first_part = description->num_nodes;
    for (mca_ze_entry_t *at = entry; at < end; at = mca_ze_next_entry(at)) {
        ++node->num_parts;
    }
    description->num_nodes += node->num_parts;

    for (part  = &description->nodes[node->first_part]; entry < end;
         entry = mca_ze_next_entry(entry), ++part) {
        size_t repetitions, blocks = 1;

        if (mca_ze_is_loop(entry)) {
            repetitions  = entry->loop.loops;
            part->stride = entry->loop.extent;
            blocks       = mca_ze_describe_parts(description, part, entry + 1,
                                                 entry + entry->loop.items);
        } else {
            const opal_datatype_t *basic =
                    mca_ze_ompi.opal_datatype_basicDatatypes[entry->elem.common
                                                                     .type];

            repetitions  = entry->elem.count;
            part->stride = entry->elem.extent;
            part->offset = entry->elem.disp;
            part->size   = entry->elem.blocklen * basic->size;
        }
        if ((repetitions == 0) || (blocks == 0) || (part->size == 0)) {
            return 0;
        }

        part->start = node->size;
        node->size += repetitions * part->size;
        num_blocks += repetitions * blocks;
        description->all_bits |= part->size | part->offset;
        description->all_bits |= (repetitions > 1) ? part->stride : 0;
    }
    return num_blocks;
}

/* NOLINTEND(misc-no-recursion) */

static void *mca_ze_description_make(void *arg)
{
    const opal_datatype_t *type = arg;
    size_t num_entries          = type->opt_desc.used;
    mca_ze_description_t *description;

    if (num_entries >= UINT_MAX) {
        return NULL;
    }

    description = calloc(1, sizeof(*description) + ((1 + num_entries) *
                                                    sizeof(uct_ze_node_t)));
    if (description == NULL) {
        return NULL;
    }

    description->num_nodes       = 1;
    description->nodes[0].stride = mca_ze_extent(type);
    description->num_blocks      = mca_ze_describe_parts(
            description, description->nodes, type->opt_desc.desc,
            type->opt_desc.desc + num_entries);
    if ((description->num_blocks == 0) ||
        (description->nodes[0].size != type->size)) {
        free(description);
        return NULL;
    }

    pthread_mutex_init(&description->lock, NULL);
    return description;
}

static void mca_ze_description_release(void *value)
{
    mca_ze_description_t *description = value;

    for (unsigned i = 0; i < UCT_ZE_MAX_DEVICES; ++i) {
        mca_ze_scratch_put(description->on_gpu[i]);
    }
    pthread_mutex_destroy(&description->lock);
    free(description);
}

mca_ze_description_t *mca_ze_describe(const opal_datatype_t *type)
{
    return mca_ze_cache_get((opal_object_t *)&type->super,
                            mca_ze_description_make, (void *)type,
                            mca_ze_description_release);
}

static void *mca_ze_description_upload(const mca_ze_description_t *description,
                                       const uct_ze_device_t *device,
                                       size_t length)
{
    void *nodes = mca_ze_scratch_get(device, length);

    if ((nodes != NULL) &&
        (mca_ze_copy(nodes, description->nodes, length) != UCS_OK)) {
        mca_ze_scratch_put(nodes);
        return NULL;
    }
    return nodes;
}

bool mca_ze_description_apply(mca_ze_description_t *description,
                              const uct_ze_device_t *device,
                              uct_ze_job_layout_t *layout, size_t *length_p)
{
    size_t length = description->num_nodes * sizeof(uct_ze_node_t);
    void **on_gpu = &description->on_gpu[device->index];

    memcpy(layout->nodes, description->nodes,
           ucs_min(length, sizeof(layout->nodes)));
    if (length <= sizeof(layout->nodes)) {
        *length_p = 0;
        return true;
    }

    pthread_mutex_lock(&description->lock);
    if (*on_gpu == NULL) {
        *on_gpu = mca_ze_description_upload(description, device, length);
    }
    layout->all_nodes = (uintptr_t)*on_gpu;
    pthread_mutex_unlock(&description->lock);

    *length_p = length;
    return layout->all_nodes != 0;
}
