/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The entry point of libuct_ze. */

#include <ze_version.h>

#include <uct/ze/base/ze_init.h>
#include <uct/ze/copy/ze_copy.h>
#include <uct/ze/ipc/ze_ipc.h>

#include <stdio.h>

/* Where all is well it starts no driver. */
ucs_status_t ucs_module_global_init(void)
{
    const char *reason = uct_ze_abi_bind(__builtin_return_address(0), 1);

    if (reason == NULL) {
        uct_ze_abi_register(&uct_ze_copy_component, &uct_ze_copy_tl);
        uct_ze_abi_ask_first(&uct_ze_copy_component);
        uct_ze_abi_register(&uct_ze_ipc_component, &uct_ze_ipc_tl);
        return UCS_OK;
    }

    /* Not even UCX's log is safe to use. */
    if (uct_ze_init_is_needed()) {
        fprintf(stderr,
                "ucx-ze " UCT_ZE_VERSION
                ": ze_copy and ze_ipc are off, because %s. The "
                "plugin needs " UCT_ZE_ABI_SUPPORTED ".\n",
                reason);
    }
    return UCS_ERR_UNSUPPORTED;
}
