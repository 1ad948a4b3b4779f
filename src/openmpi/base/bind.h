/*
 * Binds a component to the Open MPI that loaded it. The components name no
 * library of Open MPI as a dependency, so they build without one, and load
 * where Python has opened libmpi with RTLD_LOCAL.
 *
 * Binding and redirecting happen as Open MPI starts, on one thread. Afterwards
 * any thread may use the rest.
 */

#ifndef MCA_ZE_BIND_H
#define MCA_ZE_BIND_H

#include "abi.h"

#include <abi/ucm.h>

/* Open MPI 6.0 has components of its own that are named "ze". */
#define MCA_ZE_NAME "ucx_ze"

#define MCA_ZE_EXPORT __attribute__((visibility("default")))

/* NOLINTBEGIN(bugprone-macro-parentheses): strings, names and types */
#define MCA_ZE_COMPONENT(_project, _framework) \
    {.mca_major_version           = 2, \
     .mca_minor_version           = 1, \
     .mca_project_name            = _project, \
     .mca_project_major_version   = 5, \
     .mca_type_name               = _framework, \
     .mca_type_major_version      = 1, \
     .mca_component_name          = MCA_ZE_NAME, \
     .mca_component_major_version = 1, \
     .mca_open_component          = mca_ze_bind}

/* clang-format off */
#define MCA_ZE_FUNCTIONS(_) \
    _(PMPI_Type_f2c) \
    _(mca_base_var_find_by_name) \
    _(mca_base_var_get_value) \
    _(mca_base_var_register_synonym) \
    _(mca_base_var_set_value) \
    _(ompi_datatype_get_single_predefined_type_from_args) \
    _(ompi_op_create_user) \
    _(opal_class_initialize) \
    _(opal_convertor_pack) \
    _(opal_convertor_prepare_for_recv) \
    _(opal_convertor_prepare_for_send) \
    _(opal_convertor_unpack) \
    _(opal_datatype_copy_content_same_ddt)

#define MCA_ZE_VARIABLES(_) \
    _(ompi_op_t, ompi_mpi_op_no_op) \
    _(int32_t, ompi_mpi_state) \
    _(opal_class_t, ompi_op_base_module_t_class) \
    _(opal_class_t, ompi_op_t_class) \
    _(opal_accelerator_base_module_t, opal_accelerator) \
    _(opal_accelerator_base_component_t, opal_accelerator_base_selected_component) \
    _(opal_class_t, opal_object_t_class)
/* clang-format on */

#define MCA_ZE_DECLARE_FUNCTION(_name)        __typeof__(_name) *_name;
#define MCA_ZE_DECLARE_VARIABLE(_type, _name) _type *_name;
/* NOLINTEND(bugprone-macro-parentheses) */

/* The addresses of Open MPI's own symbols, whatever has been redirected */
typedef struct {
    MCA_ZE_FUNCTIONS(MCA_ZE_DECLARE_FUNCTION)
    MCA_ZE_VARIABLES(MCA_ZE_DECLARE_VARIABLE)
} mca_ze_ompi_t;

extern mca_ze_ompi_t mca_ze_ompi;

/*
 * Fills mca_ze_ompi. For any Open MPI but a release build of 5.0 it returns
 * OPAL_ERR_NOT_AVAILABLE, on which Open MPI drops a component silently.
 */
int mca_ze_bind(void);

/* Returns NULL if this Open MPI has no such symbol. */
void *mca_ze_lookup(const char *name);

/*
 * Sends Open MPI's calls of one of its own functions to ours, for the life of
 * the process. That is for what no framework offers; docs/dev/openmpi.md lists
 * each case. It does nothing the second time, as MPI sessions start Open MPI
 * anew.
 */
#define MCA_ZE_REDIRECT(_name, _function) \
    do { \
        static ucm_reloc_patch_t _patch = {.symbol = #_name}; \
        mca_ze_redirect(&_patch, _function); \
    } while (0)

void mca_ze_redirect(ucm_reloc_patch_t *patch, void *function);

/* Open MPI's objects. A new one is zeroed, and NULL for lack of memory. */
void *mca_ze_object_new(opal_class_t *cls, opal_class_t *parent);
void mca_ze_object_release(opal_object_t *object);

static inline void mca_ze_object_retain(opal_object_t *object)
{
    ++object->obj_reference_count;
}

#endif
