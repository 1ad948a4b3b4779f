/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "predefined.h"

#include <openmpi/base/repeat.h>
#include <openmpi/base/stage.h>

/* The highest that Open MPI allows, so that all other modules come first */
#define MCA_ZE_PRIORITY 100

/*
 * For each three-operand function, Open MPI up to 5.0.10 drops a reference to
 * the wrong module. So this one holds spare references to itself, as well as
 * references to the modules in its tables, and is never freed.
 */
typedef struct {
    ompi_op_base_module_t super;
    ompi_op_base_op_fns_t two;
    ompi_op_base_op_3buff_fns_t three;
} mca_ze_op_module_t;

/* One entry of a module's tables */
typedef struct {
    const mca_ze_op_module_t *module;
    unsigned index;
} mca_ze_entry_t;

static void mca_ze_predefined_apply(mca_ze_reduction_t *part)
{
    const mca_ze_entry_t *entry      = part->arg;
    const mca_ze_op_module_t *module = entry->module;
    void **operands                  = part->operands;
    unsigned i                       = entry->index;

    if (part->num_operands == 2) {
        module->two.fns[i](operands[0], operands[1], &part->count, &part->type,
                           module->two.modules[i]);
    } else {
        module->three.fns[i](operands[0], operands[1], operands[2],
                             &part->count, &part->type,
                             module->three.modules[i]);
    }
}

/* With a derived type, Open MPI's functions count its basic elements. */
static void mca_ze_predefined_stage(mca_ze_reduction_t reduction,
                                    mca_ze_entry_t entry)
{
    reduction.type =
            mca_ze_ompi.ompi_datatype_get_single_predefined_type_from_args(
                    reduction.type);
    reduction.apply = mca_ze_predefined_apply;
    reduction.arg   = &entry;
    mca_ze_stage(&reduction);
}

static __attribute__((noinline)) void
mca_ze_reduce_two(const void *in, void *inout, int *count_p,
                  opal_datatype_t **type_p, const mca_ze_op_module_t *module,
                  unsigned index)
{
    if (!mca_ze_needs_staging(in) && !mca_ze_needs_staging(inout)) {
        module->two.fns[index](in, inout, count_p, type_p,
                               module->two.modules[index]);
        return;
    }

    mca_ze_predefined_stage(
            (mca_ze_reduction_t){.operands     = {(void *)in, inout},
                                 .num_operands = 2,
                                 .count        = *count_p,
                                 .type         = *type_p},
            (mca_ze_entry_t){module, index});
}

static __attribute__((noinline)) void
mca_ze_reduce_three(const void *left, const void *right, void *out,
                    int *count_p, opal_datatype_t **type_p,
                    const mca_ze_op_module_t *module, unsigned index)
{
    if (!mca_ze_needs_staging(left) && !mca_ze_needs_staging(right) &&
        !mca_ze_needs_staging(out)) {
        module->three.fns[index](left, right, out, count_p, type_p,
                                 module->three.modules[index]);
        return;
    }

    mca_ze_predefined_stage(
            (mca_ze_reduction_t){.operands = {(void *)left, (void *)right, out},
                                 .num_operands = 3,
                                 .count        = *count_p,
                                 .type         = *type_p},
            (mca_ze_entry_t){module, index});
}

#define MCA_ZE_DEFINE_ENTRY(_index) \
    static void mca_ze_two_##_index(const void *in, void *inout, int *count_p, \
                                    opal_datatype_t **type_p, \
                                    ompi_op_base_module_t *module) \
    { \
        mca_ze_reduce_two(in, inout, count_p, type_p, (void *)module, _index); \
    } \
    static void mca_ze_three_##_index( \
            const void *left, const void *right, void *out, int *count_p, \
            opal_datatype_t **type_p, ompi_op_base_module_t *module) \
    { \
        mca_ze_reduce_three(left, right, out, count_p, type_p, (void *)module, \
                            _index); \
    }

#define MCA_ZE_ENTRY_ROW(_index) {mca_ze_two_##_index, mca_ze_three_##_index},

MCA_ZE_REPEAT_43(MCA_ZE_DEFINE_ENTRY)

static const struct {
    ompi_op_base_handler_fn_t two;
    ompi_op_base_3buff_handler_fn_t three;
} mca_ze_entries[] = {MCA_ZE_REPEAT_43(MCA_ZE_ENTRY_ROW)};

_Static_assert(sizeof(mca_ze_entries) / sizeof(mca_ze_entries[0]) ==
                       OMPI_OP_BASE_TYPE_MAX,
               "each type has an entry");

/* Open MPI wants a function exactly where it has one itself. */
static int mca_ze_predefined_enable(ompi_op_base_module_t *super, ompi_op_t *op)
{
    mca_ze_op_module_t *module = (mca_ze_op_module_t *)super;

    module->two   = op->o_func.intrinsic;
    module->three = op->o_3buff_intrinsic;
    for (unsigned i = 0; i < OMPI_OP_BASE_TYPE_MAX; ++i) {
        mca_ze_object_retain(&super->super);
        mca_ze_object_retain(&module->two.modules[i]->super);
        mca_ze_object_retain(&module->three.modules[i]->super);
        super->opm_fns[i] = module->two.fns[i] ? mca_ze_entries[i].two : NULL;
        super->opm_3buff_fns[i] =
                module->three.fns[i] ? mca_ze_entries[i].three : NULL;
    }
    return OPAL_SUCCESS;
}

ompi_op_base_module_t *mca_ze_predefined_query(ompi_op_t *op, int *priority_p)
{
    static opal_class_t cls = {.cls_name   = "mca_ze_op_module_t",
                               .cls_sizeof = sizeof(mca_ze_op_module_t)};
    ompi_op_base_module_t *module =
            mca_ze_object_new(&cls, mca_ze_ompi.ompi_op_base_module_t_class);

    if (module != NULL) {
        module->opm_enable = mca_ze_predefined_enable;
        *priority_p        = MCA_ZE_PRIORITY;
    }
    return module;
}
