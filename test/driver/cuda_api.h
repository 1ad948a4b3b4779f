/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The CUDA driver, opened at run time so that the back end builds and links
 * without it. All simulated GPUs share the first NVIDIA GPU.
 */

#ifndef SIM_CUDA_API_H
#define SIM_CUDA_API_H

#include "backend.h"

#include <cuda.h>

/* clang-format off */
#define SIM_CUDA_FUNCTIONS(_) \
    _(cuCtxGetCurrent) \
    _(cuCtxSetCurrent) \
    _(cuDeviceGetAttribute) \
    _(cuDeviceGetName) \
    _(cuDevicePrimaryCtxRetain) \
    _(cuEventCreate) \
    _(cuEventDestroy) \
    _(cuEventQuery) \
    _(cuEventRecord) \
    _(cuGetErrorName) \
    _(cuInit) \
    _(cuLaunchKernel) \
    _(cuMemAddressFree) \
    _(cuMemAddressReserve) \
    _(cuMemCreate) \
    _(cuMemExportToShareableHandle) \
    _(cuMemGetAllocationGranularity) \
    _(cuMemHostRegister) \
    _(cuMemHostUnregister) \
    _(cuMemImportFromShareableHandle) \
    _(cuMemMap) \
    _(cuMemRelease) \
    _(cuMemSetAccess) \
    _(cuMemUnmap) \
    _(cuMemcpyAsync) \
    _(cuMemsetD8Async) \
    _(cuModuleGetFunction) \
    _(cuModuleLoadData) \
    _(cuStreamCreate) \
    _(cuStreamDestroy) \
    _(cuStreamQuery) \
    _(cuStreamSynchronize) \
    _(cuStreamWaitValue32) \
    _(cuStreamWriteValue32)
/* clang-format on */

#define SIM_CUDA_MEMBER(_name) __typeof__(_name) *_name;

typedef struct {
    SIM_CUDA_FUNCTIONS(SIM_CUDA_MEMBER)
} sim_cuda_api_t;

/* Returns the functions, with the GPU's context current in this thread. */
const sim_cuda_api_t *sim_cuda(void);

bool sim_cuda_check(const char *function, CUresult result);

/* Calls CUDA and reports a failure. True on success. */
#define SIM_CUDA(_function, ...) \
    sim_cuda_check(#_function, sim_cuda()->_function(__VA_ARGS__))

#endif
