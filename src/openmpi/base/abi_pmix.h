/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What the components use of PMIx's standard interface, on the terms of abi.h.
 */

#ifndef MCA_ZE_ABI_PMIX_H
#define MCA_ZE_ABI_PMIX_H

#include "abi.h"

enum {
    PMIX_SUCCESS = 0,
    PMIX_BOOL    = 1,
    PMIX_UINT32  = 14,
    PMIX_LOCAL   = 1,
    PMIX_GLOBAL  = 3
};

typedef struct {
    char nspace[256];
    uint32_t rank;
} pmix_proc_t;

typedef struct {
    uint16_t type;
    union {
        bool flag;
        uint32_t uint32;
        uint64_t unused_others[3];
    } data;
} pmix_value_t;

typedef struct {
    char key[512];
    uint32_t flags;
    pmix_value_t value;
} pmix_info_t;

int PMIx_Put(uint8_t scope, const char *key, pmix_value_t *value);
int PMIx_Get(const pmix_proc_t *process, const char *key,
             const pmix_info_t *options, size_t num_options,
             pmix_value_t **value_p);
void PMIx_Value_destruct(pmix_value_t *value);

#endif
