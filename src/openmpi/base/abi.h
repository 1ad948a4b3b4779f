/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The layouts, constants and prototypes of Open MPI 5.0 that the components
 * use, under Open MPI's own names. Packages need not ship its internal headers.
 * test/test_openmpi_abi.py compares all of this with Debian's.
 *
 * A structure that ends in unused_rest is longer in Open MPI, which allocates
 * it.
 */

#ifndef MCA_ZE_ABI_H
#define MCA_ZE_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

enum {
    OPAL_SUCCESS             = 0,
    OPAL_ERROR               = -1,
    OPAL_ERR_OUT_OF_RESOURCE = -2,
    OPAL_ERR_RESOURCE_BUSY   = -4,
    OPAL_ERR_BAD_PARAM       = -5,
    OPAL_ERR_NOT_AVAILABLE   = -16,

    MCA_BASE_VAR_SOURCE_DEFAULT = 0,

    MCA_ACCELERATOR_NO_DEVICE_ID    = -1,
    MCA_ACCELERATOR_TRANSFER_UNSPEC = 0,

    CONVERTOR_ACCELERATOR = 0x400000,
    CONVERTOR_COMPLETED   = 0x8000000,

    OPAL_DATATYPE_FLAG_CONTIGUOUS = 0x10,
    OPAL_DATATYPE_FLAG_NO_GAPS    = 0x20,
    OMPI_DATATYPE_FLAG_PREDEFINED = 0x200,
    OMPI_DATATYPE_FLAG_DATA_FLOAT = 0x2000,
    OMPI_COMM_CID_GROUP           = 0x200,
    OMPI_OP_FLAGS_FORTRAN_FUNC    = 2,
    OMPI_OP_BASE_TYPE_MAX         = 43
};

/* Objects */

typedef struct opal_class_t opal_class_t;

typedef struct {
    opal_class_t *obj_class;
    _Atomic int32_t obj_reference_count;
} opal_object_t;

struct opal_class_t {
    const char *cls_name;
    opal_class_t *cls_parent;
    void (*cls_construct)(opal_object_t *);
    void (*cls_destruct)(opal_object_t *);
    int unused_state[2];
    void (**cls_construct_array)(opal_object_t *);
    void (**cls_destruct_array)(opal_object_t *);
    size_t cls_sizeof;
};

void opal_class_initialize(opal_class_t *cls);

typedef struct {
    opal_object_t super;
    char unused_state[48];
} opal_mutex_t;

/* Holds a value for each thread, and frees them all as it is destroyed. */
typedef struct {
    opal_object_t super;
    unsigned key;
    char unused_state[140];
} opal_tsd_tracked_key_t;

void opal_tsd_tracked_key_set_destructor(opal_tsd_tracked_key_t *key,
                                         void (*destructor)(void *));

/* Components and their settings */

typedef struct {
    int mca_major_version;
    int mca_minor_version;
    int unused_release;
    char mca_project_name[16];
    int mca_project_major_version;
    int unused_project_version[2];
    char mca_type_name[32];
    int mca_type_major_version;
    int unused_type_version[2];
    char mca_component_name[64];
    int mca_component_major_version;
    int unused_component_version[2];
    int (*mca_open_component)(void);
    void *unused_functions[3];
    char unused_flags[32];
} mca_base_component_t;

typedef struct {
    uint32_t unused_flags[9];
} mca_base_component_data_t;

int mca_base_var_find_by_name(const char *name, int *index_p);
int mca_base_var_register_synonym(int index, const char *project,
                                  const char *framework, const char *component,
                                  const char *name, int flags);
int mca_base_var_get_value(int index, const void *storage_p, int *source_p,
                           const char **file_p);
int mca_base_var_set_value(int index, const void *value, size_t size,
                           int source, const char *file);

/* Datatypes */

typedef struct {
    size_t unused_room;
    size_t used;
    union dt_elem_desc *desc;
} dt_type_desc_t;

/* An MPI_Datatype points to a structure that starts with this. */
typedef struct {
    opal_object_t super;
    uint16_t flags;
    size_t size;
    ptrdiff_t true_lb;
    ptrdiff_t true_ub;
    ptrdiff_t lb;
    ptrdiff_t ub;
    char unused_name_and_description[104];
    dt_type_desc_t opt_desc;
    void *unused_counts;
} opal_datatype_t;

typedef struct {
    opal_object_t super;
    uint32_t remoteArch;
    uint32_t flags;
    size_t local_size;
    size_t unused_remote_size;
    const opal_datatype_t *pDesc;
    void *unused_description;
    size_t count;
    size_t unused_stack_size;
    void *pBaseBuf;
    char unused_progress[40];
    size_t bConverted;
    char unused_state[152];
} opal_convertor_t;

