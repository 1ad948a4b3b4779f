/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Lets a dynamic window of osc/ucx take more than 48 attachments. We keep them
 * ourselves, and write the table that peers fetch. While they fit, it has
 * osc/ucx's own form, which ranks without the components can read. Beyond that
 * we leave out the unused room after each key. Any thread may attach.
 */

#ifndef MCA_ZE_ATTACH_H
#define MCA_ZE_ATTACH_H

#include <openmpi/base/abi.h>

void mca_ze_attach_redirect(void);

/* Takes the table of the dynamic window that this thread has just created. */
void mca_ze_attach_mend(ompi_osc_base_module_t *module);

#endif
