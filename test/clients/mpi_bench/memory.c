/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "memory.h"

#include "tools/common/gpu.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define GROUP_SIZE 256

/* Calls CUDA's driver, given the types of the parameters in parentheses. */
#define CUDA(_name, _types, ...) \
    do { \
        static void *function; \
        if (function == NULL) { \
            function = dlsym(libcuda, #_name); \
        } \
        require((function != NULL) && \
                        (((int(*) _types)function)(__VA_ARGS__) == 0), \
                #_name " failed"); \
    } while (0)

/* An application's kernel: dst[i * dst_step] = src[i * src_step], in bytes */
static const char ptx[] =
        ".version 6.3\n.target sm_75\n.address_size 64\n"
        ".visible .entry strided(.param .u64 dst, .param .u64 dst_step,\n"
        "    .param .u64 src, .param .u64 src_step, .param .u64 count) {\n"
        "  .reg .u32 %g, %n, %t; .reg .u64 %i, %a, %b, %v; .reg .pred %p;\n"
        "  mov.u32 %g, %ctaid.x; mov.u32 %n, %ntid.x; mov.u32 %t, %tid.x;\n"
        "  mad.lo.u32 %g, %g, %n, %t; cvt.u64.u32 %i, %g;\n"
        "  ld.param.u64 %a, [count]; setp.ge.u64 %p, %i, %a; @%p ret;\n"
        "  ld.param.u64 %a, [src]; ld.param.u64 %b, [src_step];\n"
        "  mad.lo.u64 %a, %i, %b, %a; ld.global.u64 %v, [%a];\n"
        "  ld.param.u64 %a, [dst]; ld.param.u64 %b, [dst_step];\n"
        "  mad.lo.u64 %a, %i, %b, %a; st.global.u64 [%a], %v;\n"
        "  ret;\n}\n";

static ze_tool_gpu_t gpu;
static bool is_level_zero;
static void *libcuda, *cuda_kernel, *cuda_stream;

static void check(ze_result_t result)
{
    require(result == ZE_RESULT_SUCCESS, "a call to Level Zero failed");
}

static void open_cuda(void)
{
    void *context, *module;

    libcuda = dlopen("libcuda.so.1", RTLD_NOW);
    require(libcuda != NULL, "CUDA memory needs NVIDIA's driver");
    CUDA(cuInit, (unsigned), 0);
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    CUDA(cuCtxSetCurrent, (void *), context);
    CUDA(cuModuleLoadData, (void **, const void *), &module, ptx);
    CUDA(cuModuleGetFunction, (void **, void *, const char *), &cuda_kernel,
         module, "strided");
    CUDA(cuStreamCreate, (void **, unsigned), &cuda_stream, 1);
}

/* The cuda driver's device memory is CUDA's, and so takes the same kernel. */
void memory_open(const char *kind, int rank)
{
    const char *driver = getenv("ZE_RUN_DRIVER");

    is_level_zero = strcmp(kind, "device") == 0;
    if (is_level_zero) {
        check(ze_tool_gpu_open(&gpu, rank % MAX(ze_tool_gpu_count(), 1)));
    }
    if ((strcmp(kind, "cuda") == 0) ||
        (is_level_zero && (driver != NULL) && (strcmp(driver, "cuda") == 0))) {
        open_cuda();
    }
}

void *memory_allocate(size_t size)
{
    void *address = NULL;

    if (is_level_zero) {
        address = ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, size);
    } else if (libcuda != NULL) {
        CUDA(cuMemAlloc_v2, (void **, size_t), &address, size);
    } else {
        address = malloc(size);
    }
    require(address != NULL, "out of memory");
    return address;
}

void memory_copy(void *dst, const void *src, size_t length)
{
    if (is_level_zero) {
        check(ze_tool_gpu_copy(&gpu, dst, src, length));
    } else if (libcuda != NULL) {
        CUDA(cuMemcpyAsync, (void *, const void *, size_t, void *), dst, src,
             length, cuda_stream);
        CUDA(cuStreamSynchronize, (void *), cuda_stream);
    } else {
        memcpy(dst, src, length);
    }
}

/* On an Intel GPU, one copy of a region stands in for the kernel. */
void memory_copy_strided(double *dst, size_t dst_stride, const double *src,
                         size_t src_stride, size_t count)
{
    size_t dst_step         = dst_stride * sizeof(double);
    size_t src_step         = src_stride * sizeof(double);
    void *arguments[]       = {(void *)&dst, &dst_step, (void *)&src, &src_step,
                               &count};
    ze_copy_region_t region = {.width = sizeof(double), .height = count};

    if (libcuda != NULL) {
        CUDA(cuLaunchKernel,
             (void *, unsigned, unsigned, unsigned, unsigned, unsigned,
              unsigned, unsigned, void *, void **, void **),
             cuda_kernel, howmany(count, GROUP_SIZE), 1, 1, GROUP_SIZE, 1, 1, 0,
             cuda_stream, arguments, NULL);
        CUDA(cuStreamSynchronize, (void *), cuda_stream);
    } else if (is_level_zero) {
        check(zeCommandListAppendMemoryCopyRegion(gpu.list, dst, &region,
                                                  dst_step, 0, src, &region,
                                                  src_step, 0, NULL, 0, NULL));
    } else {
        for (size_t i = 0; i < count; ++i) {
            dst[i * dst_stride] = src[i * src_stride];
        }
    }
}