opal_convertor_t *opal_convertor_create(int32_t architecture, int32_t mode);
int32_t opal_convertor_raw(opal_convertor_t *convertor, struct iovec *iov,
                           uint32_t *iov_count_p, size_t *length_p);
int32_t opal_convertor_prepare_for_send(opal_convertor_t *convertor,
                                        const opal_datatype_t *type,
                                        size_t count, const void *buffer);
int32_t opal_convertor_prepare_for_recv(opal_convertor_t *convertor,
                                        const opal_datatype_t *type,
                                        size_t count, const void *buffer);
int32_t opal_convertor_pack(opal_convertor_t *convertor, struct iovec *iov,
                            uint32_t *iov_count_p, size_t *length_p);
int32_t opal_convertor_unpack(opal_convertor_t *convertor, struct iovec *iov,
                              uint32_t *iov_count_p, size_t *length_p);
int32_t opal_datatype_copy_content_same_ddt(const opal_datatype_t *type,
                                            int32_t count, char *dst,
                                            char *src);
int32_t ompi_datatype_sndrcv(const void *src, int32_t src_count,
                             const opal_datatype_t *src_type, void *dst,
                             int32_t dst_count,
                             const opal_datatype_t *dst_type);
int ompi_datatype_pack_external(const char *representation, const void *buffer,
                                int count, opal_datatype_t *type, void *packed,
                                ptrdiff_t size, ptrdiff_t *position_p);
int ompi_datatype_unpack_external(const char *representation,
                                  const void *packed, ptrdiff_t size,
                                  ptrdiff_t *position_p, void *buffer,
                                  int count, opal_datatype_t *type);
int ompi_datatype_pack_external_size(const char *representation, int count,
                                     opal_datatype_t *type, ptrdiff_t *size_p);
opal_datatype_t *
ompi_datatype_get_single_predefined_type_from_args(opal_datatype_t *type);

/* The accelerator framework */

typedef struct {
    opal_object_t super;
    void *stream;
} opal_accelerator_stream_t;

typedef struct {
    opal_object_t super;
    void *event;
} opal_accelerator_event_t;

typedef struct {
    uint16_t domain_id;
    uint8_t bus_id;
    uint8_t device_id;
    uint8_t function_id;
} opal_accelerator_pci_attr_t;

typedef struct {
    int (*check_addr)(const void *, int *, uint64_t *);
    int (*create_stream)(int, opal_accelerator_stream_t **);
    int (*create_event)(int, opal_accelerator_event_t **);
    int (*record_event)(int, opal_accelerator_event_t *,
                        opal_accelerator_stream_t *);
    int (*query_event)(int, opal_accelerator_event_t *);
    int (*mem_copy_async)(int, int, void *, const void *, size_t,
                          opal_accelerator_stream_t *, int);
    int (*mem_copy)(int, int, void *, const void *, size_t, int);
    int (*mem_move)(int, int, void *, const void *, size_t, int);
    int (*mem_alloc)(int, void **, size_t);
    int (*mem_release)(int, void *);
    int (*get_address_range)(int, const void *, void **, size_t *);
    int (*host_register)(int, void *, size_t);
    int (*host_unregister)(int, void *);
    int (*get_device)(int *);
    int (*get_device_pci_attr)(int, opal_accelerator_pci_attr_t *);
    int (*device_can_access_peer)(int *, int, int);
    int (*get_buffer_id)(int, const void *, uint64_t *);
} opal_accelerator_base_module_t;

typedef struct {
    mca_base_component_t base_version;
    mca_base_component_data_t base_data;
    opal_accelerator_base_module_t *(*accelerator_init)(void);
    void (*accelerator_finalize)(opal_accelerator_base_module_t *);
} opal_accelerator_base_component_t;

/* The op framework */

typedef struct ompi_op_base_module_1_0_0_t ompi_op_base_module_t;

typedef void (*ompi_op_base_handler_fn_t)(const void *, void *, int *,
                                          opal_datatype_t **,
                                          ompi_op_base_module_t *);
typedef void (*ompi_op_base_3buff_handler_fn_t)(const void *, const void *,
                                                void *, int *,
                                                opal_datatype_t **,
                                                ompi_op_base_module_t *);

/* Functions in C and in Fortran take only the first four arguments. */
typedef void ompi_op_java_handler_fn_t(const void *, void *, int *, void *, int,
                                       void *, void *);

typedef struct {
    ompi_op_base_handler_fn_t fns[OMPI_OP_BASE_TYPE_MAX];
    ompi_op_base_module_t *modules[OMPI_OP_BASE_TYPE_MAX];
} ompi_op_base_op_fns_t;

typedef struct {
    ompi_op_base_3buff_handler_fn_t fns[OMPI_OP_BASE_TYPE_MAX];
    ompi_op_base_module_t *modules[OMPI_OP_BASE_TYPE_MAX];
} ompi_op_base_op_3buff_fns_t;

