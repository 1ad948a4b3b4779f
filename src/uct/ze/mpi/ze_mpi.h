/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What the plugin offers the components for Open MPI beyond UCT's interface:
 * its view of the GPUs, and its kernels. The components find the table by name,
 * and use only that of their own release. Any thread may call its functions
 * while a memory domain of the plugin is open.
 */

#ifndef UCT_ZE_MPI_H
#define UCT_ZE_MPI_H

#include <uct/ze/engine/kernel/ze_run.h>

/* Most members are the functions of like names, whose headers describe them. */
typedef struct {
    const char *release; /* stays the first */

    /* Whether that domain serves a GPU, or may do so after the start */
    int (*may_have_devices)(uct_md_h md);

    /* Waits for a start that is under way, and returns 0 if none has begun. */
    int (*has_started)(void);
    void (*start)(void);

    __typeof__(uct_ze_driver_at) *driver_at;
    __typeof__(uct_ze_device_at) *device_at;
    __typeof__(uct_ze_memory_fixed) *fixed;
    __typeof__(uct_ze_memory_query) *query;
    __typeof__(uct_ze_memory_note_use) *note_use;
    __typeof__(uct_ze_memory_recent_device) *recent_device;

    /* Device memory that peers can map. Returns NULL if the GPU is full. */
    void *(*alloc)(const uct_ze_device_t *device, size_t size);
    void (*free)(void *address);

    __typeof__(uct_ze_run_has_kernel) *has_kernel;
    __typeof__(uct_ze_run) *run;
    __typeof__(uct_ze_run_cleanup) *cleanup;
} uct_ze_mpi_t;

extern __attribute__((visibility("default"))) const uct_ze_mpi_t uct_ze_mpi;

#endif
