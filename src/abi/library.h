/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Finds the libraries of the UCX that loaded this module, which need not be in
 * the global scope, nor the only UCX in the process. Calls nothing of UCX.
 */

#ifndef UCT_ZE_ABI_LIBRARY_H
#define UCT_ZE_ABI_LIBRARY_H

/* A handle that stays open for good, or NULL until the module is bound */
extern void *uct_ze_abi_ucs;

/* Sets that handle from an address in libucs. */
void uct_ze_abi_find_ucs(const void *address);

/* Tells UCX installations apart: each libucs has its own. */
void *uct_ze_abi_identity(void *library);

/* Opens a library of this UCX, such as "libucp", if it is loaded already. */
void *uct_ze_abi_open(const char *stem);

/* Returns NULL if the library is not loaded, and else keeps it for good. */
void *uct_ze_abi_symbol(const char *stem, const char *name);

/*
 * Has libucp call the hook in place of a function, which *original_p is then.
 * Returns 0 if it was linked to call that one directly. Unlike UCM's patches,
 * this leaves any other UCX in the process alone.
 */
int uct_ze_abi_redirect(const char *name, void *hook, void **original_p);

#define UCT_ZE_ABI_REDIRECT(_name, _hook, _original) \
    uct_ze_abi_redirect(#_name, _hook, (void **)&(_original))

#endif
