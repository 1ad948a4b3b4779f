/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * libuct has functions that do nothing but call one slot of a table. Each gets
 * a made-up table here, in which only the slot where we expect it says yes. The
 * slots that inline functions call lie between these, and so cannot move alone.
 */

#include "order.h"
#include "abi.h"

#include <dlfcn.h>

/* More words than any of UCX's tables and base classes has */
#define UCT_ZE_ABI_WORDS 256

#define UCT_ZE_ABI_SLOT(_type, _slot) (offsetof(_type, _slot) / sizeof(void *))

/* clang-format off */
#define UCT_ZE_ABI_PUBLIC(_name, _object, _slot) \
    {#_name, _object, 1, UCT_ZE_ABI_SLOT(uct_iface_ops_t, _slot)}
#define UCT_ZE_ABI_PRIVATE(_name, _object, _slot) \
    {#_name, _object, 0, UCT_ZE_ABI_SLOT(uct_iface_internal_ops_t, _slot)}
#define UCT_ZE_ABI_MD(_name, _slot) \
    {#_name, UCT_ZE_ABI_OF_MD, 0, UCT_ZE_ABI_SLOT(uct_md_ops_t, _slot)}
/* clang-format on */

typedef enum {
    UCT_ZE_ABI_OF_IFACE,
    UCT_ZE_ABI_OF_EP,
    UCT_ZE_ABI_OF_MD
} uct_ze_abi_object_t;

typedef struct {
    const char *name;
    uct_ze_abi_object_t object; /* its first argument */
    int is_public;
    size_t slot;
} uct_ze_abi_probe_t;

/* A function that takes fewer arguments ignores the rest. */
typedef ucs_status_t (*uct_ze_abi_dispatch_t)(void *object, ...);

/* clang-format off */
static const uct_ze_abi_probe_t uct_ze_abi_probes[] = {
    UCT_ZE_ABI_PUBLIC(uct_ep_check, UCT_ZE_ABI_OF_EP, ep_check),
    UCT_ZE_ABI_PUBLIC(uct_ep_get_address, UCT_ZE_ABI_OF_EP, ep_get_address),
    UCT_ZE_ABI_PUBLIC(uct_iface_event_fd_get, UCT_ZE_ABI_OF_IFACE, iface_event_fd_get),
    UCT_ZE_ABI_PUBLIC(uct_iface_event_arm, UCT_ZE_ABI_OF_IFACE, iface_event_arm),
    UCT_ZE_ABI_PUBLIC(uct_iface_query, UCT_ZE_ABI_OF_IFACE, iface_query),
    UCT_ZE_ABI_PUBLIC(uct_iface_get_address, UCT_ZE_ABI_OF_IFACE, iface_get_address),
    UCT_ZE_ABI_PRIVATE(uct_iface_query_v2, UCT_ZE_ABI_OF_IFACE, iface_query_v2),
    UCT_ZE_ABI_PRIVATE(uct_iface_estimate_perf, UCT_ZE_ABI_OF_IFACE, iface_estimate_perf),
    UCT_ZE_ABI_PRIVATE(uct_ep_query, UCT_ZE_ABI_OF_EP, ep_query),
    UCT_ZE_ABI_PRIVATE(uct_ep_is_connected, UCT_ZE_ABI_OF_EP, ep_is_connected),
    UCT_ZE_ABI_PRIVATE(uct_ep_put_sgl_zcopy, UCT_ZE_ABI_OF_EP, ep_put_sgl_zcopy),
    UCT_ZE_ABI_PRIVATE(uct_ep_get_sgl_zcopy, UCT_ZE_ABI_OF_EP, v23_ep_get_sgl_zcopy),
    UCT_ZE_ABI_MD(uct_md_mem_free, mem_free),
    UCT_ZE_ABI_MD(uct_md_mem_dereg_v2, mem_dereg),
    UCT_ZE_ABI_MD(uct_md_mem_attach, mem_attach),
    UCT_ZE_ABI_MD(uct_md_detect_memory_type, detect_memory_type)};
/* clang-format on */

static ucs_status_t uct_ze_abi_yes(void)
{
    return UCS_OK;
}

static ucs_status_t uct_ze_abi_no(void)
{
    return UCS_ERR_UNSUPPORTED;
}

/* UCX's public table must have our size, or it would call what is no slot. */
static int uct_ze_abi_calls_its_slot(const uct_ze_abi_probe_t *probe,
                                     uct_ze_abi_dispatch_t dispatch)
{
    const size_t num_public = sizeof(uct_iface_t) / sizeof(void *);
    void *table[UCT_ZE_ABI_WORDS], *iface[UCT_ZE_ABI_WORDS];
    void *ep[] = {(void *)iface}, *md[] = {(void *)table};
    void *objects[] = {(void *)iface, (void *)ep, (void *)md};

    for (size_t i = 0; i < UCT_ZE_ABI_WORDS; ++i) {
        table[i] = uct_ze_abi_no;
        iface[i] = (i < num_public) ? (void *)uct_ze_abi_no : (void *)table;
    }
    if (probe->is_public) {
        iface[probe->slot] = uct_ze_abi_yes;
    } else {
        table[probe->slot] = uct_ze_abi_yes;
    }
    return dispatch(objects[probe->object], 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L,
                    0L) == UCS_OK;
}

const char *uct_ze_abi_check_order(void *uct)
{
    const ucs_class_t *base = dlsym(uct, "uct_iface_t_class");

    if ((base == NULL) || (base->size != sizeof(uct_iface_t))) {
        return "uct_iface_ops_t";
    }

    for (size_t i = 0; i < ucs_static_array_size(uct_ze_abi_probes); ++i) {
        const uct_ze_abi_probe_t *probe = &uct_ze_abi_probes[i];
        uct_ze_abi_dispatch_t dispatch  = dlsym(uct, probe->name);

        /* What a release lacks, it does not call. */
        if ((dispatch != NULL) && !uct_ze_abi_calls_its_slot(probe, dispatch)) {
            return probe->name;
        }
    }
    return NULL;
}
