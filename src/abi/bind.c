#include "abi.h"
#include "symbols.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

/* A process holds few UCX libraries; this bounds the search for them. */
#define UCT_ZE_ABI_MAX_LIBRARIES 16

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

typedef struct {
    const char *stem;
    const char *paths[UCT_ZE_ABI_MAX_LIBRARIES];
    unsigned count;
} uct_ze_abi_search_t;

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

static char uct_ze_abi_reason[128];

/* Both stay open for good, as the jumps lead into them. */
static void *uct_ze_abi_ucs, *uct_ze_abi_uct;

/* Tells UCX installations apart: each libucs has its own. */
static void *uct_ze_abi_identity(void *library)
{
    return dlsym(library, "ucs_load_modules");
}

static int uct_ze_abi_collect(struct dl_phdr_info *info, size_t size, void *arg)
{
    uct_ze_abi_search_t *search = arg;
    const char *name            = basename(info->dlpi_name);
    size_t length               = strlen(search->stem);

    /* A wheel's is libuct-HASH.so.0.0.0, while libuct_NAME is a module. */
    if ((strncmp(name, search->stem, length) == 0) && (name[length] != '_')) {
        search->paths[search->count++] = info->dlpi_name;
    }
    return search->count == UCT_ZE_ABI_MAX_LIBRARIES;
}

/* Opens the loaded library of that stem which is built on the given libucs. */
static void *uct_ze_abi_open(const char *stem, void *ucs)
{
    uct_ze_abi_search_t search = {.stem = stem};

    dl_iterate_phdr(uct_ze_abi_collect, &search);
    for (unsigned i = 0; i < search.count; ++i) {
        void *library = dlopen(search.paths[i], RTLD_LAZY | RTLD_NOLOAD);

        if (library == NULL) {
            continue;
        }
        if (uct_ze_abi_identity(library) == uct_ze_abi_identity(ucs)) {
            return library;
        }
        dlclose(library);
    }
    return NULL;
}

/* Only libucp states a version. Leaves *minor_p alone if it is not loaded. */
static const char *uct_ze_abi_check_version(void *ucs, unsigned *minor_p)
{
    void (*get_version)(unsigned *, unsigned *, unsigned *);
    void *ucp      = uct_ze_abi_open("libucp", ucs);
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
    if ((reason == NULL) &&
        ((uct_ze_abi.iface_class->size > sizeof(uct_base_iface_t)) ||
         (uct_ze_abi.ep_class->size > sizeof(uct_base_ep_t)))) {
        reason = "this UCX lays out its interfaces differently";
    }
    return reason;
}

const char *uct_ze_abi_bind(const void *caller, int need_uct)
{
    const char *reason;
    Dl_info info;

    if (uct_ze_abi_ucs != NULL) {
        return "another UCX in this process loaded the plugin first";
    }

    if (dladdr(caller, &info) != 0) {
        uct_ze_abi_ucs = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    }
    if (uct_ze_abi_ucs == NULL) {
        return "this UCX is not a shared library";
    }

    reason = uct_ze_abi_check_version(uct_ze_abi_ucs, &uct_ze_abi.minor);
    if (reason != NULL) {
        return reason;
    }

    uct_ze_abi_uct = uct_ze_abi_open("libuct", uct_ze_abi_ucs);
    if (uct_ze_abi_uct != NULL) {
        reason = uct_ze_abi_bind_uct(uct_ze_abi_uct);
    } else if (need_uct) {
        reason = "this UCX has no shared libuct";
    }
    if (reason == NULL) {
        reason = uct_ze_abi_resolve(uct_ze_abi_ucs, uct_ze_abi_ucs_symbols);
    }
    return reason;
}

void *uct_ze_abi_ucp_symbol(const char *name)
{
    void *ucp = uct_ze_abi_open("libucp", uct_ze_abi_ucs);

    return (ucp != NULL) ? dlsym(ucp, name) : NULL;
}
