/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Binds a component to the Open MPI that loaded it. The components name no
 * library of Open MPI as a dependency, so they build without one, and load
 * where Python has opened libmpi with RTLD_LOCAL.
 *
 * Binding happens as Open MPI starts, on one thread. Afterwards
 * any thread may use the rest.
 */

#ifndef MCA_ZE_BIND_H
#define MCA_ZE_BIND_H

#include "abi_pmix.h"
#include "abi_ucx.h"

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
    _(PMIx_Get) \
    _(PMIx_Put) \
    _(PMIx_Value_destruct) \
    _(PMPI_Allreduce) \
    _(PMPI_Comm_free) \
    _(PMPI_Comm_group) \
    _(PMPI_Comm_rank) \
    _(PMPI_Comm_size) \
    _(PMPI_File_get_view) \
    _(PMPI_Grequest_complete) \
    _(PMPI_Grequest_start) \
    _(PMPI_Group_difference) \
    _(PMPI_Group_free) \
    _(PMPI_Group_incl) \
    _(PMPI_Group_rank) \
    _(PMPI_Group_size) \
    _(PMPI_Group_translate_ranks) \
    _(PMPI_Intercomm_create) \
    _(PMPI_Type_commit) \
    _(PMPI_Type_contiguous) \
    _(PMPI_Type_create_struct) \
    _(PMPI_Type_f2c) \
    _(PMPI_Type_free) \
    _(PMPI_Type_get_contents) \
    _(PMPI_Type_get_envelope) \
    _(PMPI_Wait) \
    _(PMPI_Waitall) \
    _(mca_base_var_find_by_name) \
    _(mca_base_var_get_value) \
    _(mca_base_var_register_synonym) \
    _(mca_base_var_set_value) \
    _(mca_io_base_file_select) \
    _(mca_pml_base_bsend_attach) \
    _(mca_pml_base_bsend_detach) \
    _(mca_pml_ucx_imrecv) \
    _(mca_pml_ucx_irecv) \
    _(mca_pml_ucx_irecv_init) \
    _(mca_pml_ucx_isend) \
    _(mca_pml_ucx_isend_init) \
    _(mca_pml_ucx_mrecv) \
    _(mca_pml_ucx_recv) \
    _(mca_pml_ucx_send) \
    _(mca_pml_ucx_start) \
    _(ompi_comm_create_from_group) \
    _(ompi_comm_nextcid) \
    _(ompi_datatype_get_single_predefined_type_from_args) \
    _(ompi_datatype_pack_external) \
    _(ompi_datatype_pack_external_size) \
    _(ompi_datatype_sndrcv) \
    _(ompi_datatype_unpack_external) \
    _(ompi_grequest_complete) \
    _(ompi_intercomm_create_from_groups) \
    _(ompi_op_create_user) \
    _(ompi_osc_base_get_primitive_type_info) \
    _(ompi_osc_base_select) \
    _(ompi_osc_find_attached_region_position) \
    _(ompi_osc_ucx_dynamic_lock) \
    _(ompi_osc_ucx_dynamic_unlock) \
    _(ompi_osc_ucx_get) \
    _(ompi_osc_ucx_put) \
    _(opal_class_initialize) \
    _(opal_common_ucx_ctx_flush) \
    _(opal_common_ucx_tlocal_fetch_spath) \
    _(opal_common_ucx_winfo_flush) \
    _(opal_common_ucx_wpctx_release) \
    _(opal_common_ucx_wpmem_create) \
    _(opal_common_ucx_wpmem_fence) \
    _(opal_common_ucx_wpmem_free) \
    _(opal_common_ucx_wpool_progress) \
    _(opal_convertor_create) \
    _(opal_convertor_pack) \
    _(opal_convertor_prepare_for_recv) \
    _(opal_convertor_prepare_for_send) \
    _(opal_convertor_raw) \
    _(opal_convertor_unpack) \
    _(opal_datatype_copy_content_same_ddt) \
    _(opal_pointer_array_set_item) \
    _(opal_progress) \
    _(opal_progress_register) \
    _(opal_tsd_tracked_key_set_destructor)

#define MCA_ZE_VARIABLES(_) \
    _(mca_base_component_t, mca_pml_base_selected_component) \
    _(opal_class_t, ompi_file_t_class) \
    _(opal_datatype_t, ompi_mpi_byte) \
    _(opal_object_t, ompi_mpi_comm_world) \
    _(opal_datatype_t, ompi_mpi_double) \
    _(opal_datatype_t, ompi_mpi_float) \
    _(opal_datatype_t, ompi_mpi_int) \
    _(ompi_op_t, ompi_mpi_op_min) \
    _(ompi_op_t, ompi_mpi_op_no_op) \
    _(ompi_op_t, ompi_mpi_op_replace) \
    _(ompi_op_t, ompi_mpi_op_sum) \
    _(int32_t, ompi_mpi_state) \
    _(opal_class_t, ompi_op_base_module_t_class) \
    _(opal_class_t, ompi_op_t_class) \
    _(ompi_osc_base_module_t, ompi_osc_ucx_module_template) \
    _(mca_pml_ucx_module_t, ompi_pml_ucx) \
    _(void, ompi_request_f_to_c_table) \
    _(ompi_request_t, ompi_request_null) \
    _(opal_class_t, ompi_request_t_class) \
    _(opal_class_t, ompi_win_t_class) \
    _(opal_accelerator_base_module_t, opal_accelerator) \
    _(opal_accelerator_base_component_t, opal_accelerator_base_selected_component) \
    _(bool, opal_common_ucx_thread_enabled) \
    _(opal_class_t, opal_convertor_t_class) \
    _(const opal_datatype_t *, opal_datatype_basicDatatypes) \
    _(opal_class_t, opal_datatype_t_class) \
    _(uint32_t, opal_local_arch) \
    _(opal_class_t, opal_mutex_t_class) \
    _(opal_class_t, opal_object_t_class) \
    _(bool, opal_progress_yield_when_idle) \
    _(opal_class_t, opal_tsd_tracked_key_t_class)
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
 * Fills mca_ze_ompi. For any Open MPI but 5.0 it returns
 * OPAL_ERR_NOT_AVAILABLE, on which Open MPI drops a component silently. A
 * symbol that is missing is an objection.
 */
int mca_ze_bind(void);

/* Returns NULL if this Open MPI has no such symbol. */
void *mca_ze_lookup(const char *name);

/* Notes a reason to stay out of this Open MPI. The first one is kept. */
void mca_ze_objection_note(const char *problem, const char *name);

/* Returns that reason, or NULL. While there is one, slots above may be NULL. */
const char *mca_ze_objection(void);

/* Whether Open MPI has chosen our accelerator component */
int mca_ze_is_selected(void);

/* Whether it has chosen pml/ucx */
bool mca_ze_uses_pml_ucx(void);

/* Open MPI's objects. A new one is zeroed, and NULL for lack of memory. */
void *mca_ze_object_new(opal_class_t *cls, opal_class_t *parent);
void mca_ze_object_release(opal_object_t *object);

static inline void mca_ze_object_retain(opal_object_t *object)
{
    ++object->obj_reference_count;
}

#endif
