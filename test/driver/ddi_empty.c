/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Loaders before 1.33 refuse a driver that lacks any table they know. The list
 * comes from the Level Zero headers, and ddi.c overrides the tables it fills.
 */

#define SIM_EMPTY_TABLE(_getter) \
    __attribute__((weak, visibility("default"))) int _getter(int version, \
                                                             void *table) \
    { \
        return 0; \
    }

#include "ddi_tables.inc"
