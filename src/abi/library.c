#include "library.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

/* A process holds few UCX libraries; this bounds the search for them. */
#define UCT_ZE_ABI_MAX_LIBRARIES 16

typedef struct {
    const char *stem;
    const char *paths[UCT_ZE_ABI_MAX_LIBRARIES];
    unsigned count;
} uct_ze_abi_search_t;

void *uct_ze_abi_ucs;

void uct_ze_abi_find_ucs(const void *address)
{
    Dl_info info;

    if (dladdr(address, &info) != 0) {
        uct_ze_abi_ucs = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    }
}

void *uct_ze_abi_identity(void *library)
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

void *uct_ze_abi_open(const char *stem)
{
    uct_ze_abi_search_t search = {.stem = stem};

    dl_iterate_phdr(uct_ze_abi_collect, &search);
    for (unsigned i = 0; i < search.count; ++i) {
        void *library = dlopen(search.paths[i], RTLD_LAZY | RTLD_NOLOAD);

        if (library == NULL) {
            continue;
        }
        if (uct_ze_abi_identity(library) ==
            uct_ze_abi_identity(uct_ze_abi_ucs)) {
            return library;
        }
        dlclose(library);
    }
    return NULL;
}

void *uct_ze_abi_symbol(const char *stem, const char *name)
{
    void *library = uct_ze_abi_open(stem);

    return (library != NULL) ? dlsym(library, name) : NULL;
}
