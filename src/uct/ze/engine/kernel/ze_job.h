/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What one launch of the pack kernel or of the reduction kernel does, as both
 * the host and the GPU see it. The kernels' sources are valid C too, so that
 * the CPU can do the same work with the same bits.
 */

#ifndef UCT_ZE_JOB_H
#define UCT_ZE_JOB_H

#include "../ze_segment.h"

#define UCT_ZE_PACK_KERNEL   "uct_ze_pack"
#define UCT_ZE_REDUCE_KERNEL "uct_ze_reduce"

/* Enough for any subarray, and for a vector of small structures */
#define UCT_ZE_JOB_NODES 8

typedef enum {
    UCT_ZE_JOB_PACK = 0x6a6f6200,
    UCT_ZE_JOB_UNPACK,
    UCT_ZE_JOB_REDUCE
} uct_ze_job_kind_t;

/*
 * A part of a datatype, which repeats at a stride until the next part starts.
 * What it repeats is a run of bytes, or a sequence of smaller parts.
 */
typedef struct {
    unsigned long start; /* among the packed bytes of its parent's sequence */
    unsigned long size;  /* of one repetition, packed */
    long offset;         /* of the first repetition, from its parent's */
    long stride;
    unsigned first_part; /* the index of a node */
    unsigned num_parts;
} uct_ze_node_t;

/* Node 0 is the whole datatype. */
typedef struct {
    unsigned long all_nodes; /* their address, if they do not all fit here */
    uct_ze_node_t nodes[UCT_ZE_JOB_NODES];
} uct_ze_job_layout_t;

typedef enum {
    UCT_ZE_OP_MAX,
    UCT_ZE_OP_MIN,
    UCT_ZE_OP_SUM,
    UCT_ZE_OP_PROD,
    UCT_ZE_OP_LAND,
    UCT_ZE_OP_LOR,
    UCT_ZE_OP_LXOR,
    UCT_ZE_OP_BAND,
    UCT_ZE_OP_BOR,
    UCT_ZE_OP_BXOR,
    UCT_ZE_OP_MAXLOC,
    UCT_ZE_OP_MINLOC,
    UCT_ZE_OP_LAST
} uct_ze_op_t;

typedef enum {
    UCT_ZE_UNSIGNED,
    UCT_ZE_SIGNED,
    UCT_ZE_REAL
} uct_ze_number_kind_t;

typedef struct {
    unsigned kind;
    unsigned size; /* 1, 2, 4 or 8; a real number has 4 or 8 */
} uct_ze_number_t;

/* The operands are combined from the first to the last. */
typedef struct {
    unsigned long stride; /* from one operand to the next */
    unsigned long own;    /* the address of the one that lies elsewhere */
    unsigned own_index;
    unsigned num_operands;
    unsigned op;
    uct_ze_number_t value;
    uct_ze_number_t location; /* in the second half of a pair */
} uct_ze_job_operands_t;

/*
 * A job never writes what it reads, so one that was given up half-way can be
 * done again. With no length, it touches nothing.
 */
typedef struct {
    uct_ze_segment_t row; /* the length is that of the packed side or result */
    unsigned kind;
    unsigned unit; /* bytes that a work-item takes at a time */
    union {
        uct_ze_job_layout_t layout;
        uct_ze_job_operands_t operands;
    };
} uct_ze_job_t;

#endif
