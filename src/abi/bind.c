/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "abi.h"
#include "library.h"
#include "order.h"
#include "symbols.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Of ucs_async_context_t, without assertions */
#define UCT_ZE_ABI_ASYNC_SIZE 80

#define UCT_ZE_ABI_DEFINE_JUMP(_name) \
    __attribute__((used)) void *uct_ze_abi_##_name; \
    __asm__(".pushsection .text\n" \
            ".globl " #_name "\n" \
            ".hidden " #_name "\n" \
            ".type " #_name ", @function\n" #_name ":\n" \
            "endbr64\n" \
            "jmp *uct_ze_abi_" #_name "(%rip)\n" \
            ".popsection");

#define UCT_ZE_ABI_FUNCTION(_name)     {#_name, &uct_ze_abi_##_name, 0},
#define UCT_ZE_ABI_DATA(_name, _field) {#_name, (void **)&uct_ze_abi._field, 1},

UCT_ZE_ABI_UCS_FUNCTIONS(UCT_ZE_ABI_DEFINE_JUMP)
UCT_ZE_ABI_UCT_FUNCTIONS(UCT_ZE_ABI_DEFINE_JUMP)

typedef struct {
    const char *name;
    void **slot;
    int is_data;
} uct_ze_abi_symbol_t;

uct_ze_abi_data_t uct_ze_abi;

/* clang-format off */
static const uct_ze_abi_symbol_t uct_ze_abi_ucs_symbols[] = {
    UCT_ZE_ABI_UCS_FUNCTIONS(UCT_ZE_ABI_FUNCTION)
    UCT_ZE_ABI_DATA(ucs_global_opts, global_opts)
    UCT_ZE_ABI_DATA(ucs_memtype_cache_global_instance, memtype_cache)
    UCT_ZE_ABI_DATA(ucm_event_installer_list, event_installers)
    {.name = NULL}
};

static const uct_ze_abi_symbol_t uct_ze_abi_uct_symbols[] = {
    UCT_ZE_ABI_UCT_FUNCTIONS(UCT_ZE_ABI_FUNCTION)
    UCT_ZE_ABI_DATA(uct_iface_config_table, iface_config_table)
    UCT_ZE_ABI_DATA(uct_base_iface_t_class, iface_class)
    UCT_ZE_ABI_DATA(uct_base_ep_t_class, ep_class)
    {.name = NULL}
};
/* clang-format on */

static char uct_ze_abi_reason[256];

/* It names a release, so that it does not hold for the next one too. */
static const char *uct_ze_abi_check_trial(unsigned minor)
{
    const char *wanted = getenv("UCX_ZE_TRY_UCX");
    char release[16];
    int length = snprintf(release, sizeof(release), "1.%u", minor);

    if ((wanted != NULL) && (strncmp(wanted, release, length) == 0) &&
        ((wanted[length] == '\0') || (wanted[length] == '.'))) {
        return NULL;
    }
    snprintf(uct_ze_abi_reason, sizeof(uct_ze_abi_reason),
             "this is UCX %s, which only UCX_ZE_TRY_UCX=%s would try", release,
             release);
    return uct_ze_abi_reason;
}

/* Only libucp states a version. Leaves *minor_p alone if it is not loaded. */
static const char *uct_ze_abi_check_version(unsigned *minor_p)
{
    void (*get_version)(unsigned *, unsigned *, unsigned *);
    void *ucp      = uct_ze_abi_open("libucp");
    unsigned major = 0, release;

    if (ucp == NULL) {
        return NULL;
    }

    get_version = dlsym(ucp, "ucp_get_version");
    if (get_version != NULL) {
        get_version(&major, minor_p, &release);
    }
    dlclose(ucp);

    if ((major == 1) && ((*minor_p == 22) || (*minor_p == 23))) {
        return NULL;
    }
    if ((major == 1) && (*minor_p > 23)) {
        unsigned unknown = *minor_p;

        *minor_p            = 23;
        uct_ze_abi.is_trial = 1;
        return uct_ze_abi_check_trial(unknown);
    }
    snprintf(uct_ze_abi_reason, sizeof(uct_ze_abi_reason), "this is UCX %u.%u",
             major, *minor_p);
    return uct_ze_abi_reason;
}

/*
 * A release also shows in the functions that it introduced. A snapshot from
 * between two releases has the later one's number, but maybe not its layouts.
 */
