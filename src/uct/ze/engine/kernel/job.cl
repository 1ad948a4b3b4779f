/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* What the kernels that run a job have in common, on a GPU and on the CPU. */

#ifndef UCT_ZE_JOB_CL
#define UCT_ZE_JOB_CL

#include "ze_job.h"

#define UCT_ZE_DEVICE_CODE static inline __attribute__((always_inline))

#ifdef __OPENCL_C_VERSION__
typedef __local const uct_ze_job_t *uct_ze_job_h;

#define UCT_ZE_AT(_type, _address) (*(__global _type *)(_address))

/*
 * The job is in host memory, so each work-group reads it only once. The other
 * arguments are for the driver, which makes them resident. No job is of kind 0,
 * but a compiler would drop an argument that is never used.
 */
#define UCT_ZE_DEFINE_KERNEL(_name, _part) \
    __kernel void _name(__global const ulong *words, __global uchar *first, \
                        __global uchar *second) \
    { \
        __local uct_ze_job_t job; \
\
        for (uint i = get_local_id(0); i < sizeof(job) / sizeof(ulong); \
             i += get_local_size(0)) { \
            ((__local ulong *)&job)[i] = words[i]; \
        } \
        barrier(CLK_LOCAL_MEM_FENCE); \
\
        if (job.kind == 0) { \
            *first = *second; \
        } \
        _part(&job, get_global_id(0), get_global_size(0)); \
    }
#else
typedef const uct_ze_job_t *uct_ze_job_h;

#ifndef UCT_ZE_AT
/* NOLINTBEGIN(bugprone-macro-parentheses): a type */
#define UCT_ZE_AT(_type, _address) \
    (*(_type __attribute__((may_alias)) *)(_address))
/* NOLINTEND(bugprone-macro-parentheses) */
#endif

#define UCT_ZE_DEFINE_KERNEL(_name, _part)
#endif

UCT_ZE_DEVICE_CODE unsigned long uct_ze_load(unsigned long address,
                                             unsigned size)
{
    switch (size) {
    case 1:
        return UCT_ZE_AT(unsigned char, address);
    case 2:
        return UCT_ZE_AT(unsigned short, address);
    case 4:
        return UCT_ZE_AT(unsigned, address);
    default:
        return UCT_ZE_AT(unsigned long, address);
    }
}

UCT_ZE_DEVICE_CODE void uct_ze_store(unsigned long address, unsigned size,
                                     unsigned long bits)
{
    switch (size) {
    case 1:
        UCT_ZE_AT(unsigned char, address) = (unsigned char)bits;
        break;
    case 2:
        UCT_ZE_AT(unsigned short, address) = (unsigned short)bits;
        break;
    case 4:
        UCT_ZE_AT(unsigned, address) = (unsigned)bits;
        break;
    default:
        UCT_ZE_AT(unsigned long, address) = bits;
        break;
    }
}

#endif
