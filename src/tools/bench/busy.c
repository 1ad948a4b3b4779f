#include "busy.h"
#include "cuda.h"
#include "fail.h"

#include <tools/common/child.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

#define BENCH_CUDA_MULTIPROCESSORS 16 /* the number of that attribute */
#define BENCH_CUDA_NON_BLOCKING    1

/* Several waves of groups, each of some tens of microseconds */
#define BENCH_BUSY_GROUP_SIZE           256
#define BENCH_BUSY_GROUPS_PER_PROCESSOR 64
#define BENCH_BUSY_LAUNCHES_PER_WAIT    4
#define BENCH_BUSY_ALONE_USEC           100000

/*
 * Arithmetic alone: it takes the GPU's processors, and none of its bandwidth.
 */
static const char bench_busy_ptx[] =
        ".version 6.3\n"
        ".target sm_75\n"
        ".address_size 64\n"
        ".visible .entry busy()\n"
        "{\n"
        "  .reg .f32 x; .reg .u32 i; .reg .pred p;\n"
        "  mov.u32 i, %tid.x; cvt.rn.f32.u32 x, i; mov.u32 i, 0;\n"
        "again:\n"
        "  fma.rn.f32 x, x, 0f3F7FFF00, 0f3F800000;\n"
        "  add.u32 i, i, 1; setp.lt.u32 p, i, 2048; @p bra again;\n"
        "  setp.lt.f32 p, x, 0f00000000; @p trap;\n"
        "  ret;\n"
        "}\n";

static struct {
    void *kernel;
    void *stream;
    int processors;
    pthread_t thread;
    atomic_bool is_running;
    atomic_ulong waits;
    unsigned long waits_at_start;
    double started;
    double rate_alone;
} bench_busy;

static void bench_busy_load(void)
{
    void *module;

    BENCH_CUDA(cuModuleLoadData, (void **, const void *), &module,
               bench_busy_ptx);
    BENCH_CUDA(cuModuleGetFunction, (void **, void *, const char *),
               &bench_busy.kernel, module, "busy");
    BENCH_CUDA(cuStreamCreate, (void **, unsigned), &bench_busy.stream,
               BENCH_CUDA_NON_BLOCKING);
    BENCH_CUDA(cuDeviceGetAttribute, (int *, int, int), &bench_busy.processors,
               BENCH_CUDA_MULTIPROCESSORS, 0);
}

static void *bench_busy_run(void *unused)
{
    bench_cuda_start();
    if (bench_busy.kernel == NULL) {
        bench_busy_load();
    }

    while (bench_busy.is_running) {
        for (int i = 0; i < BENCH_BUSY_LAUNCHES_PER_WAIT; ++i) {
            BENCH_CUDA(cuLaunchKernel,
                       (void *, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, unsigned, void *, void **, void **),
                       bench_busy.kernel,
                       bench_busy.processors * BENCH_BUSY_GROUPS_PER_PROCESSOR,
                       1, 1, BENCH_BUSY_GROUP_SIZE, 1, 1, 0, bench_busy.stream,
                       NULL, NULL);
        }
        BENCH_CUDA(cuStreamSynchronize, (void *), bench_busy.stream);
        ++bench_busy.waits;
    }
    return NULL;
}

/* Since the last call */
static double bench_busy_rate(void)
{
    unsigned long waits = bench_busy.waits;
    double now          = ze_tool_now();
    double rate         = (double)(waits - bench_busy.waits_at_start) /
                          (now - bench_busy.started);

    bench_busy.waits_at_start = waits;
    bench_busy.started        = now;
    return rate;
}

void bench_busy_start(void)
{
    bench_busy.is_running = true;
    bench_busy.waits      = 0;
    if (pthread_create(&bench_busy.thread, NULL, bench_busy_run, NULL) != 0) {
        bench_fail("cannot start a thread");
    }

    while (bench_busy.waits == 0) {
        usleep(1000);
    }
    bench_busy_rate();
    usleep(BENCH_BUSY_ALONE_USEC);
    bench_busy.rate_alone = bench_busy_rate();
}

double bench_busy_stop(void)
{
    double rate = bench_busy_rate();

    bench_busy.is_running = false;
    pthread_join(bench_busy.thread, NULL);
    return rate / bench_busy.rate_alone;
}
