/* The entry point of libuct_ze. It starts no driver: a fork may still follow.
 */

#include "config.h"

#include "copy/ze_copy.h"
#include "ipc/ze_ipc.h"

#include <stdio.h>

ucs_status_t ucs_module_global_init(void)
{
    const char *reason = uct_ze_abi_bind(__builtin_return_address(0), 1);

    if (reason != NULL) {
        /* Not even UCX's log is safe to use. */
        fprintf(stderr,
                PACKAGE_STRING ": ze_copy and ze_ipc are off, because %s. The "
                               "plugin needs " UCT_ZE_ABI_SUPPORTED ".\n",
                reason);
        return UCS_ERR_UNSUPPORTED;
    }

    uct_ze_abi_register(&uct_ze_copy_component, &uct_ze_copy_tl);
    uct_ze_abi_register(&uct_ze_ipc_component, &uct_ze_ipc_tl);
    return UCS_OK;
}
