/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * All that the modules use of UCX beyond its installed headers. Only this
 * folder knows UCX's version.
 *
 * It has two forms. As a plugin, it declares UCX's private interface itself. In
 * UCX's source tree, buildlib/export-to-ucx puts the files of tree/ in the
 * place of those with the same names.
 *
 * Nothing of UCX may be called before uct_ze_abi_bind() has succeeded;
 * afterwards any thread may.
 */

#ifndef UCT_ZE_ABI_H
#define UCT_ZE_ABI_H

#include "ucx.h"

#include <ucs/sys/stubs.h>

#define UCT_ZE_ABI_SUPPORTED "UCX 1.22 or 1.23"

/* A release build of UCX drops lines beyond the debug level, a module's too. */
#undef ucs_trace_data
#define ucs_trace_data(...) \
    do { \
        if (ucs_log_is_enabled(UCS_LOG_LEVEL_TRACE_DATA)) { \
            ucs_log(UCT_ZE_ABI_UCX_TRACES ? UCS_LOG_LEVEL_TRACE_DATA : \
                                            UCS_LOG_LEVEL_DEBUG, \
                    __VA_ARGS__); \
        } \
    } while (0)

/* For a structure that UCX fills, and that a later UCX may have made longer */
#define UCT_ZE_ABI_PADDED(_type) \
    struct { \
        _type known; \
        char room[256]; \
    }

/* UCX calls this in each module, once it is loaded. */
__attribute__((visibility("default"))) ucs_status_t
ucs_module_global_init(void);

/*
 * `caller` is the return address of ucs_module_global_init(). Returns NULL, or
 * why this UCX cannot be used.
 */
const char *uct_ze_abi_bind(const void *caller, int need_uct);

/*
 * One of these must come before UCX meets a GPU address; pgtable.c says why.
 * The first warns if it fails. The second is for libucm_ze, which may call
 * nothing of libucs.
 */
void uct_ze_abi_allow_top_addresses(void);
void uct_ze_abi_patch_search(void);

/* Whether this thread has ever run this module's search */
int uct_ze_abi_has_searched(void);

typedef struct {
    void *function; /* NULL unless the trap is set */
    char code[12];  /* as much as UCX's longest jump covers */
} uct_ze_abi_trap_t;

/*
 * Sends all callers of a function of the module's libraries to the hook, until
 * the trap is removed. Returns whether it could.
 */
int uct_ze_abi_trap_set(uct_ze_abi_trap_t *trap, const char *name, void *hook);
void uct_ze_abi_trap_remove(uct_ze_abi_trap_t *trap);

/* Has UCP ask us about each buffer, and not its memory type cache. */
void uct_ze_abi_bypass_memtype_cache(void);

/*
 * An atomic operation of a peer. An operand of 32 bits is extended with zeros.
 */
typedef struct {
    uint64_t address;
    size_t size;
    uct_atomic_op_t op;
    uint64_t operands[2]; /* the second is a compare-and-swap's new value */
} uct_ze_abi_atomic_t;

/* The plugin's part in the requests that UCP emulates by active messages */
typedef struct {
    /* Whether the range is Level Zero memory that UCP knows by this type */
    ucs_status_t (*check)(uint64_t address, size_t length,
                          ucs_memory_type_t type);

    /* Carries it out, or returns UCS_ERR_UNSUPPORTED to leave it to the CPU. */
    ucs_status_t (*apply)(const uct_ze_abi_atomic_t *atomic, uint64_t *old_p);
} uct_ze_abi_request_ops_t;

/* From then on, such a request that fails fails the peer's endpoint. */
void uct_ze_abi_intercept_requests(const uct_ze_abi_request_ops_t *ops);

/*
 * For a staging copy that failed, at which UCP would abort. Returns true if it
 * was for a peer's request, which fails in its place.
 */
int uct_ze_abi_blame_request(ucs_status_t status);

/* Whether UCP is staging through that address, which is then host memory */
int uct_ze_abi_is_bounce_buffer(uintptr_t address);

/*
 * The peer's put or get by rendezvous for which UCP stages a fragment with this
 * completion, or NULL. It lasts until the caller returns to UCP.
 */
struct uct_ze_abi_rendezvous *
uct_ze_abi_rendezvous_of_copy(const uct_completion_t *comp, uint64_t address,
                              int is_get);

/* Whether it may still reach that part of its memory */
ucs_status_t
uct_ze_abi_rendezvous_check(const struct uct_ze_abi_rendezvous *rendezvous,
                            uint64_t address, size_t length);

/* The peer gets an error, though UCP goes on as if all were well. */
void uct_ze_abi_rendezvous_fail(struct uct_ze_abi_rendezvous *rendezvous);

/*
 * If *shared_p is a registration of the caller's that UCP has cached, replaces
 * it with a new one for this range. Otherwise returns UCS_ERR_NO_ELEM.
 */
typedef ucs_status_t (*uct_ze_abi_unshare_func_t)(uct_mem_h *shared_p,
                                                  void *address, size_t length,
                                                  ucs_memory_type_t type);

