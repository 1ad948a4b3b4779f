/*
 * What Open MPI's datatype engine needs beyond the accelerator framework: to
 * know where a datatype's bytes really lie, and to read many small blocks in
 * one copy. Any thread may copy a block.
 */

#ifndef MCA_ZE_CONVERTOR_H
#define MCA_ZE_CONVERTOR_H

#include <ucs/type/status.h>

#include <stddef.h>

/* Redirects the engine's entry points, or has them pass all calls on. */
void mca_ze_convertor_enable(int is_enabled);

/* As mca_ze_copy(). Within a pack it may read ahead, for the next blocks. */
ucs_status_t mca_ze_convertor_copy(void *dst, const void *src, size_t length);

#endif