static const char *uct_ze_abi_probe_version(void *uct)
{
    unsigned stated = uct_ze_abi.minor;
    int has_get     = dlsym(uct, "uct_ep_get_sgl_zcopy") != NULL;
    int has_release = dlsym(uct, "uct_md_mem_elem_release") != NULL;

    if (dlsym(uct, "uct_md_mem_query_v2") == NULL) {
        return "this UCX is 1.21 or earlier";
    }

    /* The 1.22 branch has mem_elem_release too, and our table has its slot. */
    uct_ze_abi.minor = has_get ? 23 : 22;
    if ((has_get && !has_release) ||
        ((stated != 0) && (stated != uct_ze_abi.minor))) {
        return "this UCX is a snapshot from between two releases";
    }
    return NULL;
}

static const char *uct_ze_abi_resolve(void *library,
                                      const uct_ze_abi_symbol_t *symbol)
{
    /* An executable that uses a library's variable holds the live copy. */
    int is_global =
            uct_ze_abi_identity(RTLD_DEFAULT) == uct_ze_abi_identity(library);

    for (; symbol->name != NULL; ++symbol) {
        void *address = NULL;

        if (symbol->is_data && is_global) {
            address = dlsym(RTLD_DEFAULT, symbol->name);
        }
        if (address == NULL) {
            address = dlsym(library, symbol->name);
        }
        if (address == NULL) {
            snprintf(uct_ze_abi_reason, sizeof(uct_ze_abi_reason),
                     "this UCX lacks %s", symbol->name);
            return uct_ze_abi_reason;
        }
        *symbol->slot = address;
    }
    return NULL;
}

static const char *uct_ze_abi_bind_uct(void *uct)
{
    const char *reason = uct_ze_abi_probe_version(uct);

    if (reason == NULL) {
        reason = uct_ze_abi_resolve(uct, uct_ze_abi_uct_symbols);
    }
    if (reason != NULL) {
        return reason;
    }
    if ((uct_ze_abi.iface_class->size > sizeof(uct_base_iface_t)) ||
        (uct_ze_abi.ep_class->size > sizeof(uct_base_ep_t))) {
        return "this UCX lays out its interfaces differently";
    }

    reason = uct_ze_abi_check_order(uct);
    if (reason == NULL) {
        return NULL;
    }
    snprintf(uct_ze_abi_reason, sizeof(uct_ze_abi_reason),
             "this UCX orders its operations differently, as %s shows", reason);
    return uct_ze_abi_reason;
}

/*
 * Assertions make the asynchronous context longer, and no symbol tells of them.
 * So have UCX fill one in, and see how far it writes.
 */
static void uct_ze_abi_probe_assertions(void)
{
    const size_t end = UCT_ZE_ABI_ASYNC_SIZE / sizeof(uint64_t);
    uint64_t probe[32], untouched[32];
    int reaches_end = 0, is_longer = 0;

    memset(untouched, 0xa5, sizeof(untouched));
    memcpy(probe, untouched, sizeof(probe));
    if (ucs_async_context_init((ucs_async_context_t *)probe,
                               UCS_ASYNC_MODE_POLL) == UCS_OK) {
        reaches_end = probe[end - 1] != untouched[end - 1];
        is_longer   = memcmp(&probe[end], &untouched[end],
                             sizeof(probe) - UCT_ZE_ABI_ASYNC_SIZE) != 0;
        ucs_async_context_cleanup((ucs_async_context_t *)probe);
    }

    uct_ze_abi.has_assertions = is_longer || !reaches_end;
    if (!is_longer && !reaches_end) {
        ucs_warn("ze: cannot tell whether this UCX has assertions, so ze-host "
                 "and ze-managed memory pass for ze-device");
    }
}

const char *uct_ze_abi_bind(const void *caller, int need_uct)
{
    const char *reason;
    void *uct;

    if (uct_ze_abi_ucs != NULL) {
        return "another UCX in this process loaded the plugin first";
    }

    uct_ze_abi_find_ucs(caller);
    if (uct_ze_abi_ucs == NULL) {
        return "this UCX is not a shared library";
    }

    reason = uct_ze_abi_check_version(&uct_ze_abi.minor);
    if (reason != NULL) {
        return reason;
    }

    /* It stays open for good, as the jumps lead into it. */
    uct = uct_ze_abi_open("libuct");
    if (uct != NULL) {
        reason = uct_ze_abi_bind_uct(uct);
    } else if (need_uct) {
        reason = "this UCX has no shared libuct";
    }
    if (reason == NULL) {
        reason = uct_ze_abi_resolve(uct_ze_abi_ucs, uct_ze_abi_ucs_symbols);
    }
    if ((reason == NULL) && need_uct) {
        uct_ze_abi_probe_assertions();
    }
    return reason;
}
