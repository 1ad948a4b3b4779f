/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The mends that nothing but mend.c calls. Each file says what it mends. */

#ifndef MCA_ZE_PARTS_H
#define MCA_ZE_PARTS_H

#include <openmpi/base/redirect.h>

void mca_ze_bsend_redirect(void);
void mca_ze_cuda_redirect(void);
void mca_ze_external_redirect(void);
void mca_ze_fence_redirect(void);
void mca_ze_file_redirect(void);
void mca_ze_file_end_redirect(void);
void mca_ze_group_redirect(void);
void mca_ze_threads_redirect(void);
void mca_ze_ucc_redirect(void);
void mca_ze_user_redirect(void);
void mca_ze_window_redirect(void);

#endif
