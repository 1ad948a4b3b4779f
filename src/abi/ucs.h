/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What we use of libucs beyond its installed headers. The names are UCX's, so
 * that test/test_abi.py finds each in UCX's debug information.
 */

#ifndef UCT_ZE_ABI_UCS_H
#define UCT_ZE_ABI_UCS_H

#include <ucs/async/async_fwd.h>
#include <ucs/type/status.h>

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    UCS_SYS_NS_TYPE_NET = 2,
    UCS_SYS_NS_TYPE_PID = 3
} ucs_sys_namespace_type_t;

uint32_t ucs_sys_get_ns(ucs_sys_namespace_type_t type);

ucs_status_t ucs_pthread_create(pthread_t *thread_p, void *(*function)(void *),
                                void *arg, const char *name, ...)
        UCS_F_PRINTF(4, 5);

ucs_status_t ucs_read_file_number(long *value, int silent, const char *path,
                                  ...) UCS_F_PRINTF(3, 4);

ucs_status_t ucs_async_context_init(ucs_async_context_t *async,
                                    ucs_async_mode_t mode);
void ucs_async_context_cleanup(ucs_async_context_t *async);

void ucs_fatal_error_format(const char *file, unsigned line,
                            const char *function, const char *format,
                            ...) UCS_F_NORETURN;

/* As in UCX, a build without --enable-assertions does not evaluate it. */
#ifndef UCT_ZE_ASSERTIONS
#define UCT_ZE_ASSERTIONS 0
#endif
#define ucs_assert(_condition) \
    do { \
        if (UCT_ZE_ASSERTIONS && !(_condition)) { \
            ucs_fatal_error_format(__FILE__, __LINE__, __func__, \
                                   "Assertion `%s' failed", #_condition); \
        } \
    } while (0)

void *ucs_malloc(size_t size, const char *purpose);
void *ucs_calloc(size_t count, size_t size, const char *purpose);
void ucs_free(void *pointer);

#endif
