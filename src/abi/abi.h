/*
 * Binds a module to the UCX that loaded it. Only this folder knows UCX's
 * version.
 *
 * The modules name no UCX library as a dependency, because that would load a
 * second UCX beside one that a Python wheel carries under other file names.
 * Each UCX function is instead a private jump through a table that
 * uct_ze_abi_bind() fills, so the rest of the code calls UCX by its own names.
 * Nothing of UCX may be called before that has succeeded; afterwards any thread
 * may.
 */

#ifndef UCT_ZE_ABI_H
#define UCT_ZE_ABI_H

#include "ucs.h"
#include "uct.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/stubs.h>

#define UCT_ZE_ABI_SUPPORTED "UCX 1.22 or 1.23"

/* The build, and UCX's variables, which cannot be reached by a jump */
typedef struct {
    unsigned minor;
    int has_assertions;
    ucs_global_opts_t *global_opts;
    struct ucs_memtype_cache **memtype_cache;
    ucs_list_link_t *event_installers;
    ucs_config_field_t *iface_config_table;
    ucs_class_t *iface_class;
    ucs_class_t *ep_class;
} uct_ze_abi_data_t;

extern uct_ze_abi_data_t uct_ze_abi;

/* For UCX's logging macros */
#define ucs_global_opts (*uct_ze_abi.global_opts)

/* Release builds of UCX drop all lines beyond the debug level, a module's too.
 */
#undef ucs_trace_data
#define ucs_trace_data(...) \
    do { \
        if (ucs_log_is_enabled(UCS_LOG_LEVEL_TRACE_DATA)) { \
            ucs_debug(__VA_ARGS__); \
        } \
    } while (0)

/* UCX calls this in each module, once it is loaded. */
__attribute__((visibility("default"))) ucs_status_t
ucs_module_global_init(void);

/*
 * `caller` is the return address of ucs_module_global_init(). Returns NULL, or
 * why this UCX cannot be used.
 */
const char *uct_ze_abi_bind(const void *caller, int need_uct);

/* Must come before UCX meets a GPU address; workarounds.c says why. */
void uct_ze_abi_allow_top_addresses(void);

/* Has UCP ask us about each buffer, and not its memory type cache. */
void uct_ze_abi_bypass_memtype_cache(void);

/* An atomic operation of a peer. An operand of 32 bits is extended with zeros.
 */
typedef struct {
    uint64_t address;
    size_t size;
    uct_atomic_op_t op;
    uint64_t operands[2]; /* the second is a compare-and-swap's new value */
} uct_ze_abi_atomic_t;

/* Carries it out, or returns 0 to leave it to the CPU. */
typedef int (*uct_ze_abi_atomic_func_t)(const uct_ze_abi_atomic_t *atomic,
                                        uint64_t *old_p);

/* Has UCP's later workers offer each atomic that they emulate to the function.
 */
void uct_ze_abi_intercept_atomics(uct_ze_abi_atomic_func_t apply);

/* Returns NULL if libucp is not loaded, and else keeps it loaded for good. */
void *uct_ze_abi_ucp_symbol(const char *name);

/* Sets has_assertions. */
void uct_ze_abi_probe_assertions(void);

/* Which of its types the domain that UCP stages through may call cacheable */
uint64_t uct_ze_abi_cacheable_types(uint64_t types);

/* Whether UCX's topology can have a device at this address without hanging */
int uct_ze_abi_topology_takes(const ucs_sys_bus_id_t *bus_id);

/*
 * The type by which UCP may know memory of this type. With assertions, it
 * aborts as it sets up protocols for ze-host or ze-managed memory. Those then
 * pass for device memory, which has UCP leave all copying to ze_copy.
 */
static inline ucs_memory_type_t uct_ze_abi_safe_type(ucs_memory_type_t type)
{
    return (uct_ze_abi.has_assertions && (type != UCS_MEMORY_TYPE_HOST)) ?
                   UCS_MEMORY_TYPE_ZE_DEVICE :
                   type;
}

/* The first row of an interface's settings: those that UCX gives to all */
#define UCT_ZE_ABI_IFACE_CONFIG_FIELD \
    {"", "", NULL, 0, UCS_CONFIG_TYPE_TABLE(NULL)}

/* Fills a slot with one of UCX's stubs, none of which reads its arguments. */
#define UCT_ZE_ABI_STUB(_type, _slot, _stub) \
    ._slot = (ucs_field_type(_type, _slot))(void (*)(void))(_stub)

/* The slots of a memory domain that serve features we lack */
#define UCT_ZE_ABI_MD_STUBS \
    .mem_advise           = ucs_empty_function_return_unsupported, \
    .mem_attach           = ucs_empty_function_return_unsupported, \
    .mem_elem_pack        = ucs_empty_function_return_unsupported, \
    .v23_mem_elem_release = ucs_empty_function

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
