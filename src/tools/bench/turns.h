/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Lets paths that all stay open use the machine one at a time. There is no
 * lock, as any of their processes may be killed.
 */

#ifndef BENCH_TURNS_H
#define BENCH_TURNS_H

/* In shared memory */
typedef struct {
    unsigned num_paths;
    _Atomic unsigned present; /* a bit for each path that has not ended */
    _Atomic unsigned holder;
} bench_turns_t;

/* Sleeps until it is the path's turn. */
void bench_turns_await(bench_turns_t *turns, unsigned path);

/* For one process of the path that has the turn */
void bench_turns_pass(bench_turns_t *turns, unsigned path);

/* For a path that has ended, with the turn or without */
void bench_turns_leave(bench_turns_t *turns, unsigned path);

#endif
