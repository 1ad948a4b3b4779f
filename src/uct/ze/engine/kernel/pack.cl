/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Packs or unpacks a datatype. Neighbouring work-items take neighbouring units
 * of the packed side, and each finds its unit's place from the description.
 */

#include "job.cl"

typedef unsigned __attribute__((vector_size(16))) uct_ze_quad_t;

/* A member of a node, wherever that lies */
#define UCT_ZE_NODE(_job, _index, _type, _member) \
    (((_index) < UCT_ZE_JOB_NODES) ? \
             (_job)->layout.nodes[_index]._member : \
             UCT_ZE_AT(_type, \
                       (_job)->layout.all_nodes + \
                               ((_index) * sizeof(uct_ze_node_t)) + \
                               __builtin_offsetof(uct_ze_node_t, _member)))

/* A GPU takes many times as long to divide in 64 bits. */
UCT_ZE_DEVICE_CODE unsigned long uct_ze_divide(unsigned long a, unsigned long b)
{
    if (((a | b) >> 32) == 0) {
        return (unsigned)a / (unsigned)b;
    }
    return a / b;
}

/* The last of some consecutive nodes that starts at or before a position */
UCT_ZE_DEVICE_CODE unsigned uct_ze_find_part(uct_ze_job_h job, unsigned first,
                                             unsigned count,
                                             unsigned long position)
{
    while (count > 1) {
        const unsigned step = count / 2;

        if (UCT_ZE_NODE(job, first + step, unsigned long, start) <= position) {
            first += step;
        }
        count -= step;
    }
    return first;
}

/* How far from the buffer's address the byte at a packed position lies */
UCT_ZE_DEVICE_CODE unsigned long uct_ze_locate(uct_ze_job_h job,
                                               unsigned long position)
{
    unsigned long place = 0;
    unsigned node       = 0;

    for (;;) {
        const unsigned long size = UCT_ZE_NODE(job, node, unsigned long, size);
        const unsigned num_parts = UCT_ZE_NODE(job, node, unsigned, num_parts);
        const unsigned long repetition = uct_ze_divide(position, size);

        position -= repetition * size;
        place += UCT_ZE_NODE(job, node, long, offset) +
                 (repetition * UCT_ZE_NODE(job, node, long, stride));
        if (num_parts == 0) {
            return place + position;
        }

        node = uct_ze_find_part(job,
                                UCT_ZE_NODE(job, node, unsigned, first_part),
                                num_parts, position);
        position -= UCT_ZE_NODE(job, node, unsigned long, start);
    }
}

/* The unit divides both addresses, the length, and all that the nodes hold. */
UCT_ZE_DEVICE_CODE void uct_ze_pack_part(uct_ze_job_h job, unsigned long item,
                                         unsigned long items)
{
    const unsigned unit = job->unit;

    for (unsigned long at = item * unit; at < job->row.length;
         at += items * unit) {
        const unsigned long place = uct_ze_locate(job, at);
        const int is_pack         = job->kind == UCT_ZE_JOB_PACK;
        const unsigned long dst   = job->row.dst + (is_pack ? at : place);
        const unsigned long src   = job->row.src + (is_pack ? place : at);

        if (unit == sizeof(uct_ze_quad_t)) {
            const uct_ze_quad_t quad = UCT_ZE_AT(uct_ze_quad_t, src);

            UCT_ZE_AT(uct_ze_quad_t, dst) = quad;
        } else {
            uct_ze_store(dst, unit, uct_ze_load(src, unit));
        }
    }
}

UCT_ZE_DEFINE_KERNEL(uct_ze_pack, uct_ze_pack_part)
