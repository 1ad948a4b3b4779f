/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_shared.h"
#include "ze_setup.h"

#include <uct/ze/base/ze_closer.h>
#include <uct/ze/engine/check/ze_once.h>
#include <uct/ze/engine/check/ze_probe.h>

#include <pthread.h>

static struct {
    pthread_mutex_t lock; /* held only while the base is open */
    unsigned users;
    int keeps_base; /* for what could not be released */
} uct_ze_shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

ucs_status_t uct_ze_shared_open(void)
{
    ucs_status_t status = uct_ze_base_open();

    if ((status == UCS_OK) && !uct_ze_is_inherited) {
        pthread_mutex_lock(&uct_ze_shared.lock);
        if (uct_ze_shared.users++ == 0) {
            uct_ze_status_start();
        }
        pthread_mutex_unlock(&uct_ze_shared.lock);
    }
    return status;
}

static int uct_ze_shared_release_probes(void)
{
    if (uct_ze_probe_cleanup()) {
        return 1;
    }
    UCT_ZE_WARN_ONCE("ze: a GPU keeps the memory for test copies, as its check "
                     "did not finish");
    return 0;
}

static void uct_ze_shared_release(void)
{
    int is_free = uct_ze_setup_cleanup() && uct_ze_shared_release_probes() &&
                  uct_ze_once_cleanup();

    uct_ze_closer_drain();
    if (is_free && uct_ze_shared.keeps_base) {
        uct_ze_base_close();
    } else if (!is_free && !uct_ze_shared.keeps_base) {
        uct_ze_base_open();
    }
    uct_ze_shared.keeps_base = !is_free;
}

void uct_ze_shared_close(void)
{
    if (uct_ze_is_inherited) {
        return;
    }

    pthread_mutex_lock(&uct_ze_shared.lock);
    if (--uct_ze_shared.users == 0) {
        uct_ze_shared_release();
        uct_ze_status_stop();
    }
    pthread_mutex_unlock(&uct_ze_shared.lock);
    uct_ze_base_close();
}
