/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Gives MPI-IO a host copy of a buffer that has bytes in GPU memory. ROMIO and
 * ompio's collective algorithms touch buffers with the CPU, and ompio's own
 * staging overwrites what lies beyond a short read. A read's copy starts with
 * the buffer's bytes, so the result is always that of host memory. Any thread
 * may make these calls.
 */

#include "host_copy.h"
#include "parts.h"

#include <openmpi/base/datatype.h>

#include <ucs/sys/math.h>

#include <pthread.h>

/* Bounds the host memory of a blocking, independent call. */
#define MCA_ZE_PIECE_SIZE (64 * UCS_MBYTE)

enum {
    MCA_ZE_WRITE    = 0,
    MCA_ZE_READ     = 1 << 0,
    MCA_ZE_AT       = 1 << 1, /* has an offset */
    MCA_ZE_TOGETHER = 1 << 2, /* collective, or by the shared pointer */
    MCA_ZE_REQUEST  = 1 << 3,
    MCA_ZE_BEGIN    = 1 << 4
};

typedef struct {
    ompi_file_t *file;
    void *function;
    unsigned form;
    long long offset;
    void *last; /* a pointer to the status or to the request */
} mca_ze_access_t;

/* A file has at most one split call under way. */
typedef struct mca_ze_split {
    struct mca_ze_split *next;
    const ompi_file_t *file;
    mca_ze_host_copy_t copy;
} mca_ze_split_t;

static const mca_io_base_module_2_0_0_t *mca_ze_ompio, *mca_ze_romio;
static pthread_mutex_t mca_ze_splits_lock = PTHREAD_MUTEX_INITIALIZER;
static mca_ze_split_t *mca_ze_splits;

static int mca_ze_file_uses(const ompi_file_t *file,
                            const mca_io_base_module_2_0_0_t *module)
{
    return (module != NULL) &&
           (file->f_io_selected_module.v2_0_0.io_module_file_open ==
            module->io_module_file_open);
}

static const mca_io_base_module_2_0_0_t *
mca_ze_original(const ompi_file_t *file)
{
    return mca_ze_file_uses(file, mca_ze_ompio) ? mca_ze_ompio : mca_ze_romio;
}

static int mca_ze_call(const mca_ze_access_t *access, void *buffer, int count,
                       opal_datatype_t *type)
{
    switch (access->form & (MCA_ZE_AT | MCA_ZE_BEGIN)) {
    case MCA_ZE_AT | MCA_ZE_BEGIN:
        return ((mca_ze_io_begin_at_t)access->function)(
                access->file, access->offset, buffer, count, type);
    case MCA_ZE_BEGIN:
        return ((mca_ze_io_begin_t)access->function)(access->file, buffer,
                                                     count, type);
    case MCA_ZE_AT:
        return ((mca_ze_io_at_t)access->function)(access->file, access->offset,
                                                  buffer, count, type,
                                                  access->last);
    default:
        return ((mca_ze_io_next_t)access->function)(access->file, buffer, count,
                                                    type, access->last);
    }
}

static int mca_ze_request_query(void *saved, ompi_status_public_t *status)
{
    *status = *(ompi_status_public_t *)saved;
    return OPAL_SUCCESS;
}

static int mca_ze_request_free(void *saved)
{
    free(saved);
    return OPAL_SUCCESS;
}

static int mca_ze_request_cancel(void *saved, int is_complete)
{
    return OPAL_SUCCESS;
}

/*
 * Puts a complete request in its place. The wait needs no other rank, as
 * non-blocking collective calls are made independently.
 */
static int mca_ze_request_finish(void **request_p)
{
    ompi_status_public_t waited = {._ucount = 0}, *saved;
    int status                  = mca_ze_ompi.PMPI_Wait(request_p, &waited);

    if (status != OPAL_SUCCESS) {
        return status;
    }

    saved = malloc(sizeof(*saved));
    if (saved == NULL) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }

    *saved = waited;
    status = mca_ze_ompi.PMPI_Grequest_start(
            mca_ze_request_query, mca_ze_request_free, mca_ze_request_cancel,
            saved, request_p);
    if (status != OPAL_SUCCESS) {
        free(saved);
        return status;
    }
    return mca_ze_ompi.PMPI_Grequest_complete(*request_p);
}

static int mca_ze_call_on_copy(const mca_ze_access_t *access, void *buffer,
                               int count, opal_datatype_t *type)
{
    mca_ze_host_copy_t copy;
    int status = mca_ze_host_copy_make(&copy, buffer, count, type);

    if (status != OPAL_SUCCESS) {
        return status;
    }

    status = mca_ze_call(access, copy.bytes, count, copy.type);
    if ((status == OPAL_SUCCESS) && (access->form & MCA_ZE_REQUEST)) {
        status = mca_ze_request_finish((void **)access->last);
    }
    mca_ze_host_copy_end(&copy, access->form & MCA_ZE_READ);
    return status;
}

