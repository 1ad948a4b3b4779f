/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Binds the plugin to the UCX that loaded it.
 *
 * The modules name no UCX library as a dependency, because that would load a
 * second UCX beside one that a Python wheel carries under other file names.
 * Each UCX function is instead a private jump through a table that
 * uct_ze_abi_bind() fills, so the rest of the code calls UCX by its own names.
 */

#ifndef UCT_ZE_ABI_UCX_H
#define UCT_ZE_ABI_UCX_H

#include "ucs.h"
#include "uct.h"

#include <ucs/debug/log_def.h>
#include <ucs/memory/memtype_cache.h>

/* The build, and UCX's variables, which cannot be reached by a jump */
typedef struct {
    unsigned minor;
    int is_trial; /* of a later release, which passes for the last known */
    int has_assertions;
    ucs_global_opts_t *global_opts;
    struct ucs_memtype_cache **memtype_cache;
    ucs_list_link_t *event_installers;
    ucs_config_field_t *iface_config_table;
    ucs_class_t *iface_class;
    ucs_class_t *ep_class;
} uct_ze_abi_data_t;

extern uct_ze_abi_data_t uct_ze_abi;

#define UCT_ZE_ABI_HAS_ASSERTIONS (uct_ze_abi.has_assertions)

/* Whether UCX is known to have the data level. A plugin cannot tell. */
#define UCT_ZE_ABI_UCX_TRACES 0

/* The variables go by UCX's names too. */
#define ucs_global_opts                   (*uct_ze_abi.global_opts)
#define ucs_memtype_cache_global_instance (*uct_ze_abi.memtype_cache)
#define ucm_event_installer_list          (*uct_ze_abi.event_installers)

/* The first row of an interface's settings: those that UCX gives to all */
#define UCT_ZE_ABI_IFACE_CONFIG_FIELD \
    {"", "", NULL, 0, UCS_CONFIG_TYPE_TABLE(NULL)}

/* The slots of a memory domain that serve features we lack */
#define UCT_ZE_ABI_MD_STUBS \
    .mem_advise           = ucs_empty_function_return_unsupported, \
    .mem_attach           = ucs_empty_function_return_unsupported, \
    .mem_elem_pack        = ucs_empty_function_return_unsupported, \
    .v23_mem_elem_release = ucs_empty_function

#endif
