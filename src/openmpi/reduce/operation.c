/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "operation.h"

#include <openmpi/base/bind.h>

#include <ucs/sys/compiler_def.h>

#include <stdio.h>

static const char *const mca_ze_op_names[UCT_ZE_OP_LAST] = {
        [UCT_ZE_OP_MAX] = "max",       [UCT_ZE_OP_MIN] = "min",
        [UCT_ZE_OP_SUM] = "sum",       [UCT_ZE_OP_PROD] = "prod",
        [UCT_ZE_OP_LAND] = "land",     [UCT_ZE_OP_LOR] = "lor",
        [UCT_ZE_OP_LXOR] = "lxor",     [UCT_ZE_OP_BAND] = "band",
        [UCT_ZE_OP_BOR] = "bor",       [UCT_ZE_OP_BXOR] = "bxor",
        [UCT_ZE_OP_MAXLOC] = "maxloc", [UCT_ZE_OP_MINLOC] = "minloc"};

typedef enum {
    MCA_ZE_SINGLE,
    MCA_ZE_WITH_INT,
    MCA_ZE_TWINS
} mca_ze_shape_t;

/* The sizes are Open MPI's, as its Fortran compiler chose some. */
/* clang-format off */
static const struct {
    const char *name;
    uct_ze_number_kind_t kind;
    mca_ze_shape_t shape;
} mca_ze_type_names[] = {
#define MCA_ZE_ROW(_name, _kind, _shape) {#_name, UCT_ZE_##_kind, MCA_ZE_##_shape}
#define MCA_ZE_ONE(_name, _kind) MCA_ZE_ROW(_name, _kind, SINGLE)
    MCA_ZE_ONE(double, REAL), MCA_ZE_ONE(float, REAL),
    MCA_ZE_ONE(dblprec, REAL), MCA_ZE_ONE(real, REAL),
    MCA_ZE_ONE(real4, REAL), MCA_ZE_ONE(real8, REAL),

    MCA_ZE_ONE(signed_char, SIGNED), MCA_ZE_ONE(short, SIGNED),
    MCA_ZE_ONE(int, SIGNED), MCA_ZE_ONE(long, SIGNED),
    MCA_ZE_ONE(long_long_int, SIGNED), MCA_ZE_ONE(aint, SIGNED),
    MCA_ZE_ONE(count, SIGNED), MCA_ZE_ONE(offset, SIGNED),
    MCA_ZE_ONE(int8_t, SIGNED), MCA_ZE_ONE(int16_t, SIGNED),
    MCA_ZE_ONE(int32_t, SIGNED), MCA_ZE_ONE(int64_t, SIGNED),
    MCA_ZE_ONE(integer, SIGNED), MCA_ZE_ONE(integer1, SIGNED),
    MCA_ZE_ONE(integer2, SIGNED), MCA_ZE_ONE(integer4, SIGNED),
    MCA_ZE_ONE(integer8, SIGNED),

    MCA_ZE_ONE(unsigned_char, UNSIGNED), MCA_ZE_ONE(unsigned_short, UNSIGNED),
    MCA_ZE_ONE(unsigned, UNSIGNED), MCA_ZE_ONE(unsigned_long, UNSIGNED),
    MCA_ZE_ONE(unsigned_long_long, UNSIGNED),
    MCA_ZE_ONE(uint8_t, UNSIGNED), MCA_ZE_ONE(uint16_t, UNSIGNED),
    MCA_ZE_ONE(uint32_t, UNSIGNED), MCA_ZE_ONE(uint64_t, UNSIGNED),
    MCA_ZE_ONE(byte, UNSIGNED), MCA_ZE_ONE(c_bool, UNSIGNED),

    MCA_ZE_ROW(float_int, REAL, WITH_INT), MCA_ZE_ROW(double_int, REAL, WITH_INT),
    MCA_ZE_ROW(short_int, SIGNED, WITH_INT), MCA_ZE_ROW(long_int, SIGNED, WITH_INT),
    MCA_ZE_ROW(2int, SIGNED, TWINS), MCA_ZE_ROW(2integer, SIGNED, TWINS),
    MCA_ZE_ROW(2real, REAL, TWINS), MCA_ZE_ROW(2dblprec, REAL, TWINS)};
/* clang-format on */

#define MCA_ZE_NUM_TYPES ucs_static_array_size(mca_ze_type_names)

static const void *mca_ze_ops[UCT_ZE_OP_LAST], *mca_ze_types[MCA_ZE_NUM_TYPES];

static const void *mca_ze_find_handle(const char *kind, const char *name)
{
    char symbol[64];

    snprintf(symbol, sizeof(symbol), "ompi_mpi_%s%s", kind, name);
    return mca_ze_lookup(symbol);
}

void mca_ze_operations_bind(void)
{
    for (size_t i = 0; i < UCT_ZE_OP_LAST; ++i) {
        mca_ze_ops[i] = mca_ze_find_handle("op_", mca_ze_op_names[i]);
    }
    for (size_t i = 0; i < MCA_ZE_NUM_TYPES; ++i) {
        mca_ze_types[i] = mca_ze_find_handle("", mca_ze_type_names[i].name);
    }
}

/* Returns the count if the handle is not among them. */
static size_t mca_ze_index_of(const void *handle, const void *const *handles,
                              size_t count)
{
    size_t index = 0;

    while ((index < count) && (handles[index] != handle)) {
        ++index;
    }
    return index;
}

bool mca_ze_operation_describe(const ompi_op_t *op, const opal_datatype_t *type,
                               uct_ze_job_operands_t *operands)
{
    size_t row = mca_ze_index_of(type, mca_ze_types, MCA_ZE_NUM_TYPES);
    uct_ze_number_t *value = &operands->value;
    mca_ze_shape_t shape;

    operands->op = mca_ze_index_of(op, mca_ze_ops, UCT_ZE_OP_LAST);
    if ((operands->op == UCT_ZE_OP_LAST) || (row == MCA_ZE_NUM_TYPES)) {
        return false;
    }

    shape  = mca_ze_type_names[row].shape;
    *value = (uct_ze_number_t){mca_ze_type_names[row].kind, type->size};
    if (shape == MCA_ZE_WITH_INT) {
        value->size -= sizeof(int);
        operands->location = (uct_ze_number_t){UCT_ZE_SIGNED, sizeof(int)};
    } else if (shape == MCA_ZE_TWINS) {
        value->size /= 2;
        operands->location = *value;
    }
    return (value->size > 0) && (value->size <= sizeof(long)) &&
           ((shape != MCA_ZE_SINGLE) == (operands->op >= UCT_ZE_OP_MAXLOC));
}
