/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Finds out from UCX's own code where it keeps each operation of a transport.
 */

#ifndef UCT_ZE_ABI_ORDER_H
#define UCT_ZE_ABI_ORDER_H

/* Returns NULL, or the table or function of that libuct which differs from
 * ours. */
const char *uct_ze_abi_check_order(void *uct);

#endif
