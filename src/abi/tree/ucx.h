/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* In UCX's tree, the modules include its headers and link to its libraries. */

#ifndef UCT_ZE_ABI_UCX_H
#define UCT_ZE_ABI_UCX_H

#include <ucs/debug/assert.h>
#include <ucs/debug/log.h>
#include <ucs/debug/memtrack_int.h>
#include <ucs/memory/memtype_cache.h>
#include <ucs/sys/sys.h>
#include <uct/base/uct_iface.h>
#include <uct/base/uct_md.h>

/* Whether UCX is built with the data level */
enum {
    UCT_ZE_ABI_UCX_TRACES = UCS_MAX_LOG_LEVEL >= UCS_LOG_LEVEL_TRACE_DATA
};

/* Tracing costs us nothing while it is off, so a release build keeps it. */
#undef UCS_MAX_LOG_LEVEL
#define UCS_MAX_LOG_LEVEL UCS_LOG_LEVEL_LAST

#define UCT_ZE_ABI_HAS_ASSERTIONS UCS_ENABLE_ASSERT

/* The first row of an interface's settings: those that UCX gives to all */
#define UCT_ZE_ABI_IFACE_CONFIG_FIELD \
    {"", "", NULL, 0, UCS_CONFIG_TYPE_TABLE(uct_iface_config_table)}

/*
 * The slots of a memory domain that serve features we lack. Where UCX has
 * mem_elem_release, it calls that only after a packing that succeeded.
 */
#define UCT_ZE_ABI_MD_STUB(_slot) \
    UCT_ZE_ABI_STUB(uct_md_ops_t, _slot, ucs_empty_function_return_unsupported)
#define UCT_ZE_ABI_MD_STUBS \
    UCT_ZE_ABI_MD_STUB(mem_advise), UCT_ZE_ABI_MD_STUB(mem_attach), \
            UCT_ZE_ABI_MD_STUB(mem_elem_pack)

#endif