/*
 * Gives each later ucp_mem_map() a registration of its own, which
 * ucp_mem_unmap() ends by the function `end`. That must be the memory domain's
 * mem_free too, and may get NULL for the domain.
 */
void uct_ze_abi_unshare_handles(uct_ze_abi_unshare_func_t unshare,
                                ucs_status_t (*end)(uct_md_h, uct_mem_h));

/*
 * Whether one handle of ucp_mem_map() covers this memory now. Where it cannot
 * tell, it says yes.
 */
int uct_ze_abi_is_mapped(uint64_t address, size_t length);

/* What the memory hooks see of Level Zero's memory. No length is 0. */
void uct_ze_abi_note_allocation(uint64_t start, uint64_t length);
void uct_ze_abi_note_free(uint64_t start, uint64_t length);

/*
 * Whether any of it was freed, and neither allocated nor mapped since, unless a
 * handle calls it ordinary memory. Where it cannot tell, it says no.
 */
int uct_ze_abi_was_freed(uint64_t address, size_t length);

/*
 * Whether the registration being made is for UCP's cache, which ends it when it
 * likes, and on UCX's asynchronous thread too.
 */
int uct_ze_abi_is_for_cache(void);

/* Which of its types the domain that UCP stages through may call cacheable */
uint64_t uct_ze_abi_cacheable_types(uint64_t types);

/*
 * Has UCP ask this component first what a pointer is. It believes the first
 * answer, and ROCm's domain calls all that it does not know host memory. No
 * other component may have been registered since this one.
 */
void uct_ze_abi_ask_first(uct_component_t *component);

/* Must come before UCP opens a NIC's memory domain. The rest follow it. */
void uct_ze_abi_watch_nics(int (*is_gpu_memory)(uintptr_t address));

/* Whether UCP has opened one that takes dma-bufs */
int uct_ze_abi_has_nic(void);

/*
 * No later lookup in UCP's caches finds what is registered for the range now.
 */
void uct_ze_abi_forget_registrations(uintptr_t address, size_t size);

/* Ends those of them that nobody holds. */
void uct_ze_abi_release_forgotten(void);

/* Whether UCX's topology can have a device at this address without hanging */
int uct_ze_abi_topology_takes(const ucs_sys_bus_id_t *bus_id);

/*
 * The type by which UCP may know memory of this type. With assertions, it
 * aborts as it sets up protocols for ze-host or ze-managed memory. Those then
 * pass for device memory, which has UCP leave all copying to ze_copy.
 */
static inline ucs_memory_type_t uct_ze_abi_safe_type(ucs_memory_type_t type)
{
    return (UCT_ZE_ABI_HAS_ASSERTIONS && (type != UCS_MEMORY_TYPE_HOST)) ?
                   UCS_MEMORY_TYPE_ZE_DEVICE :
                   type;
}

static inline int uct_ze_abi_is_ours(ucs_memory_type_t type)
{
    return (type == UCS_MEMORY_TYPE_ZE_DEVICE) ||
           (type == UCS_MEMORY_TYPE_ZE_HOST) ||
           (type == UCS_MEMORY_TYPE_ZE_MANAGED);
}

/* Those of the types that UCP may know by their own names */
static inline uint64_t uct_ze_abi_safe_types(uint64_t types)
{
    return UCT_ZE_ABI_HAS_ASSERTIONS ?
                   (types & UCS_BIT(UCS_MEMORY_TYPE_ZE_DEVICE)) :
                   types;
}

/* Fills a slot with one of UCX's stubs, none of which reads its arguments. */
#define UCT_ZE_ABI_STUB(_type, _slot, _stub) \
    ._slot = (ucs_field_type(_type, _slot))(void (*)(void))(_stub)

void uct_ze_abi_register(uct_component_t *component, uct_tl_t *tl);

/* Fills the slots for features that we lack. UCX keeps `internal_ops`. */
ucs_status_t
uct_ze_abi_iface_init(uct_base_iface_t *iface, const uct_iface_ops_t *ops,
                      uct_iface_internal_ops_t *internal_ops, uct_md_h md,
                      uct_worker_h worker, const uct_iface_params_t *params,
                      const uct_iface_config_t *config);
void uct_ze_abi_iface_cleanup(uct_base_iface_t *iface);

/* Gives an interface with scatter-list puts the get, which UCX 1.23 added. */
void uct_ze_abi_set_get_sgl(uct_iface_internal_ops_t *ops,
                            uct_ep_put_sgl_zcopy_func_t get);

/* Answers UCT's second query for such an interface. */
ucs_status_t uct_ze_abi_iface_query_v2(uct_iface_h iface,
                                       uct_iface_attr_v2_t *attr,
                                       size_t max_sgl_count);

ucs_status_t uct_ze_abi_ep_init(uct_base_ep_t *ep, uct_base_iface_t *iface);
void uct_ze_abi_ep_cleanup(uct_base_ep_t *ep);

#endif
