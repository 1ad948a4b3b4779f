/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "host_copy.h"

#include <openmpi/base/datatype.h>
#include <openmpi/datatype/local.h>

/* MPI counts in int, so a longer run is made of runs of this length. */
#define MCA_ZE_MAX_RUN (1 << 30)

/* The members of a structure, of which each starts where the last one ends */
typedef struct {
    int count;
    int *lengths;
    ptrdiff_t *offsets;
    opal_datatype_t **types;
    ptrdiff_t end;
} mca_ze_members_t;

static opal_datatype_t *mca_ze_without_gaps(opal_datatype_t *type);

static void mca_ze_members_add(mca_ze_members_t *members, size_t length,
                               opal_datatype_t *type)
{
    members->lengths[members->count] = (int)length;
    members->offsets[members->count] = members->end;
    members->types[members->count++] = type;
    members->end += (ptrdiff_t)length * mca_ze_extent(type);
}

/* NOLINTBEGIN(misc-no-recursion): as deep as the application's datatype */

/* Adds one or two members for that many bytes of a type. Returns success. */
static int mca_ze_members_add_run(mca_ze_members_t *members, size_t size,
                                  opal_datatype_t *type)
{
    opal_datatype_t *element, *run;
    size_t length;

    if (size == 0) {
        return 1;
    }

    element = mca_ze_without_gaps(type);
    if (element == NULL) {
        return 0;
    }

    length = size / type->size;
    mca_ze_members_add(members, ((length - 1) % MCA_ZE_MAX_RUN) + 1, element);
    if (length <= MCA_ZE_MAX_RUN) {
        return 1;
    }
    if (mca_ze_ompi.PMPI_Type_contiguous(MCA_ZE_MAX_RUN, element, &run) !=
        OPAL_SUCCESS) {
        return 0;
    }

    mca_ze_members_add(members, (length - 1) / MCA_ZE_MAX_RUN, run);
    return 1;
}

/* `lengths` is NULL unless the type is a structure. Returns NULL on failure. */
static opal_datatype_t *mca_ze_join(const opal_datatype_t *type, int num_parts,
                                    opal_datatype_t *const *parts,
                                    const int *lengths)
{
    size_t room              = 2UL * num_parts;
    mca_ze_members_t members = {
            .lengths = calloc(room, sizeof(int)),
            .offsets = calloc(room, sizeof(ptrdiff_t)),
            .types   = (opal_datatype_t **)calloc(room, sizeof(void *))};
    int is_good = members.lengths && members.offsets && members.types;
    opal_datatype_t *joined = NULL;

    for (int i = 0; is_good && (i < num_parts); ++i) {
        size_t size =
                (lengths != NULL) ? lengths[i] * parts[i]->size : type->size;

        is_good = mca_ze_members_add_run(&members, size, parts[i]);
    }
    if (is_good) {
        mca_ze_ompi.PMPI_Type_create_struct(members.count, members.lengths,
                                            members.offsets, members.types,
                                            &joined);
    }

    for (int i = 0; i < members.count; ++i) {
        mca_ze_type_release(members.types[i]);
    }
    free(members.lengths);
    free(members.offsets);
    free((void *)members.types);
    return joined;
}

/* All constructors but that of a structure repeat one type. */
static opal_datatype_t *mca_ze_without_gaps(opal_datatype_t *type)
{
    int num_integers, num_addresses, num_parts, combiner, *integers;
    opal_datatype_t **parts, *joined = NULL;
    ptrdiff_t *addresses;

    if (mca_ze_is_predefined(type)) {
        return type;
    }

    mca_ze_ompi.PMPI_Type_get_envelope(type, &num_integers, &num_addresses,
                                       &num_parts, &combiner);
    integers  = calloc(num_integers + 1, sizeof(*integers));
    addresses = calloc(num_addresses + 1, sizeof(*addresses));
    parts     = (opal_datatype_t **)calloc(num_parts + 1, sizeof(*parts));
    if (integers && addresses && parts &&
        (mca_ze_ompi.PMPI_Type_get_contents(type, num_integers, num_addresses,
                                            num_parts, integers, addresses,
                                            parts) == OPAL_SUCCESS)) {
        joined = mca_ze_join(type, num_parts, parts,
                             (combiner == MPI_COMBINER_STRUCT) ? &integers[1] :
                                                                 NULL);
        for (int i = 0; i < num_parts; ++i) {
            mca_ze_type_release(parts[i]);
        }
    }

    free(integers);
    free(addresses);
    free((void *)parts);
    return joined;
}

/* NOLINTEND(misc-no-recursion) */

int mca_ze_host_copy_make(mca_ze_host_copy_t *copy, void *buffer, int count,
                          opal_datatype_t *type)
{
    *copy = (mca_ze_host_copy_t){.type          = mca_ze_without_gaps(type),
                                 .count         = count,
                                 .original      = buffer,
                                 .original_type = type};
    if ((copy->type != NULL) &&
        (mca_ze_ompi.PMPI_Type_commit(&copy->type) == OPAL_SUCCESS)) {
        copy->bytes = malloc(count * mca_ze_extent(copy->type));
    }
    if (copy->bytes == NULL) {
        mca_ze_type_release(copy->type);
        return OPAL_ERR_OUT_OF_RESOURCE;
    }

    mca_ze_object_retain(&type->super);
    mca_ze_local_copy(buffer, count, type, copy->bytes, count, copy->type);
    return OPAL_SUCCESS;
}

void mca_ze_host_copy_end(mca_ze_host_copy_t *copy, bool writes_back)
{
    if (writes_back) {
        mca_ze_local_copy(copy->bytes, copy->count, copy->type, copy->original,
                          copy->count, copy->original_type);
    }
    mca_ze_object_release(&copy->original_type->super);
    mca_ze_type_release(copy->type);
    free(copy->bytes);
}
