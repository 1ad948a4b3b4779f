/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What the memory domains of both transports share. Any thread may call it. */

#ifndef UCT_ZE_MD_H
#define UCT_ZE_MD_H

#include <uct/ze/base/ze_memory.h>

/* One memory domain, even with no GPU: a peer may have one. */
ucs_status_t uct_ze_query_md_resources(uct_component_h component,
                                       uct_md_resource_desc_t **list_p,
                                       unsigned *count_p);

/* The start of both configurations */
typedef struct {
    struct {
        char *stage_pairs;
        char *try_ucx; /* so that UCX knows the name; src/abi reads it earlier
                        */
    } shared;
    unsigned long device_ordinal;
} uct_ze_md_config_t;

extern ucs_config_field_t uct_ze_md_shared_config_table[];

/* The first row of both tables: the settings that begin with UCX_ZE_ alone */
#define UCT_ZE_MD_CONFIG_FIELD \
    {"ZE_", "", NULL, offsetof(uct_ze_md_config_t, shared), \
     UCS_CONFIG_TYPE_TABLE(uct_ze_md_shared_config_table)}

typedef struct {
    uct_md_t super;
    const uct_ze_device_t *device; /* from DEVICE_ORDINAL; NULL for "auto" */
    int has_base;

    /*
     * A bad setting, or the lack of a context, stops interfaces from opening.
     * If it stopped the domain, UCP would go on without it, and take GPU memory
     * for host memory.
     */
    ucs_status_t config_status;
} uct_ze_md_t;

/* Keeps the base open until the memory domain is closed. */
ucs_status_t uct_ze_md_open(uct_component_h component, const uct_md_ops_t *ops,
                            const uct_ze_md_config_t *config, uct_md_h *md_p);
void uct_ze_md_close(uct_md_h md);

static inline unsigned
uct_ze_md_pack_flags(const uct_md_mkey_pack_params_t *params)
{
    if (params->field_mask & UCT_MD_MKEY_PACK_FIELD_FLAGS) {
        return params->flags;
    }
    return 0;
}

#endif
