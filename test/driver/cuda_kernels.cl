/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The kernels for NVIDIA, where no library has OpenCL's built-ins. */

#define get_local_id(_dim)   __nvvm_read_ptx_sreg_tid_x()
#define get_local_size(_dim) __nvvm_read_ptx_sreg_ntid_x()
#define barrier(_flags)      __syncthreads()

#define get_global_id(_dim) \
    (((_dim) == 0) ? ((ulong)__nvvm_read_ptx_sreg_ctaid_x() * \
                      __nvvm_read_ptx_sreg_ntid_x()) + \
                             __nvvm_read_ptx_sreg_tid_x() : \
                     (ulong)__nvvm_read_ptx_sreg_ctaid_y())
#define get_global_size(_dim) \
    (((_dim) == 0) ? (ulong)__nvvm_read_ptx_sreg_nctaid_x() * \
                             __nvvm_read_ptx_sreg_ntid_x() : \
                     (ulong)__nvvm_read_ptx_sreg_nctaid_y())

#include <uct/ze/engine/kernel/gather.cl>
#include <uct/ze/engine/kernel/pack.cl>
#include <uct/ze/engine/kernel/reduce.cl>
