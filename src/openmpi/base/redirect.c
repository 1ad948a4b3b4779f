/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "redirect.h"

#include <dlfcn.h>
#include <link.h>

typedef struct {
    uintptr_t libraries[2]; /* where libmpi and libopen-pal are loaded */
    const void *function;
} mca_ze_search_t;

static uintptr_t mca_ze_library_of(const void *address)
{
    Dl_info info;

    return (dladdr(address, &info) != 0) ? (uintptr_t)info.dli_fbase : 0;
}

int mca_ze_is_in_libmpi(const void *address)
{
    return mca_ze_library_of(address) ==
           mca_ze_library_of(mca_ze_ompi.ompi_osc_base_select);
}

static int mca_ze_segment_has(uintptr_t base, const ElfW(Phdr) * segment,
                              const void *function)
{
    uintptr_t start = base + segment->p_vaddr;

    if ((segment->p_type != PT_LOAD) || !(segment->p_flags & PF_W)) {
        return 0;
    }

    for (void *const *slot = (void *const *)(start & -sizeof(void *));
         (uintptr_t)(slot + 1) <= start + segment->p_filesz; ++slot) {
        if (*slot == function) {
            return 1;
        }
    }
    return 0;
}

static int mca_ze_library_has(struct dl_phdr_info *info, size_t size, void *arg)
{
    const mca_ze_search_t *search = arg;

    if ((info->dlpi_addr != search->libraries[0]) &&
        (info->dlpi_addr != search->libraries[1])) {
        return 0;
    }

    for (unsigned i = 0; i < info->dlpi_phnum; ++i) {
        if (mca_ze_segment_has(info->dlpi_addr, &info->dlpi_phdr[i],
                               search->function)) {
            return 1;
        }
    }
    return 0;
}

/* UCX reports success even where no library calls the symbol by a table. */
void mca_ze_redirect(ucm_reloc_patch_t *patch, void *function)
{
    mca_ze_search_t search = {
            {mca_ze_library_of(mca_ze_ompi.ompi_osc_base_select),
             mca_ze_library_of(mca_ze_ompi.opal_convertor_raw)},
            function};

    if (patch->value != NULL) {
        return;
    }

    patch->value = function;
    if ((ucm_reloc_modify(patch) != UCS_OK) ||
        !dl_iterate_phdr(mca_ze_library_has, &search)) {
        mca_ze_objection_note("does not let us redirect", patch->symbol);
    }
}

void mca_ze_redirect_slot(void **table, size_t count, const char *name,
                          void *function)
{
    const void *original = mca_ze_lookup(name);

    for (size_t i = 0; i < count; ++i) {
        if ((table[i] == original) || (table[i] == function)) {
            table[i] = function;
            return;
        }
    }
    mca_ze_objection_note("has no slot for", name);
}
