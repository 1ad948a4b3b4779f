/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The descriptors that the driver owns, one for each exported part. */

#include "memory.h"

#include <search.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct sim_export {
    int fd;
    unsigned count;
    sim_part_t *part; /* unless that is gone */
    bool is_first;    /* of the parts */
} sim_export_t;

static void *sim_exports;

static int sim_compare_fds(const void *first, const void *second)
{
    return ((const sim_export_t *)first)->fd -
           ((const sim_export_t *)second)->fd;
}

static sim_export_t *sim_export_find(int fd)
{
    sim_export_t key = {.fd = fd};
    sim_export_t **found =
            (sim_export_t **)tfind(&key, &sim_exports, sim_compare_fds);

    return (found != NULL) ? *found : NULL;
}

static void sim_export_forget(sim_export_t *export)
{
    if (export->part != NULL) {
        export->part->export = NULL;
    }
    tdelete(export, &sim_exports, sim_compare_fds);
    free(export);
    --sim_live.exports;
}

static bool sim_export_create(sim_part_t *part, bool is_first, int fd)
{
    sim_export_t *stale = sim_export_find(fd);
    sim_export_t *export;

    /* It is there only if the application closed our descriptor. */
    if (stale != NULL) {
        sim_export_forget(stale);
    }

    export = malloc(sizeof(*export));
    if (export != NULL) {
        *export = (sim_export_t){.fd = fd, .part = part, .is_first = is_first};
    }
    if ((export == NULL) ||
        (tsearch(export, &sim_exports, sim_compare_fds) == NULL)) {
        free(export);
        close(fd);
        return false;
    }

    part->export = export;
    ++sim_live.exports;
    ++sim_totals.exports;
    return true;
}

int sim_object_export(sim_object_t *object, unsigned index)
{
    sim_backing_t *backing = (object->physical != NULL) ?
                                     &object->physical->backing :
                                     &object->backing;
    sim_part_t *part       = &backing->parts[index];
    ze_memory_type_t type =
            (object->physical != NULL) ? object->physical->type : object->type;

    /* Linux makes no dma-buf of the caller's own pages. */
    if (backing->is_borrowed) {
        return -1;
    }

    if (part->export == NULL) {
        int fd = (part->stale_fd != 0) ?
                         part->stale_fd :
                         sim_backend_export(type, backing, index);

        if ((fd < 0) || !sim_export_create(part, index == 0, fd)) {
            return -1;
        }
        sim_totals.unbound_exports +=
                part->is_on_gpu && !backing->is_imported && !object->was_bound;
    }
    ++part->export->count;
    return part->export->fd;
}

static void sim_export_drop(sim_export_t *export, unsigned count)
{
    if (export == NULL) {
        return;
    }

    export->count -= SIM_MIN(count, export->count);
    if (export->count == 0) {
        close(export->fd);
        sim_export_forget(export);
    }
}

/* As in Intel's driver, only the first part forgets a closed number. */
void sim_export_put(int fd)
{
    sim_export_t *export = sim_export_find(fd);

    if ((export != NULL) && (export->part != NULL) && !export->is_first) {
        export->part->stale_fd = fd;
    }
    sim_export_drop(export, 1);
}

void sim_backing_unexport(sim_backing_t *backing, unsigned count)
{
    for (unsigned i = 0; i < backing->num_parts; ++i) {
        sim_export_drop(backing->parts[i].export, count);
    }
}

void sim_backing_abandon_exports(sim_backing_t *backing)
{
    for (unsigned i = 0; i < backing->num_parts; ++i) {
        if (backing->parts[i].export != NULL) {
            backing->parts[i].export->part = NULL;
            backing->parts[i].export       = NULL;
        }
    }
}
