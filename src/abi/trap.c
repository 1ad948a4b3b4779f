/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* A jump over the start of a function, which can be taken away again. */

#include "abi.h"
#include "ucm.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define UCT_ZE_ABI_JUMP       0xe9
#define UCT_ZE_ABI_BREAKPOINT 0xcc

/*
 * Callers spin in a function while UCM changes it. A fork waits for that, as
 * its child would spin for ever.
 */
static pthread_mutex_t uct_ze_abi_trap_mutex = PTHREAD_MUTEX_INITIALIZER;

static void uct_ze_abi_trap_lock(void)
{
    pthread_mutex_lock(&uct_ze_abi_trap_mutex);
}

static void uct_ze_abi_trap_unlock(void)
{
    pthread_mutex_unlock(&uct_ze_abi_trap_mutex);
}

static void uct_ze_abi_trap_register(void)
{
    pthread_atfork(uct_ze_abi_trap_lock, uct_ze_abi_trap_unlock,
                   uct_ze_abi_trap_unlock);
}

/* Whoever patched it first could later undo our change, or we theirs. */
static int uct_ze_abi_is_patched(const uint8_t *code)
{
    static const uint8_t far_jump[] = {0x48, 0xb8};

    return (code[0] == UCT_ZE_ABI_JUMP) || (code[0] == UCT_ZE_ABI_BREAKPOINT) ||
           (memcmp(code, far_jump, sizeof(far_jump)) == 0);
}

/* It would go on running its translation of a jump that we have removed. */
static int uct_ze_abi_is_under_valgrind(void)
{
    const char *preload = getenv("LD_PRELOAD");

    return (preload != NULL) && (strstr(preload, "vgpreload_core") != NULL);
}

int uct_ze_abi_trap_set(uct_ze_abi_trap_t *trap, const char *name, void *hook)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    void *function             = dlsym(RTLD_NEXT, name);
    ucs_status_t status;

    if ((function == NULL) || uct_ze_abi_is_patched(function) ||
        uct_ze_abi_is_under_valgrind()) {
        return 0;
    }

    pthread_once(&once, uct_ze_abi_trap_register);
    uct_ze_abi_trap_lock();
    memcpy(trap->code, function, sizeof(trap->code));
    status = ucm_bistro_patch(function, hook, name, NULL, NULL);
    if (status == UCS_OK) {
        trap->function = function;
    }
    uct_ze_abi_trap_unlock();
    return status == UCS_OK;
}

void uct_ze_abi_trap_remove(uct_ze_abi_trap_t *trap)
{
    uct_ze_abi_trap_lock();
    if ((trap->function != NULL) &&
        (ucm_bistro_apply_patch_atomic(trap->function, trap->code,
                                       sizeof(trap->code)) != UCS_OK)) {
        ucs_fatal_error_format(__FILE__, __LINE__, __func__,
                               "cannot restore a function that we patched");
    }
    trap->function = NULL;
    uct_ze_abi_trap_unlock();
}
