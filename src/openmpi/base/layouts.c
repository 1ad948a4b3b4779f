/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "layouts.h"
#include "bind.h"

#define MCA_ZE_CHECK(_condition, _type) \
    mca_ze_layouts_require(_condition, #_type)

/* A debug build has longer objects, and configure can lengthen names. */
#define MCA_ZE_CHECK_CLASS(_type) \
    MCA_ZE_CHECK(mca_ze_ompi._type##_class->cls_sizeof == sizeof(_type), _type)

static void mca_ze_layouts_require(int condition, const char *type)
{
    if (!condition) {
        mca_ze_objection_note("has another layout of", type);
    }
}

/* The first and the last slot that we replace pin those between. */
static void mca_ze_layouts_check_tables(void)
{
    const ompi_osc_base_module_t *osc =
            mca_ze_ompi.ompi_osc_ucx_module_template;
    const mca_io_base_module_2_0_0_t *io = mca_ze_lookup("mca_io_ompio_module");

    MCA_ZE_CHECK(
            (osc->osc_win_attach == mca_ze_lookup("ompi_osc_ucx_win_attach")) &&
                    (osc->osc_sync == mca_ze_lookup("ompi_osc_ucx_sync")),
            ompi_osc_base_module_t);
    if (io == NULL) {
        return;
    }

    MCA_ZE_CHECK((io->io_module_file_read_at ==
                  mca_ze_lookup("mca_io_ompio_file_read_at")) &&
                         (io->io_module_file_write_ordered_end ==
                          mca_ze_lookup("mca_io_ompio_file_write_ordered_end")),
                 mca_io_base_module_2_0_0_t);
}

static void mca_ze_layouts_check_datatype(void)
{
    const opal_datatype_t *type = mca_ze_ompi.ompi_mpi_double;
    unsigned flags =
            OPAL_DATATYPE_FLAG_CONTIGUOUS | OPAL_DATATYPE_FLAG_NO_GAPS |
            OMPI_DATATYPE_FLAG_PREDEFINED | OMPI_DATATYPE_FLAG_DATA_FLOAT;

    MCA_ZE_CHECK_CLASS(opal_datatype_t);
    MCA_ZE_CHECK(((type->flags & flags) == flags) &&
                         (type->size == sizeof(double)) &&
                         (type->true_lb == 0) &&
                         (type->true_ub == sizeof(double)) && (type->lb == 0) &&
                         (type->ub == sizeof(double)),
                 opal_datatype_t);
}

void mca_ze_layouts_check(void)
{
    MCA_ZE_CHECK_CLASS(opal_object_t);
    MCA_ZE_CHECK_CLASS(opal_mutex_t);
    MCA_ZE_CHECK_CLASS(opal_convertor_t);
    MCA_ZE_CHECK_CLASS(opal_tsd_tracked_key_t);
    MCA_ZE_CHECK_CLASS(ompi_op_t);
    MCA_ZE_CHECK_CLASS(ompi_op_base_module_t);
    MCA_ZE_CHECK_CLASS(ompi_request_t);
    MCA_ZE_CHECK_CLASS(ompi_win_t);
    MCA_ZE_CHECK_CLASS(ompi_file_t);
    mca_ze_layouts_check_datatype();
    mca_ze_layouts_check_tables();
}