/* The bytes in which the file's offsets count, or 0 on failure */
static size_t mca_ze_file_unit(ompi_file_t *file)
{
    char representation[MPI_MAX_DATAREP_STRING];
    opal_datatype_t *unit, *type;
    long long start;
    size_t size;

    if (mca_ze_ompi.PMPI_File_get_view(file, &start, &unit, &type,
                                       representation) != OPAL_SUCCESS) {
        return 0;
    }

    size = unit->size;
    mca_ze_type_release(unit);
    mca_ze_type_release(type);
    return size;
}

static int mca_ze_call_in_pieces(mca_ze_access_t access, char *buffer,
                                 size_t count, opal_datatype_t *type)
{
    ompi_status_public_t *result = access.last;
    size_t unit                  = mca_ze_file_unit(access.file);
    int status                   = OPAL_SUCCESS;
    size_t step, total = 0;

    if (unit == 0) {
        return OPAL_ERROR;
    }

    /* Each piece ends where an offset can point. */
    step = ucs_max(MCA_ZE_PIECE_SIZE / type->size, 1);
    while ((step * type->size) % unit != 0) {
        ++step;
    }

    for (size_t done = 0; (done < count) && (status == OPAL_SUCCESS);
         done += step) {
        status = mca_ze_call_on_copy(
                &access, buffer + ((ptrdiff_t)done * mca_ze_extent(type)),
                (int)ucs_min(step, count - done), type);
        access.offset += (long long)(step * type->size / unit);
        if (result != NULL) {
            total += result->_ucount;
            result->_ucount = total;
        }
    }
    return status;
}

static int mca_ze_split_begin(const mca_ze_access_t *access, void *buffer,
                              int count, opal_datatype_t *type)
{
    mca_ze_split_t *split = malloc(sizeof(*split));
    int status;

    if ((split == NULL) || (mca_ze_host_copy_make(&split->copy, buffer, count,
                                                  type) != OPAL_SUCCESS)) {
        free(split);
        return OPAL_ERR_OUT_OF_RESOURCE;
    }

    status = mca_ze_call(access, split->copy.bytes, count, split->copy.type);
    if (status != OPAL_SUCCESS) {
        mca_ze_host_copy_end(&split->copy, 0);
        free(split);
        return status;
    }

    pthread_mutex_lock(&mca_ze_splits_lock);
    split->file   = access->file;
    split->next   = mca_ze_splits;
    mca_ze_splits = split;
    pthread_mutex_unlock(&mca_ze_splits_lock);
    return OPAL_SUCCESS;
}

static int mca_ze_split_end(mca_ze_io_end_t end, ompi_file_t *file,
                            void *buffer, void *result, unsigned form)
{
    mca_ze_split_t **link = &mca_ze_splits, *split;
    int status;

    pthread_mutex_lock(&mca_ze_splits_lock);
    while ((*link != NULL) && ((*link)->file != file)) {
        link = &(*link)->next;
    }
    split = *link;
    if (split != NULL) {
        *link = split->next;
    }
    pthread_mutex_unlock(&mca_ze_splits_lock);

    if (split == NULL) {
        return end(file, buffer, result);
    }

    status = end(file, split->copy.bytes, result);
    mca_ze_host_copy_end(&split->copy, form & MCA_ZE_READ);
    free(split);
    return status;
}

/* ompio overlaps these with their copies, but asks only about the argument. */
static int mca_ze_ompio_stages(const mca_ze_access_t *access,
                               const void *buffer)
{
    return !(access->form & MCA_ZE_READ) &&
           ((access->form & MCA_ZE_REQUEST) ||
            !(access->form & MCA_ZE_TOGETHER)) &&
           mca_ze_file_uses(access->file, mca_ze_ompio) &&
           mca_ze_needs_staging(buffer);
}

static int mca_ze_access(const mca_ze_access_t *access, void *buffer, int count,
                         opal_datatype_t *type)
{
    if (mca_ze_ompio_stages(access, buffer) ||
        (!mca_ze_needs_staging(buffer) &&
         !mca_ze_has_gpu_bytes(buffer, count, type)) ||
        (count == 0) || (type->size == 0)) {
        return mca_ze_call(access, buffer, count, type);
    }
    if (access->form & MCA_ZE_BEGIN) {
        return mca_ze_split_begin(access, buffer, count, type);
    }
    if ((access->form & (MCA_ZE_TOGETHER | MCA_ZE_REQUEST)) ||
        (count * type->size <= MCA_ZE_PIECE_SIZE)) {
        return mca_ze_call_on_copy(access, buffer, count, type);
    }
    return mca_ze_call_in_pieces(*access, buffer, count, type);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): names */
#define MCA_ZE_ORIGINAL(_name) mca_ze_original(file)->io_module_file_##_name

#define MCA_ZE_ACCESS(_name, _form, _offset, _last) \
    mca_ze_access(&(mca_ze_access_t){file, MCA_ZE_ORIGINAL(_name), _form, \
                                     _offset, _last}, \
                  buffer, count, type)

#define MCA_ZE_DEFINE_AT(_name, _form) \
    static int mca_ze_##_name(ompi_file_t *file, long long offset, \
                              void *buffer, int count, opal_datatype_t *type, \
                              void *last) \
    { \
        return MCA_ZE_ACCESS(_name, (_form) | MCA_ZE_AT, offset, last); \
    }

