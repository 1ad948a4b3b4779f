/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_once.h"

#include <pthread.h>

/* The application's work may hold the copy engine, and wait for the caller. */
#define UCT_ZE_ONCE_WAIT_SECONDS  0.5
#define UCT_ZE_ONCE_PAUSE_SECONDS 1.0

typedef enum {
    UCT_ZE_ONCE_OPEN,
    UCT_ZE_ONCE_PASSED,
    UCT_ZE_ONCE_FAILED
} uct_ze_once_verdict_t;

/* Its buffers stay, as a free may wait for the application's kernels. */
typedef struct {
    pthread_mutex_t lock;
    _Atomic uct_ze_once_verdict_t verdict; /* holds for the process's life */
    double next_try;
    uct_ze_tester_t tester;
} uct_ze_once_state_t;

/* A zeroed mutex is ready for use in glibc. */
static uct_ze_once_state_t uct_ze_onces[UCT_ZE_ONCE_LAST][UCT_ZE_MAX_DEVICES];

static uct_ze_error_t uct_ze_once_test(const uct_ze_once_t *once,
                                       const uct_ze_device_t *device,
                                       uct_ze_tester_t *tester)
{
    uct_ze_error_t error = uct_ze_tester_allocate(
            tester, device, once->host_size, once->scratch_size);

    if (error == UCT_ZE_OK) {
        error = uct_ze_tester_use_copy_engine(tester, UCT_ZE_MODE_LIST, 0,
                                              UCT_ZE_ONCE_WAIT_SECONDS);
    }
    if (error == UCT_ZE_OK) {
        error = once->test(tester);
    }
    uct_ze_tester_rest(tester);
    return error;
}

static void uct_ze_once_decide(const uct_ze_once_t *once,
                               const uct_ze_device_t *device,
                               uct_ze_once_state_t *state)
{
    uct_ze_error_t error = uct_ze_once_test(once, device, &state->tester);

    if (error == UCT_ZE_OK) {
        state->verdict = UCT_ZE_ONCE_PASSED;
    } else if (error == UCT_ZE_ERR_CORRUPT) {
        UCT_ZE_LOG_FALLBACK(
                UCS_LOG_LEVEL_WARN, "a test copy gave wrong bytes",
                "ze: %s gave wrong bytes in their test on %s, so "
                "the driver's plain copies take their place. Please "
                "report this, with the GPU and its driver.",
                once->name, device->name);
        state->verdict = UCT_ZE_ONCE_FAILED;
    } else {
        ucs_diag("ze: %s could not be tested on %s yet, as %s", once->name,
                 device->name, uct_ze_errors[error].cause);
        state->next_try = uct_ze_coarse_seconds() + UCT_ZE_ONCE_PAUSE_SECONDS;
    }
}

int uct_ze_once_is_decided(const uct_ze_once_t *once,
                           const uct_ze_device_t *device)
{
    return uct_ze_onces[once->kind][device->index].verdict != UCT_ZE_ONCE_OPEN;
}

int uct_ze_once_passes(const uct_ze_once_t *once, const uct_ze_device_t *device)
{
    uct_ze_once_state_t *state = &uct_ze_onces[once->kind][device->index];

    if ((state->verdict == UCT_ZE_ONCE_OPEN) && !uct_ze_is_inherited &&
        (pthread_mutex_trylock(&state->lock) == 0)) {
        if ((state->verdict == UCT_ZE_ONCE_OPEN) &&
            (uct_ze_coarse_seconds() >= state->next_try)) {
            uct_ze_once_decide(once, device, state);
        }
        pthread_mutex_unlock(&state->lock);
    }
    return state->verdict == UCT_ZE_ONCE_PASSED;
}

int uct_ze_once_cleanup(void)
{
    int is_free = 1;

    for (unsigned kind = 0; kind < UCT_ZE_ONCE_LAST; ++kind) {
        for (unsigned i = 0; i < uct_ze_num_devices(); ++i) {
            is_free &= uct_ze_tester_cleanup(&uct_ze_onces[kind][i].tester);
        }
    }
    return is_free;
}
