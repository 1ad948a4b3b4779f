/* What the memory domains of both transports share. Any thread may call it. */

#ifndef UCT_ZE_MD_H
#define UCT_ZE_MD_H

#include "ze_memory.h"

/* One memory domain if there is a GPU, else none */
ucs_status_t uct_ze_query_md_resources(uct_component_h component,
                                       uct_md_resource_desc_t **list_p,
                                       unsigned *count_p);

typedef struct {
    uct_md_t super;
    const uct_ze_device_t *device; /* from DEVICE_ORDINAL; NULL for "auto" */
} uct_ze_md_t;

/* Keeps the base open until the memory domain is closed. */
ucs_status_t uct_ze_md_open(uct_component_h component, const uct_md_ops_t *ops,
                            unsigned long device_ordinal, uct_md_h *md_p);
void uct_ze_md_close(uct_md_h md);

#endif
