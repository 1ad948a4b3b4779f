/*
 * pml/ucx sends a datatype without gaps as plain bytes from the buffer's start,
 * even if its bytes start elsewhere. It decides that once for each datatype, on
 * the thread that first uses it.
 */

#include "parts.h"

/* Whoever else sees the flag missing only takes a slower path. */
static uint64_t mca_ze_send_describe(opal_datatype_t *type)
{
    uint64_t description;

    if ((type->true_lb == 0) || !(type->flags & OPAL_DATATYPE_FLAG_NO_GAPS)) {
        return mca_ze_ompi.mca_pml_ucx_init_datatype(type);
    }

    type->flags &= ~OPAL_DATATYPE_FLAG_NO_GAPS;
    description = mca_ze_ompi.mca_pml_ucx_init_datatype(type);
    type->flags |= OPAL_DATATYPE_FLAG_NO_GAPS;
    return description;
}

void mca_ze_send_redirect(void)
{
    MCA_ZE_REDIRECT(mca_pml_ucx_init_datatype, mca_ze_send_describe);
}
