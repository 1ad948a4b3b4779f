/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Copies that the CPU makes through a GPU's BAR. They are ze_copy's short
 * copies, called without UCP, so the plugin decides whether that memory can be
 * mapped. Failures are fatal.
 */

#ifndef BENCH_CPU_H
#define BENCH_CPU_H

#include <uct/api/uct.h>

/* As high as ze_copy's limits go */
#define BENCH_CPU_MAX_SIZE (1UL << 20)

typedef struct {
    ucs_async_context_t *async;
    uct_worker_h worker;
    uct_md_h md;
    uct_iface_h iface;
    uct_ep_h ep;
} bench_cpu_t;

/* Must come before the process starts Level Zero. */
void bench_cpu_set_environment(void);

void bench_cpu_open(bench_cpu_t *cpu);
void bench_cpu_close(bench_cpu_t *cpu);

void bench_cpu_read(const bench_cpu_t *cpu, void *host, const void *gpu,
                    size_t length);
void bench_cpu_write(const bench_cpu_t *cpu, void *gpu, const void *host,
                     size_t length);

#endif
