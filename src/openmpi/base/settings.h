/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Reads Open MPI's settings, as it starts. */

#ifndef MCA_ZE_SETTINGS_H
#define MCA_ZE_SETTINGS_H

#include "bind.h"

/* Returns -1 if there is no such setting. */
static inline int mca_ze_setting_find(const char *name)
{
    int index;

    if (mca_ze_ompi.mca_base_var_find_by_name(name, &index) != OPAL_SUCCESS) {
        return -1;
    }
    return index;
}

static inline int mca_ze_setting_is_default(int index)
{
    int source;

    return (mca_ze_ompi.mca_base_var_get_value(index, NULL, &source, NULL) ==
            OPAL_SUCCESS) &&
           (source == MCA_BASE_VAR_SOURCE_DEFAULT);
}

#endif
