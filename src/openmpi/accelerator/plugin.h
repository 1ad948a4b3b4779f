/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The plugin that UCX has loaded, whose view of the GPUs we share. */

#ifndef MCA_ZE_PLUGIN_H
#define MCA_ZE_PLUGIN_H

#include <uct/ze/mpi/ze_mpi.h>

#define MCA_ZE_DOMAIN "ze_cpy"

/* Both are set between the open and the close, and NULL otherwise. */
extern const uct_ze_mpi_t *mca_ze_plugin;
extern uct_md_h mca_ze_md;

/* Fails silently if there is no plugin, or it can have no GPU. */
ucs_status_t mca_ze_plugin_open(void);
void mca_ze_plugin_close(void);

#endif
