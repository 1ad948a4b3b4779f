/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Combines arrays element by element, always in the order of the operands. A
 * number travels as its bits, in the low end of a long.
 */

#include "job.cl"

#define UCT_ZE_FLOAT_NAN  0x7fc00000U
#define UCT_ZE_DOUBLE_NAN 0x7ff8000000000000UL

typedef union {
    unsigned bits;
    float real;
} uct_ze_float_t;

typedef union {
    unsigned long bits;
    double real;
} uct_ze_double_t;

#define uct_ze_to_float(_bits)    ((uct_ze_float_t){(unsigned)(_bits)}.real)
#define uct_ze_to_double(_bits)   ((uct_ze_double_t){(_bits)}.real)
#define uct_ze_from_float(_real)  ((uct_ze_float_t){.real = (_real)}.bits)
#define uct_ze_from_double(_real) ((uct_ze_double_t){.real = (_real)}.bits)

UCT_ZE_DEVICE_CODE int uct_ze_is_less(uct_ze_number_t number, unsigned long a,
                                      unsigned long b)
{
    const unsigned to_top = 64 - (8 * number.size);

    if (number.kind == UCT_ZE_UNSIGNED) {
        return a < b;
    }
    if (number.kind == UCT_ZE_SIGNED) {
        return (long)(a << to_top) < (long)(b << to_top);
    }
    if (number.size == sizeof(float)) {
        return uct_ze_to_float(a) < uct_ze_to_float(b);
    }
    return uct_ze_to_double(a) < uct_ze_to_double(b);
}

/*
 * Adds or multiplies. An integer wraps as it is stored. Processors differ in
 * the bits of a NaN, so there is only one of each size.
 */
UCT_ZE_DEVICE_CODE unsigned long
uct_ze_calculate(int is_sum, uct_ze_number_t number, unsigned long a,
                 unsigned long b)
{
    if (number.kind != UCT_ZE_REAL) {
        return is_sum ? a + b : a * b;
    }
    if (number.size == sizeof(float)) {
        const float x = uct_ze_to_float(a), y = uct_ze_to_float(b);
        const float z = is_sum ? x + y : x * y;

        return __builtin_isnan(z) ? UCT_ZE_FLOAT_NAN : uct_ze_from_float(z);
    }

    const double x = uct_ze_to_double(a), y = uct_ze_to_double(b);
    const double z = is_sum ? x + y : x * y;

    return __builtin_isnan(z) ? UCT_ZE_DOUBLE_NAN : uct_ze_from_double(z);
}

UCT_ZE_DEVICE_CODE unsigned long
uct_ze_combine(unsigned op, uct_ze_number_t number, unsigned long a,
               unsigned long b)
{
    switch (op) {
    case UCT_ZE_OP_MAX:
        return uct_ze_is_less(number, a, b) ? b : a;
    case UCT_ZE_OP_MIN:
        return uct_ze_is_less(number, b, a) ? b : a;
    case UCT_ZE_OP_LAND:
        return (a != 0) && (b != 0);
    case UCT_ZE_OP_LOR:
        return (a != 0) || (b != 0);
    case UCT_ZE_OP_LXOR:
        return (a != 0) != (b != 0);
    case UCT_ZE_OP_BAND:
        return a & b;
    case UCT_ZE_OP_BOR:
        return a | b;
    case UCT_ZE_OP_BXOR:
        return a ^ b;
    default:
        return uct_ze_calculate(op == UCT_ZE_OP_SUM, number, a, b);
    }
}

UCT_ZE_DEVICE_CODE unsigned long uct_ze_operand(uct_ze_job_h job,
                                                unsigned index)
{
    if (index == job->operands.own_index) {
        return job->operands.own;
    }
    return job->row.src + (index * job->operands.stride);
}

UCT_ZE_DEVICE_CODE void
uct_ze_reduce_numbers(uct_ze_job_h job, unsigned op, uct_ze_number_t number,
                      unsigned long item, unsigned long items)
{
    const unsigned size = number.size;

    for (unsigned long at = item * size; at < job->row.length;
         at += items * size) {
        unsigned long result = uct_ze_load(uct_ze_operand(job, 0) + at, size);

        for (unsigned i = 1; i < job->operands.num_operands; ++i) {
            result = uct_ze_combine(
                    op, number, result,
                    uct_ze_load(uct_ze_operand(job, i) + at, size));
        }
        uct_ze_store(job->row.dst + at, size, result);
    }
}

/* Of equal values, the lowest location wins. A pair's padding is left alone. */
UCT_ZE_DEVICE_CODE void
uct_ze_reduce_pairs(uct_ze_job_h job, unsigned long item, unsigned long items)
{
    const uct_ze_number_t number = job->operands.value;
    const uct_ze_number_t index  = job->operands.location;
    const int seeks_most         = job->operands.op == UCT_ZE_OP_MAXLOC;
    const unsigned unit = job->unit, second = unit / 2;

    for (unsigned long at = item * unit; at < job->row.length;
         at += items * unit) {
        unsigned long best = 0, best_location = 0;

        for (unsigned i = 0; i < job->operands.num_operands; ++i) {
            const unsigned long pair  = uct_ze_operand(job, i) + at;
            const unsigned long value = uct_ze_load(pair, number.size);
            const unsigned long location =
                    uct_ze_load(pair + second, index.size);
            const int is_more = uct_ze_is_less(number, best, value);
            const int is_less = uct_ze_is_less(number, value, best);

            if ((i == 0) || (seeks_most ? is_more : is_less) ||
                (!is_more && !is_less &&
                 uct_ze_is_less(index, location, best_location))) {
                best          = value;
                best_location = location;
            }
        }
        uct_ze_store(job->row.dst + at, number.size, best);
        uct_ze_store(job->row.dst + at + second, index.size, best_location);
    }
}

/* The usual sums get loops of their own, which decide nothing. */
UCT_ZE_DEVICE_CODE void uct_ze_reduce_part(uct_ze_job_h job, unsigned long item,
                                           unsigned long items)
{
    const uct_ze_number_t floats  = {UCT_ZE_REAL, sizeof(float)};
    const uct_ze_number_t doubles = {UCT_ZE_REAL, sizeof(double)};
    const uct_ze_number_t number  = job->operands.value;
    const unsigned op             = job->operands.op;

    if ((op == UCT_ZE_OP_MAXLOC) || (op == UCT_ZE_OP_MINLOC)) {
        uct_ze_reduce_pairs(job, item, items);
    } else if ((op != UCT_ZE_OP_SUM) || (number.kind != UCT_ZE_REAL)) {
        uct_ze_reduce_numbers(job, op, number, item, items);
    } else if (number.size == sizeof(float)) {
        uct_ze_reduce_numbers(job, UCT_ZE_OP_SUM, floats, item, items);
    } else {
        uct_ze_reduce_numbers(job, UCT_ZE_OP_SUM, doubles, item, items);
    }
}

UCT_ZE_DEFINE_KERNEL(uct_ze_reduce, uct_ze_reduce_part)
