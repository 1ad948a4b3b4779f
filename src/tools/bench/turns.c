/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "turns.h"

#include <stdatomic.h>
#include <unistd.h>

#define BENCH_TURNS_POLL_MICROSECONDS 2000

void bench_turns_await(bench_turns_t *turns, unsigned path)
{
    unsigned holder;

    while ((holder = turns->holder) != path) {
        if (turns->present & (1U << holder)) {
            usleep(BENCH_TURNS_POLL_MICROSECONDS);
        } else {
            bench_turns_pass(turns, holder);
        }
    }
}

void bench_turns_pass(bench_turns_t *turns, unsigned path)
{
    atomic_compare_exchange_strong(&turns->holder, &path,
                                   (path + 1) % turns->num_paths);
}

void bench_turns_leave(bench_turns_t *turns, unsigned path)
{
    turns->present &= ~(1U << path);
}
