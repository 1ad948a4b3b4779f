/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "library.h"

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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

static uintptr_t uct_ze_abi_dynamic(const struct link_map *library, long tag)
{
    const Elf64_Dyn *entry = library->l_ld;

    while ((entry->d_tag != DT_NULL) && (entry->d_tag != tag)) {
        ++entry;
    }
    return entry->d_un.d_ptr;
}

/* The word through which one table of relocations has the function called */
static void **uct_ze_abi_find_slot(const struct link_map *library, long table,
                                   long table_size, const char *name)
{
    const Elf64_Rela *rows   = (void *)uct_ze_abi_dynamic(library, table);
    const Elf64_Sym *symbols = (void *)uct_ze_abi_dynamic(library, DT_SYMTAB);
    const char *names        = (void *)uct_ze_abi_dynamic(library, DT_STRTAB);
    size_t count = uct_ze_abi_dynamic(library, table_size) / sizeof(*rows);

    for (size_t i = 0; i < count; ++i) {
        unsigned type = ELF64_R_TYPE(rows[i].r_info);

        if (((type == R_X86_64_JUMP_SLOT) || (type == R_X86_64_GLOB_DAT)) &&
            (strcmp(names + symbols[ELF64_R_SYM(rows[i].r_info)].st_name,
                    name) == 0)) {
            return (void **)(library->l_addr + rows[i].r_offset);
        }
    }
    return NULL;
}

int uct_ze_abi_redirect(const char *name, void *hook, void **original_p)
{
    void *ucp = uct_ze_abi_open("libucp");
    struct link_map *library;
    void **slot;

    if ((ucp == NULL) ||
        (dlinfo(ucp, RTLD_DI_LINKMAP, (void *)&library) != 0)) {
        return 0;
    }

    slot = uct_ze_abi_find_slot(library, DT_JMPREL, DT_PLTRELSZ, name);
    if (slot == NULL) {
        slot = uct_ze_abi_find_slot(library, DT_RELA, DT_RELASZ, name);
    }
    *original_p = dlsym(ucp, name);
    if ((slot == NULL) || (*original_p == NULL) ||
        (mprotect((char *)slot - ((uintptr_t)slot % getpagesize()),
                  getpagesize(), PROT_READ | PROT_WRITE) != 0)) {
        return 0;
    }

    __atomic_store_n(slot, hook, __ATOMIC_RELEASE);
    return 1;
}
