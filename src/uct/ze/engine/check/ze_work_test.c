/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_work_test.h"

#include <uct/ze/engine/kernel/ze_work.h>

#include <string.h>

#include <uct/ze/engine/kernel/pack.cl>
#include <uct/ze/engine/kernel/reduce.cl>

#define UCT_ZE_TEST_SIZE     (32UL << 10)
#define UCT_ZE_TEST_OPERANDS 3
#define UCT_ZE_TEST_BLOCKS   (UCT_ZE_JOB_NODES + 3)

typedef struct {
    uint8_t source[UCT_ZE_TEST_SIZE];
    uint8_t result[UCT_ZE_TEST_SIZE];
    uint8_t expected[UCT_ZE_TEST_SIZE];
    uct_ze_node_t nodes[1 + UCT_ZE_TEST_BLOCKS];
} uct_ze_test_data_t;

/* No real number among these is a NaN, or leads to one. */
static uct_ze_test_data_t *uct_ze_work_test_fill(uct_ze_tester_t *tester,
                                                 unsigned round)
{
    uct_ze_test_data_t *data = (void *)tester->host;

    for (size_t i = 0; i < UCT_ZE_TEST_SIZE; ++i) {
        uint8_t byte = ((i + round) * 37) % 251;

        data->source[i] = (i % 4 == 3) ? (0x3f + (byte & 0x81)) : byte;
    }
    memset(data->result, 0, UCT_ZE_TEST_SIZE);
    memset(data->expected, 0, UCT_ZE_TEST_SIZE);
    return data;
}

static uct_ze_error_t uct_ze_work_test_run(uct_ze_tester_t *tester,
                                           const uct_ze_job_t *job,
                                           uintptr_t dst, uintptr_t src)
{
    uct_ze_work_t work = {
            *job,
            {{(uintptr_t)tester->host, sizeof(uct_ze_test_data_t)},
             {tester->scratch, UCT_ZE_TEST_SIZE}}};

    work.job.row.dst = dst;
    work.job.row.src = src;
    return uct_ze_tester_copy(tester, &work.job.row, 1);
}

static uct_ze_error_t uct_ze_work_test_judge(const uct_ze_test_data_t *data,
                                             uct_ze_error_t error)
{
    if ((error == UCT_ZE_OK) &&
        (memcmp(data->result, data->expected, UCT_ZE_TEST_SIZE) != 0)) {
        return UCT_ZE_ERR_CORRUPT;
    }
    return error;
}

/* Packs pairs of blocks, in reverse order, into the GPU, and unpacks them. */
static uct_ze_error_t uct_ze_pack_test_unit(uct_ze_tester_t *tester,
                                            unsigned long unit)
{
    uct_ze_test_data_t *data = uct_ze_work_test_fill(tester, unit);
    const size_t size        = 2 * unit * UCT_ZE_TEST_BLOCKS;
    const long extent        = (long)(3 * size);
    uct_ze_job_t job = {.row.length       = (UCT_ZE_TEST_SIZE / extent) * size,
                        .kind             = UCT_ZE_JOB_PACK,
                        .unit             = unit,
                        .layout.all_nodes = (uintptr_t)data->nodes};
    uct_ze_error_t error;

    data->nodes[0] = (uct_ze_node_t){0, size, 0, extent, 1, UCT_ZE_TEST_BLOCKS};
    for (size_t i = 0; i < UCT_ZE_TEST_BLOCKS; ++i) {
        data->nodes[1 + i] =
                (uct_ze_node_t){.start  = 2 * unit * i,
                                .size   = unit,
                                .offset = extent - (long)((5 * i + 1) * unit),
                                .stride = -2 * (long)unit};
    }
    memcpy(job.layout.nodes, data->nodes, sizeof(job.layout.nodes));
    for (size_t at = 0; at < job.row.length; at += unit) {
        size_t place = uct_ze_locate(&job, at);

        memcpy(&data->expected[place], &data->source[place], unit);
    }

    error = uct_ze_work_test_run(tester, &job, tester->scratch,
                                 (uintptr_t)data->source);
    if (error != UCT_ZE_OK) {
        return error;
    }

    job.kind = UCT_ZE_JOB_UNPACK;
    error    = uct_ze_work_test_run(tester, &job, (uintptr_t)data->result,
                                    tester->scratch);
    return uct_ze_work_test_judge(data, error);
}

uct_ze_error_t uct_ze_pack_test(uct_ze_tester_t *tester)
{
    uct_ze_error_t error = UCT_ZE_OK;

    for (unsigned unit = 1; (unit <= 16) && (error == UCT_ZE_OK); unit *= 2) {
        error = uct_ze_pack_test_unit(tester, unit);
    }
    return error;
}

/* The GPU must give the bits that the CPU gives. */
static uct_ze_error_t uct_ze_reduce_test_op(uct_ze_tester_t *tester,
                                            unsigned op, uct_ze_number_t number)
{
    const size_t length      = UCT_ZE_TEST_SIZE / (UCT_ZE_TEST_OPERANDS + 1);
    uct_ze_test_data_t *data = uct_ze_work_test_fill(tester, op);
    uintptr_t source         = (uintptr_t)data->source;
    uct_ze_job_t job         = {
            .row      = {(uintptr_t)data->expected, source, length},
            .kind     = UCT_ZE_JOB_REDUCE,
            .unit     = (op >= UCT_ZE_OP_MAXLOC) ? 16 : number.size,
            .operands = {.stride    = length,
                         .own       = source + (UCT_ZE_TEST_OPERANDS * length),
                         .own_index = 1,
                         .num_operands = UCT_ZE_TEST_OPERANDS,
                         .op           = op,
                         .value        = number,
                         .location     = {UCT_ZE_SIGNED, sizeof(int)}}};

    uct_ze_reduce_part(&job, 0, 1);
    return uct_ze_work_test_judge(
            data, uct_ze_work_test_run(tester, &job, (uintptr_t)data->result,
                                       source));
}

uct_ze_error_t uct_ze_reduce_test(uct_ze_tester_t *tester)
{
    static const struct {
        uct_ze_op_t op;
        uct_ze_number_t number;
    } cases[]            = {{UCT_ZE_OP_SUM, {UCT_ZE_REAL, 4}},
                            {UCT_ZE_OP_SUM, {UCT_ZE_REAL, 8}},
                            {UCT_ZE_OP_PROD, {UCT_ZE_REAL, 4}},
                            {UCT_ZE_OP_PROD, {UCT_ZE_SIGNED, 8}},
                            {UCT_ZE_OP_MIN, {UCT_ZE_SIGNED, 2}},
                            {UCT_ZE_OP_BXOR, {UCT_ZE_UNSIGNED, 1}},
                            {UCT_ZE_OP_MAXLOC, {UCT_ZE_REAL, 8}}};
    uct_ze_error_t error = UCT_ZE_OK;

    for (size_t i = 0;
         (i < ucs_static_array_size(cases)) && (error == UCT_ZE_OK); ++i) {
        error = uct_ze_reduce_test_op(tester, cases[i].op, cases[i].number);
    }
    return error;
}
