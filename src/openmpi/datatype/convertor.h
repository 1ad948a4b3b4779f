/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Tells Open MPI's datatype engine where a datatype's bytes really lie, and
 * hands each pack and unpack to pack.h or to blocks.h. The redirected calls may
 * come from any thread, and change nothing while the plugin is not open.
 */

#ifndef MCA_ZE_CONVERTOR_H
#define MCA_ZE_CONVERTOR_H

void mca_ze_convertor_redirect(void);

#endif
