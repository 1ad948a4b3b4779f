/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Carries out UCP's atomic operations on this process's device memory. Each is
 * a read and a write by a copy engine, under one lock of the process, so all
 * are atomic with respect to each other. It also checks the memory of the puts
 * and gets that UCP emulates. Any thread may call these functions.
 */

#ifndef UCT_ZE_COPY_ATOMIC_H
#define UCT_ZE_COPY_ATOMIC_H

/* For each memory domain, before UCP makes a worker with it */
void uct_ze_copy_atomic_open(void);
void uct_ze_copy_atomic_close(void);

/* How long a copy may take, as the last interface's TIMEOUT says */
void uct_ze_copy_atomic_set_timeout(double seconds);

#endif
