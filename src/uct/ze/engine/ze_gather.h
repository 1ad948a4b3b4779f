/* The gather kernel, which copies each row of its table. */

#ifndef UCT_ZE_GATHER_H
#define UCT_ZE_GATHER_H

#include <uct/ze/engine/kernel/ze_kernel.h>

extern const uct_ze_program_t uct_ze_gather_program;

typedef uct_ze_kernel_t uct_ze_gather_t;

#define uct_ze_gather_init(_gather, ...) \
    uct_ze_kernel_init(_gather, &uct_ze_gather_program, __VA_ARGS__)
#define uct_ze_gather_cleanup uct_ze_kernel_cleanup
#define uct_ze_gather_bind    uct_ze_kernel_bind
#define uct_ze_gather_append  uct_ze_kernel_append

#endif
