/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "cuda.h"
#include "fail.h"

#include <dlfcn.h>

/* Calls the driver, given the types of the parameters in parentheses. */
#define BENCH_CUDA(_name, _types, ...) \
    bench_cuda_check(#_name, \
                     ((int(*) _types)bench_cuda_find(#_name))(__VA_ARGS__))

static void *bench_cuda_find(const char *name)
{
    static void *library;
    void *function = NULL;

    if (library == NULL) {
        library = dlopen("libcuda.so.1", RTLD_NOW);
    }
    if (library != NULL) {
        function = dlsym(library, name);
    }
    if (function == NULL) {
        bench_fail("cuda_ipc needs NVIDIA's driver: %s", dlerror());
    }
    return function;
}

static void bench_cuda_check(const char *name, int result)
{
    if (result != 0) {
        bench_fail("%s failed with error %d", name, result);
    }
}

void bench_cuda_start(void)
{
    void *context;

    BENCH_CUDA(cuInit, (unsigned), 0);
    BENCH_CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    BENCH_CUDA(cuCtxSetCurrent, (void *), context);
}

void *bench_cuda_alloc(size_t size)
{
    void *address;

    BENCH_CUDA(cuMemAlloc_v2, (void **, size_t), &address, size);
    return address;
}

void bench_cuda_free(void *address)
{
    BENCH_CUDA(cuMemFree_v2, (void *), address);
}

void bench_cuda_copy(void *dst, const void *src, size_t length)
{
    BENCH_CUDA(cuMemcpy, (void *, const void *, size_t), dst, src, length);
    BENCH_CUDA(cuStreamSynchronize, (void *), NULL);
}