typedef struct {
    opal_object_t super;
    char unused_name_and_type[68];
    uint32_t o_flags;
    int unused_handle;
    union {
        ompi_op_base_op_fns_t intrinsic;
        struct {
            ompi_op_java_handler_fn_t *intercept_fn;
            char unused_rest;
        } java_data;
    } o_func;
    ompi_op_base_op_3buff_fns_t o_3buff_intrinsic;
} ompi_op_t;

struct ompi_op_base_module_1_0_0_t {
    opal_object_t super;
    int (*opm_enable)(ompi_op_base_module_t *, ompi_op_t *);
    void *unused_op;
    ompi_op_base_handler_fn_t opm_fns[OMPI_OP_BASE_TYPE_MAX];
    ompi_op_base_3buff_handler_fn_t opm_3buff_fns[OMPI_OP_BASE_TYPE_MAX];
};

typedef struct {
    mca_base_component_t opc_version;
    mca_base_component_data_t opc_data;
    int (*opc_init_query)(bool, bool);
    ompi_op_base_module_t *(*opc_op_query)(ompi_op_t *, int *);
} ompi_op_base_component_t;

ompi_op_t *ompi_op_create_user(bool is_commutative,
                               ompi_op_java_handler_fn_t *function);

/* Windows. MPI_Win, MPI_File and the like point to the structures below. */

typedef struct ompi_win_t ompi_win_t;

typedef struct {
    void *unused_shared_query;
    int (*osc_win_attach)(ompi_win_t *, void *, size_t);
    int (*osc_win_detach)(ompi_win_t *, const void *);
    int (*osc_free)(ompi_win_t *);
    void *unused_put;
    int (*osc_get)(void *, int, opal_datatype_t *, int, ptrdiff_t, int,
                   opal_datatype_t *, ompi_win_t *);
    int (*osc_accumulate)(const void *, int, opal_datatype_t *, int, ptrdiff_t,
                          int, opal_datatype_t *, ompi_op_t *, ompi_win_t *);
    int (*osc_compare_and_swap)(const void *, const void *, void *,
                                opal_datatype_t *, int, ptrdiff_t,
                                ompi_win_t *);
    int (*osc_fetch_and_op)(const void *, void *, opal_datatype_t *, int,
                            ptrdiff_t, ompi_op_t *, ompi_win_t *);
    int (*osc_get_accumulate)(const void *, int, opal_datatype_t *, void *, int,
                              opal_datatype_t *, int, ptrdiff_t, int,
                              opal_datatype_t *, ompi_op_t *, ompi_win_t *);
    void *unused_rput;
    int (*osc_rget)(void *, int, opal_datatype_t *, int, ptrdiff_t, int,
                    opal_datatype_t *, ompi_win_t *, void **);
    int (*osc_raccumulate)(const void *, int, opal_datatype_t *, int, ptrdiff_t,
                           int, opal_datatype_t *, ompi_op_t *, ompi_win_t *,
                           void **);
    int (*osc_rget_accumulate)(const void *, int, opal_datatype_t *, void *,
                               int, opal_datatype_t *, int, ptrdiff_t, int,
                               opal_datatype_t *, ompi_op_t *, ompi_win_t *,
                               void **);
    void *unused_epochs[7];
    int (*osc_unlock)(int, ompi_win_t *);
    void *unused_lock_all;
    int (*osc_unlock_all)(ompi_win_t *);
    int (*osc_sync)(ompi_win_t *);
    void *unused_flushes[4];
} ompi_osc_base_module_t;

struct ompi_win_t {
    char unused_head[224];
    void *w_group;
    char unused_attributes[40];
    ompi_osc_base_module_t *w_osc_module;
    char unused_tail[8];
};

int ompi_osc_base_select(ompi_win_t *window, void **base_p, size_t size,
                         int unit, void *comm, int flavor, int *model_p);
int ompi_osc_base_get_primitive_type_info(opal_datatype_t *type,
                                          opal_datatype_t **basic_p,
                                          uint32_t *count_p);

/* The workers of osc/ucx. A context belongs to one window. */

enum {
    OPAL_COMMON_UCX_MEM_MAP                    = 1,
    OPAL_COMMON_UCX_WPMEM_ADDR_EXCHANGE_DIRECT = 1,
    OPAL_COMMON_UCX_FLUSH_B                    = 1,
    OPAL_COMMON_UCX_FLUSH_NB_PREFERRED         = 2,
    OPAL_COMMON_UCX_SCOPE_WORKER               = 1
};

/* A registration in a context */
typedef struct {
    opal_mutex_t mutex;
    void *ctx;
    char unused_rest;
} opal_common_ucx_wpmem_t;