#define MCA_ZE_DEFINE_NEXT(_name, _form) \
    static int mca_ze_##_name(ompi_file_t *file, void *buffer, int count, \
                              opal_datatype_t *type, void *last) \
    { \
        return MCA_ZE_ACCESS(_name, _form, 0, last); \
    }

#define MCA_ZE_DEFINE_BEGIN_AT(_name, _form) \
    static int mca_ze_##_name(ompi_file_t *file, long long offset, \
                              void *buffer, int count, opal_datatype_t *type) \
    { \
        return MCA_ZE_ACCESS(_name, (_form) | MCA_ZE_AT | MCA_ZE_BEGIN, \
                             offset, NULL); \
    }

#define MCA_ZE_DEFINE_BEGIN(_name, _form) \
    static int mca_ze_##_name(ompi_file_t *file, void *buffer, int count, \
                              opal_datatype_t *type) \
    { \
        return MCA_ZE_ACCESS(_name, (_form) | MCA_ZE_BEGIN, 0, NULL); \
    }

#define MCA_ZE_DEFINE_END(_name, _form) \
    static int mca_ze_##_name(ompi_file_t *file, void *buffer, void *result) \
    { \
        return mca_ze_split_end(MCA_ZE_ORIGINAL(_name), file, buffer, result, \
                                _form); \
    }

/* clang-format off */
#define MCA_ZE_CALLS_OF(_, _verb, _form) \
    _(AT, _verb##_at, _form) \
    _(AT, _verb##_at_all, _form | MCA_ZE_TOGETHER) \
    _(AT, i##_verb##_at, _form | MCA_ZE_REQUEST) \
    _(AT, i##_verb##_at_all, _form | MCA_ZE_TOGETHER | MCA_ZE_REQUEST) \
    _(NEXT, _verb, _form) \
    _(NEXT, _verb##_all, _form | MCA_ZE_TOGETHER) \
    _(NEXT, _verb##_shared, _form | MCA_ZE_TOGETHER) \
    _(NEXT, _verb##_ordered, _form | MCA_ZE_TOGETHER) \
    _(NEXT, i##_verb, _form | MCA_ZE_REQUEST) \
    _(NEXT, i##_verb##_all, _form | MCA_ZE_TOGETHER | MCA_ZE_REQUEST) \
    _(NEXT, i##_verb##_shared, _form | MCA_ZE_TOGETHER | MCA_ZE_REQUEST) \
    _(BEGIN_AT, _verb##_at_all_begin, _form | MCA_ZE_TOGETHER) \
    _(BEGIN, _verb##_all_begin, _form | MCA_ZE_TOGETHER) \
    _(BEGIN, _verb##_ordered_begin, _form | MCA_ZE_TOGETHER) \
    _(END, _verb##_at_all_end, _form) \
    _(END, _verb##_all_end, _form) \
    _(END, _verb##_ordered_end, _form)

#define MCA_ZE_CALLS(_) \
    MCA_ZE_CALLS_OF(_, read, MCA_ZE_READ) \
    MCA_ZE_CALLS_OF(_, write, MCA_ZE_WRITE)
/* clang-format on */

#define MCA_ZE_DEFINE(_shape, _name, _form) MCA_ZE_DEFINE_##_shape(_name, _form)
#define MCA_ZE_INSTALL(_shape, _name, _form) \
    file->f_io_selected_module.v2_0_0.io_module_file_##_name = mca_ze_##_name;
/* NOLINTEND(bugprone-macro-parentheses) */

MCA_ZE_CALLS(MCA_ZE_DEFINE)

/* Each file has a table of its own. */
static int mca_ze_file_select(ompi_file_t *file,
                              mca_base_component_t *preferred)
{
    int status = mca_ze_ompi.mca_io_base_file_select(file, preferred);

    if ((status == OPAL_SUCCESS) && (mca_ze_file_uses(file, mca_ze_ompio) ||
                                     mca_ze_file_uses(file, mca_ze_romio))) {
        MCA_ZE_CALLS(MCA_ZE_INSTALL)
    }
    return status;
}

/* Open MPI's ROMIO calls a null pointer for non-blocking collective calls. */
static const mca_io_base_module_2_0_0_t *mca_ze_find_romio(void)
{
    const void *original = mca_ze_lookup("mca_io_romio341_module");
    static mca_io_base_module_2_0_0_t module;

    if (original == NULL) {
        return NULL;
    }

    module = *(const mca_io_base_module_2_0_0_t *)original;
    module.io_module_file_iread_all     = module.io_module_file_iread;
    module.io_module_file_iwrite_all    = module.io_module_file_iwrite;
    module.io_module_file_iread_at_all  = module.io_module_file_iread_at;
    module.io_module_file_iwrite_at_all = module.io_module_file_iwrite_at;
    return &module;
}

void mca_ze_file_redirect(void)
{
    mca_ze_ompio = mca_ze_lookup("mca_io_ompio_module");
    mca_ze_romio = mca_ze_find_romio();
    MCA_ZE_REDIRECT(mca_io_base_file_select, mca_ze_file_select);
}
