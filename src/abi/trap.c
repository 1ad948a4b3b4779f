/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* A jump over the start of a function, which can be taken away again. */

#include "abi.h"
#include "ucm.h"

#include <dlfcn.h>
#include <string.h>

#define UCT_ZE_ABI_JUMP       0xe9
#define UCT_ZE_ABI_BREAKPOINT 0xcc

/* Whoever patched it first could later undo our change, or we theirs. */
static int uct_ze_abi_is_patched(const uint8_t *code)
{
    static const uint8_t far_jump[] = {0x48, 0xb8};

    return (code[0] == UCT_ZE_ABI_JUMP) || (code[0] == UCT_ZE_ABI_BREAKPOINT) ||
           (memcmp(code, far_jump, sizeof(far_jump)) == 0);
}

int uct_ze_abi_trap_set(uct_ze_abi_trap_t *trap, const char *name, void *hook)
{
    void *function = dlsym(RTLD_NEXT, name);

    if ((function == NULL) || uct_ze_abi_is_patched(function)) {
        return 0;
    }

    memcpy(trap->code, function, sizeof(trap->code));
    if (ucm_bistro_patch(function, hook, name, NULL, NULL) != UCS_OK) {
        return 0;
    }
    trap->function = function;
    return 1;
}

void uct_ze_abi_trap_remove(uct_ze_abi_trap_t *trap)
{
    if ((trap->function != NULL) &&
        (ucm_bistro_apply_patch_atomic(trap->function, trap->code,
                                       sizeof(trap->code)) != UCS_OK)) {
        ucs_fatal_error_format(__FILE__, __LINE__, __func__,
                               "cannot restore a function that we patched");
    }
    trap->function = NULL;
}
