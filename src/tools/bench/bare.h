/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Copies by the driver alone, to compare with. Failures are fatal. */

#ifndef BENCH_BARE_H
#define BENCH_BARE_H

#include <tools/common/gpu.h>

#define BENCH_BARE_EVENTS 512

/*
 * An asynchronous immediate list on a copy engine, with an event for each copy
 */
typedef struct {
    ze_command_list_handle_t list;
    ze_event_pool_handle_t pool;
    ze_event_handle_t events[BENCH_BARE_EVENTS];
    unsigned in_flight;
} bench_bare_t;

void bench_bare_open(bench_bare_t *bare, const ze_tool_gpu_t *gpu);
void bench_bare_close(bench_bare_t *bare);

/* Waits first if all events are in use. */
void bench_bare_post(bench_bare_t *bare, void *dst, const void *src,
                     size_t length);
void bench_bare_wait(bench_bare_t *bare);

#endif
