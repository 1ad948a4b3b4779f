/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A get by rendezvous asks for the peer's id, but does not wait for it. If the
 * lane for its data is ready, it then spoils the endpoint's state. Any thread
 * may call these functions.
 */

#ifndef UCT_ZE_ABI_WIREUP_H
#define UCT_ZE_ABI_WIREUP_H

/* Has such gets wait for the peer's answer. Returns whether it could. */
int uct_ze_abi_wireup_start(void);

/* As any endpoint is destroyed, whose address the next may get */
void uct_ze_abi_wireup_forget(void);

#endif
