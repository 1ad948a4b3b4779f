/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * For LD_AUDIT: gives the plugin a UCX whose structures are longer. A preload
 * would not do, as the plugin looks its functions up in libucs itself.
 */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <abi/abi.h>

#include <ucs/datastruct/mpool.h>
#include <ucs/datastruct/pgtable.h>
#include <ucs/memory/rcache.h>

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GROWTH 256

#define FILL(_type, _pointer) fill(#_type, (_type *)(_pointer) + 1)

#define WRAP(_function, _wrapper) \
    if (strcmp(name, #_function) == 0) { \
        real_##_wrapper = (void *)symbol->st_value; \
        return (uintptr_t)(_wrapper); \
    }

static __typeof__(ucs_mpool_params_reset) *real_reset_params;
static __typeof__(ucs_mpool_init) *real_init_pool;
static __typeof__(ucs_pgtable_init) *real_init_table;
static __typeof__(ucs_rcache_set_default_params) *real_set_defaults;
static __typeof__(ucs_rcache_create) *real_create_cache;

static void fill(const char *type, void *end)
{
    memset(end, 0xa5, GROWTH);
    fprintf(stderr, "filled a longer %s\n", type);
}

static void reset_params(ucs_mpool_params_t *params)
{
    real_reset_params(params);
    FILL(ucs_mpool_params_t, params);
}

static ucs_status_t init_pool(const ucs_mpool_params_t *params,
                              ucs_mpool_t *pool)
{
    FILL(ucs_mpool_t, pool);
    return real_init_pool(params, pool);
}

static ucs_status_t init_table(ucs_pgtable_t *table,
                               ucs_pgt_dir_alloc_callback_t alloc,
                               ucs_pgt_dir_release_callback_t release)
{
    FILL(ucs_pgtable_t, table);
    return real_init_table(table, alloc, release);
}

static void set_defaults(ucs_rcache_params_t *params)
{
    real_set_defaults(params);
    FILL(ucs_rcache_params_t, params);
}

/* In its own caches, the plugin must turn off what new parameters ask for. */
static ucs_status_t create_cache(const ucs_rcache_params_t *params,
                                 const char *name, ucs_stats_node_t *parent,
                                 ucs_rcache_t **cache_p)
{
    static const char zeros[GROWTH];

    if ((strncmp(name, "ze_", 3) == 0) &&
        (memcmp((const char *)(params + 1), zeros, sizeof(zeros)) != 0)) {
        abort();
    }
    return real_create_cache(params, name, parent, cache_p);
}

unsigned la_version(unsigned version)
{
    return version;
}

/* For dlsym(), the caller's flag is enough. */
unsigned la_objopen(struct link_map *map, Lmid_t lmid, uintptr_t *cookie)
{
    return (strstr(map->l_name, "libuct_ze") != NULL) ? LA_FLG_BINDFROM : 0;
}

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from,
                       uintptr_t *to, unsigned *flags, const char *name)
{
    WRAP(ucs_mpool_params_reset, reset_params)
    WRAP(ucs_mpool_init, init_pool)
    WRAP(ucs_pgtable_init, init_table)
    WRAP(ucs_rcache_set_default_params, set_defaults)
    WRAP(ucs_rcache_create, create_cache)
    return symbol->st_value;
}
