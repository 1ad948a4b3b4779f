/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* libucx_perftest_ze: gives ucx_perftest the three Level Zero memory types. */

#include "ze_args.h"

#include <abi/abi.h>
#include <abi/perftest.h>
#include <tools/common/gpu.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define UCX_PERF_ZE_ORDINAL "UCX_ZE_COPY_DEVICE_ORDINAL"
#define UCX_PERF_ZE_NO_GPU  (-1)

static struct {
    int argc;
    char **argv;
    pthread_mutex_t lock; /* each test thread calls init */
    long ordinal;
    ze_tool_gpu_t gpu;
} ucx_perf_ze = {.lock    = PTHREAD_MUTEX_INITIALIZER,
                 .ordinal = UCX_PERF_ZE_NO_GPU};

static int ucx_perf_ze_is_ours(ucs_memory_type_t type)
{
    return (type == UCS_MEMORY_TYPE_ZE_HOST) ||
           (type == UCS_MEMORY_TYPE_ZE_DEVICE) ||
           (type == UCS_MEMORY_TYPE_ZE_MANAGED);
}

/*
 * To ucx_perftest, -a also means that kernels on that GPU post the operations,
 * and -T counts their threads. We have no such kernels: here -a only picks
 * GPUs.
 */
static void ucx_perf_ze_post_from_host(ucx_perf_params_t *params)
{
    if (ucx_perf_ze_is_ours(params->send_device.mem_type)) {
        params->send_device.mem_type = UCS_MEMORY_TYPE_LAST;
        params->recv_device.mem_type = UCS_MEMORY_TYPE_LAST;
        if (params->device_thread_count > 1) {
            ucs_warn("with -a, -T has no effect on Level Zero memory. Choose "
                     "GPUs for several threads with " UCX_PERF_ZE_ORDINAL ".");
        }
    }
}

/*
 * The first process receives. Without -a or a setting, each takes its own GPU.
 */
static long ucx_perf_ze_choose_gpu(const ucx_perf_params_t *params,
                                   unsigned num_gpus)
{
    unsigned index      = params->rte->group_index(params->rte_group);
    int chosen          = (index == 0) ? params->recv_device.device_id :
                                         params->send_device.device_id;
    const char *setting = getenv(UCX_PERF_ZE_ORDINAL);
    char *end;

    if (chosen >= 0) {
        return chosen;
    }
    if (setting != NULL) {
        long ordinal = strtol(setting, &end, 10);

        if (end != setting) {
            return ordinal;
        }
    }
    return index % num_gpus;
}

static ucs_status_t ucx_perf_ze_open(long ordinal)
{
    char text[24];

    if (ordinal == ucx_perf_ze.ordinal) {
        return UCS_OK;
    }
    if (ucx_perf_ze.ordinal != UCX_PERF_ZE_NO_GPU) {
        ze_tool_gpu_close(&ucx_perf_ze.gpu);
        ucx_perf_ze.ordinal = UCX_PERF_ZE_NO_GPU;
    }
    if (ze_tool_gpu_open(&ucx_perf_ze.gpu, ordinal) != ZE_RESULT_SUCCESS) {
        ucs_error("cannot open Level Zero GPU %ld", ordinal);
        return UCS_ERR_NO_DEVICE;
    }

    /*
     * UCP tests allocate through ze_copy, which has not read its settings yet.
     */
    ucx_perf_ze.ordinal = ordinal;
    snprintf(text, sizeof(text), "%ld", ordinal);
    setenv(UCX_PERF_ZE_ORDINAL, text, 1);
    return UCS_OK;
}

static int ucx_perf_ze_aborts_ucp(ucs_memory_type_t type)
{
    return ucx_perf_ze_is_ours(type) && (uct_ze_abi_safe_type(type) != type);
}

/* Says why, if it cannot. */
static int ucx_perf_ze_can_run(const ucx_perf_params_t *params)
{
    /* The transports that have atomics would use the CPU, and crash. */
    if ((params->api != UCX_PERF_API_UCP) &&
        (params->command >= UCX_PERF_CMD_ADD) &&
        (params->command <= UCX_PERF_CMD_CSWAP) &&
        (params->recv_mem_type == UCS_MEMORY_TYPE_ZE_DEVICE)) {
        ucs_error("atomic operations do not work on ze-device memory through "
                  "UCT");
        return 0;
    }

    if ((params->api == UCX_PERF_API_UCP) &&
        (ucx_perf_ze_aborts_ucp(params->send_mem_type) ||
         ucx_perf_ze_aborts_ucp(params->recv_mem_type))) {
        ucs_error("this UCX has assertions, and would abort on ze-host or "
                  "ze-managed memory. Use ze-device, or build UCX with "
                  "--disable-assertions.");
        return 0;
    }
    return 1;
}

