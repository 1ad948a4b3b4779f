/*
 * Tells Open MPI's datatype engine where a datatype's bytes really lie, and
 * tells blocks.h where each pack and unpack begins and ends. The accelerator
 * framework does neither. The redirected calls may come from any thread.
 */

#ifndef MCA_ZE_CONVERTOR_H
#define MCA_ZE_CONVERTOR_H

void mca_ze_convertor_redirect(void);

/* While it is disabled, the redirected calls change nothing. */
void mca_ze_convertor_enable(int is_enabled);

#endif
