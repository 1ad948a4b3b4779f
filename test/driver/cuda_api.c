/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "cuda_api.h"

#include <dlfcn.h>
#include <stdio.h>

#define SIM_WARP_SIZE     32
#define SIM_NVIDIA_VENDOR 0x10de

/* cuda.h maps many names to versioned ones, which must be expanded first. */
#define SIM_CUDA_QUOTE(_name) #_name
#define SIM_CUDA_SYMBOL(_name) \
    {SIM_CUDA_QUOTE(_name), (void **)&sim_cuda_api._name},

static sim_cuda_api_t sim_cuda_api;
static CUcontext sim_cuda_context;
static char sim_cuda_name[128];

const sim_cuda_api_t *sim_cuda(void)
{
    CUcontext current = NULL;

    sim_cuda_api.cuCtxGetCurrent(&current);
    if (current != sim_cuda_context) {
        sim_cuda_api.cuCtxSetCurrent(sim_cuda_context);
    }
    return &sim_cuda_api;
}

bool sim_cuda_check(const char *function, CUresult result)
{
    const char *name = "an unknown error";

    if (result != CUDA_SUCCESS) {
        sim_cuda_api.cuGetErrorName(result, &name);
        sim_refuse(0, "%s failed with %s", function, name);
    }
    return result == CUDA_SUCCESS;
}

bool sim_backend_init(void)
{
    static const struct {
        const char *name;
        void **slot;
    } symbols[]   = {SIM_CUDA_FUNCTIONS(SIM_CUDA_SYMBOL)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW);

    for (size_t i = 0; i < sizeof(symbols) / sizeof(symbols[0]); ++i) {
        *symbols[i].slot =
                (library != NULL) ? dlsym(library, symbols[i].name) : NULL;
        if (*symbols[i].slot == NULL) {
            sim_refuse(0, "the cuda driver needs NVIDIA's: %s", dlerror());
            return false;
        }
    }

    return sim_cuda_check("cuInit", sim_cuda_api.cuInit(0)) &&
           SIM_CUDA(cuDevicePrimaryCtxRetain, &sim_cuda_context, 0) &&
           SIM_CUDA(cuDeviceGetName, sim_cuda_name, sizeof(sim_cuda_name), 0);
}

static uint32_t sim_cuda_attribute(CUdevice_attribute attribute)
{
    int value = 0;

    SIM_CUDA(cuDeviceGetAttribute, &value, attribute, 0);
    return value;
}

void sim_backend_describe(ze_device_properties_t *props)
{
    props->vendorId = SIM_NVIDIA_VENDOR;

    /*
     * A multiprocessor stands for an execution unit, and a warp for a thread.
     */
    props->numSlices = props->numSubslicesPerSlice = 1;
    props->numEUsPerSubslice =
            sim_cuda_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    props->physicalEUSimdWidth = SIM_WARP_SIZE;
    props->numThreadsPerEU =
            sim_cuda_attribute(
                    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) /
            SIM_WARP_SIZE;
    snprintf(props->name, sizeof(props->name), "Software GPU on %s",
             sim_cuda_name);
}

/* The "cards" are one GPU, so a copy takes half of its memory's bandwidth. */
int64_t sim_backend_bandwidth(void)
{
    int64_t kilohertz =
            sim_cuda_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);

    return kilohertz * 1000 *
           sim_cuda_attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
}