static ucs_status_t ucx_perf_ze_init(ucx_perf_context_t *perf)
{
    unsigned num_gpus   = ze_tool_gpu_count();
    ucs_status_t status = UCS_ERR_NO_DEVICE;
    long ordinal;

    if (num_gpus == 0) {
        ucs_error("Level Zero finds no GPU");
        return status;
    }

    if (!ucx_perf_ze_can_run(&perf->params)) {
        return UCS_ERR_UNSUPPORTED;
    }

    ucx_perf_ze_post_from_host(&perf->params);
    pthread_mutex_lock(&ucx_perf_ze.lock);
    ordinal = ucx_perf_ze_choose_gpu(&perf->params, num_gpus);
    if ((ordinal < 0) || (ordinal >= num_gpus)) {
        ucs_error("there is no Level Zero GPU %ld: choose from 0 to %u",
                  ordinal, num_gpus - 1);
    } else {
        status = ucx_perf_ze_open(ordinal);
    }
    pthread_mutex_unlock(&ucx_perf_ze.lock);
    return status;
}

static ucs_status_t
ucx_perf_ze_alloc(const ucx_perf_context_t *perf, ucs_memory_type_t type,
                  size_t length, unsigned flags, uct_allocated_memory_t *memory)
{
    ucs_status_t status;

    memory->address = ze_tool_gpu_alloc(&ucx_perf_ze.gpu, type, length);
    if (memory->address == NULL) {
        ucs_error("cannot allocate %zu bytes of Level Zero memory", length);
        return UCS_ERR_NO_MEMORY;
    }

    memory->md = uct_ze_abi_perf_md(perf, UCT_ZE_ABI_HAS_ASSERTIONS);
    status     = uct_md_mem_reg(memory->md, memory->address, length, flags,
                                &memory->memh);
    if (status != UCS_OK) {
        ze_tool_gpu_free(&ucx_perf_ze.gpu, memory->address);
        return status;
    }

    memory->length   = length;
    memory->mem_type = type;
    return UCS_OK;
}

static void ucx_perf_ze_free(const ucx_perf_context_t *perf,
                             uct_allocated_memory_t *memory)
{
    uct_md_mem_dereg(memory->md, memory->memh);
    ze_tool_gpu_free(&ucx_perf_ze.gpu, memory->address);
}

static void ucx_perf_ze_check(const char *action, ze_result_t result)
{
    if (result != ZE_RESULT_SUCCESS) {
        ucs_error("cannot %s Level Zero memory: error 0x%x", action, result);
    }
}

static void ucx_perf_ze_memcpy(void *dst, ucs_memory_type_t dst_type,
                               const void *src, ucs_memory_type_t src_type,
                               size_t length)
{
    ucx_perf_ze_check("copy",
                      ze_tool_gpu_copy(&ucx_perf_ze.gpu, dst, src, length));
}

static void *ucx_perf_ze_memset(void *dst, int value, size_t length)
{
    ucx_perf_ze_check("fill",
                      ze_tool_gpu_set(&ucx_perf_ze.gpu, dst, value, length));
    return dst;
}

/* ucx_perftest does not tell uct_alloc the type, so each type has its own. */
#define UCX_PERF_ZE_ALLOCATOR(_name, _type) \
    static ucs_status_t _name##_alloc(const ucx_perf_context_t *perf, \
                                      size_t length, unsigned flags, \
                                      uct_allocated_memory_t *memory) \
    { \
        return ucx_perf_ze_alloc(perf, _type, length, flags, memory); \
    } \
    static const ucx_perf_allocator_t _name = {.mem_type  = (_type), \
                                               .init      = ucx_perf_ze_init, \
                                               .uct_alloc = _name##_alloc, \
                                               .uct_free  = ucx_perf_ze_free, \
                                               .memcpy    = ucx_perf_ze_memcpy, \
                                               .memset    = ucx_perf_ze_memset}

UCX_PERF_ZE_ALLOCATOR(ucx_perf_ze_host, UCS_MEMORY_TYPE_ZE_HOST);
UCX_PERF_ZE_ALLOCATOR(ucx_perf_ze_device, UCS_MEMORY_TYPE_ZE_DEVICE);
UCX_PERF_ZE_ALLOCATOR(ucx_perf_ze_managed, UCS_MEMORY_TYPE_ZE_MANAGED);

/* The GNU C library gives constructors the program's arguments. */
static void UCS_F_CTOR ucx_perf_ze_save_args(int argc, char **argv)
{
    ucx_perf_ze.argc = argc;
    ucx_perf_ze.argv = argv;
}

ucs_status_t ucs_module_global_init(void)
{
    const ucx_perf_allocator_t **allocators =
            (const ucx_perf_allocator_t **)dlsym(RTLD_DEFAULT,
                                                 UCX_PERF_ALLOCATORS_SYMBOL);

    /* libuct_ze tells the user of a UCX that we do not support. */
    if ((allocators == NULL) ||
        (uct_ze_abi_bind(__builtin_return_address(0), 1) != NULL) ||
        !UCX_PERF_LAYOUT_IS_KNOWN) {
        return UCS_ERR_UNSUPPORTED;
    }

    allocators[UCS_MEMORY_TYPE_ZE_HOST]    = &ucx_perf_ze_host;
    allocators[UCS_MEMORY_TYPE_ZE_DEVICE]  = &ucx_perf_ze_device;
    allocators[UCS_MEMORY_TYPE_ZE_MANAGED] = &ucx_perf_ze_managed;
    ucx_perf_ze_expand_args(ucx_perf_ze.argc, ucx_perf_ze.argv);
    return UCS_OK;
}