int opal_common_ucx_ctx_flush(void *context, int scope, int target);
int opal_common_ucx_winfo_flush(void *worker, int target, int kind, int scope,
                                void **request_p);
int opal_common_ucx_wpmem_fence(opal_common_ucx_wpmem_t *registration);
void opal_common_ucx_wpctx_release(void *context);
int opal_common_ucx_wpmem_create(void *context, void **base_p, size_t size,
                                 int kind, void *exchange, int exchange_mode,
                                 void *comm, char **key_p, int *key_length_p,
                                 void **registration_p);
void opal_common_ucx_wpmem_free(void *registration);
int opal_common_ucx_wpool_progress(void *workers);

/* Gives the calling thread a worker, an endpoint and a key for the target. */
int opal_common_ucx_tlocal_fetch_spath(void *registration, int target,
                                       void *ep_p);

/* Files. A call ends in a pointer to its status or to its request. */

typedef struct ompi_file_t ompi_file_t;

typedef int (*mca_ze_io_at_t)(ompi_file_t *, long long, void *, int,
                              opal_datatype_t *, void *);
typedef int (*mca_ze_io_next_t)(ompi_file_t *, void *, int, opal_datatype_t *,
                                void *);
typedef int (*mca_ze_io_begin_at_t)(ompi_file_t *, long long, void *, int,
                                    opal_datatype_t *);
typedef int (*mca_ze_io_begin_t)(ompi_file_t *, void *, int, opal_datatype_t *);
typedef int (*mca_ze_io_end_t)(ompi_file_t *, void *, void *);

typedef struct {
    void *io_module_file_open;
    void *unused_management[9];
    mca_ze_io_at_t io_module_file_read_at;
    mca_ze_io_at_t io_module_file_read_at_all;
    mca_ze_io_at_t io_module_file_write_at;
    mca_ze_io_at_t io_module_file_write_at_all;
    mca_ze_io_at_t io_module_file_iread_at;
    mca_ze_io_at_t io_module_file_iwrite_at;
    mca_ze_io_at_t io_module_file_iread_at_all;
    mca_ze_io_at_t io_module_file_iwrite_at_all;
    mca_ze_io_next_t io_module_file_read;
    mca_ze_io_next_t io_module_file_read_all;
    mca_ze_io_next_t io_module_file_write;
    mca_ze_io_next_t io_module_file_write_all;
    mca_ze_io_next_t io_module_file_iread;
    mca_ze_io_next_t io_module_file_iwrite;
    mca_ze_io_next_t io_module_file_iread_all;
    mca_ze_io_next_t io_module_file_iwrite_all;
    void *unused_seeking[3];
    mca_ze_io_next_t io_module_file_read_shared;
    mca_ze_io_next_t io_module_file_write_shared;
    mca_ze_io_next_t io_module_file_iread_shared;
    mca_ze_io_next_t io_module_file_iwrite_shared;
    mca_ze_io_next_t io_module_file_read_ordered;
    mca_ze_io_next_t io_module_file_write_ordered;
    void *unused_shared_seeking[2];
    mca_ze_io_begin_at_t io_module_file_read_at_all_begin;
    mca_ze_io_end_t io_module_file_read_at_all_end;
    mca_ze_io_begin_at_t io_module_file_write_at_all_begin;
    mca_ze_io_end_t io_module_file_write_at_all_end;
    mca_ze_io_begin_t io_module_file_read_all_begin;
    mca_ze_io_end_t io_module_file_read_all_end;
    mca_ze_io_begin_t io_module_file_write_all_begin;
    mca_ze_io_end_t io_module_file_write_all_end;
    mca_ze_io_begin_t io_module_file_read_ordered_begin;
    mca_ze_io_end_t io_module_file_read_ordered_end;
    mca_ze_io_begin_t io_module_file_write_ordered_begin;
    mca_ze_io_end_t io_module_file_write_ordered_end;
    void *unused_consistency[4];
} mca_io_base_module_2_0_0_t;

struct ompi_file_t {
    char unused_head[528];
    union {
        mca_io_base_module_2_0_0_t v2_0_0;
    } f_io_selected_module;
    void *unused_data;
};

int mca_io_base_file_select(ompi_file_t *file, mca_base_component_t *preferred);

/* Messages and communicators */

int opal_progress(void);
int mca_pml_base_bsend_attach(void *buffer, int size);
int mca_pml_base_bsend_detach(void *buffer_p, int *size_p);
int ompi_comm_nextcid(void *new_comm, void *comm, void *bridge,
                      const void *first, const void *second, bool sends_first,
                      int mode);
int ompi_intercomm_create_from_groups(void *group, int leader,
                                      void *remote_group, int remote_leader,
                                      const char *tag, void *info,
                                      void *handler, void **comm_p);
int ompi_comm_create_from_group(void *group, const char *tag, void *info,
                                void *handler, void **comm_p);

#endif
