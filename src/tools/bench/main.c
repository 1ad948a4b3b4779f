/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "bench.h"
#include "busy.h"
#include "fail.h"

#include <tools/common/child.h>
#include <tools/common/gpu.h>
#include <tools/common/output.h>
#include <uct/ze/base/ze_link.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t bench_fork(void)
{
    pid_t pid = ze_tool_fork();

    if (pid < 0) {
        bench_fail("cannot start a process: %m");
    }
    return pid;
}

static void bench_describe_gpu(bench_machine_t *machine, unsigned end,
                               long ordinal)
{
    ze_device_properties_t device = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    ze_driver_properties_t driver = {
            .stype = ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES};
    ze_device_memory_properties_t memory = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES};
    uint32_t one = 1;
    ze_tool_gpu_t gpu;

    if (ordinal >= machine->num_gpus) {
        bench_fail("there is no GPU %ld: choose from 0 to %u", ordinal,
                   machine->num_gpus - 1);
    }
    if ((ze_tool_gpu_open(&gpu, ordinal) != ZE_RESULT_SUCCESS) ||
        (zeDeviceGetProperties(gpu.device, &device) != ZE_RESULT_SUCCESS) ||
        (zeDriverGetProperties(gpu.driver, &driver) != ZE_RESULT_SUCCESS) ||
        (zeDeviceGetMemoryProperties(gpu.device, &one, &memory) !=
         ZE_RESULT_SUCCESS)) {
        bench_fail("cannot open GPU %ld", ordinal);
    }

    machine->vendor         = device.vendorId;
    machine->driver_version = driver.driverVersion;
    machine->is_simulated |= ze_tool_gpu_is_simulated(&device);
    if ((end == 0) || (memory.totalSize < machine->memory_size)) {
        machine->memory_size = memory.totalSize;
    }
    snprintf(machine->names[end], sizeof(machine->names[end]), "%s",
             device.name);
    ze_tool_gpu_close(&gpu);
}

static bool bench_are_two_cards(unsigned first, unsigned second)
{
    ze_device_properties_t props[2] = {
            {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES},
            {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES}};
    ze_tool_gpu_t gpu;

    ze_tool_gpu_find(first, &gpu);
    zeDeviceGetProperties(gpu.device, &props[0]);
    ze_tool_gpu_find(second, &gpu);
    zeDeviceGetProperties(gpu.device, &props[1]);
    return memcmp(&props[0].uuid, &props[1].uuid, UCT_ZE_UUID_TILE) != 0;
}

/* --costs looks past the other tile of GPU 0, for a second card. */
static unsigned bench_usual_target(const bench_t *bench)
{
    for (unsigned i = 1; bench->options.costs && (i < bench->machine.num_gpus);
         ++i) {
        if (bench_are_two_cards(0, i)) {
            return i;
        }
    }
    return (bench->machine.num_gpus > 1) ? 1 : 0;
}

/* In a child, as a process that has started a GPU driver cannot fork. */
static void bench_probe(bench_t *bench)
{
    long *gpus = bench->options.gpus;
    pid_t pid  = bench_fork();

    if (pid != 0) {
        if (ze_tool_join(&pid, 1, INFINITY) != 0) {
            exit(EXIT_FAILURE);
        }
        return;
    }

    bench->machine.num_gpus = ze_tool_gpu_count();
    if (bench->machine.num_gpus == 0) {
        bench_fail("Level Zero finds no GPU");
    }
    if (gpus[0] < 0) {
        gpus[0] = 0;
        gpus[1] = bench_usual_target(bench);
    }
    bench_describe_gpu(&bench->machine, 0, gpus[0]);
    bench_describe_gpu(&bench->machine, 1, gpus[1]);
    bench->machine.has_two_cards = bench_are_two_cards(gpus[0], gpus[1]);
    exit(EXIT_SUCCESS);
}

/* Without its compiler, Intel's driver aborts at any work on that ring. */
static bool bench_try_model(unsigned gpu)
{
    pid_t pid = bench_fork();

    if (pid == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        bench_busy_start(gpu);
        bench_busy_stop();
        exit(EXIT_SUCCESS);
    }
    return ze_tool_join(&pid, 1, INFINITY) == 0;
}

static pid_t bench_start_rank(bench_t *bench, bench_path_t path, unsigned rank,
                              const int *socks)
{
    pid_t pid = bench_fork();

    if (pid == 0) {
        bench_run(bench, path, rank, socks);
        exit(EXIT_SUCCESS);
    }
    return pid;
}

/*
 * If one process fails, the others might wait for it for ever, and are killed.
 */
static bool bench_run_path(bench_t *bench, bench_path_t path)
{
    unsigned targets = bench_path_uses_ucp(path) ? bench->num_peers : 0;
    pid_t pids[1 + BENCH_MAX_PEERS];
    int socks[BENCH_MAX_PEERS], pair[2];

    for (unsigned i = 0; i < targets; ++i) {
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) {
            bench_fail("cannot create a socket: %m");
        }
        socks[i]    = pair[0];
        pids[1 + i] = bench_start_rank(bench, path, 1 + i, &pair[1]);
        close(pair[1]);
    }

    pids[0] = bench_start_rank(bench, path, 0, socks);
    for (unsigned i = 0; i < targets; ++i) {
        close(socks[i]);
    }
    return ze_tool_join(pids, 1 + targets, INFINITY) == 0;
}

static bool bench_fell_back(bench_path_t path, const bench_result_t *result)
{
    if (path == BENCH_CUDA_IPC) {
        return strcmp(result->transport, "cuda_ipc") != 0;
    }
    return !bench_path_is_bare(path) && (path != BENCH_STAGING) &&
           !bench_is_plugins(result->transport);
}

/* Returns what went wrong with a path that ran to its end, or NULL. */
static const char *bench_judge(const bench_t *bench, bench_path_t path)
{
    const char *fault = NULL;

    for (bench_op_t op = 0; op < BENCH_NUM_OPS; ++op) {
        for (unsigned i = 0; i < bench->num_rows; ++i) {
            const bench_result_t *result = &bench->results[path][op][i];

            if (result->is_wrong) {
                return "delivered wrong bytes";
            }
            if (result->is_checked && bench_fell_back(path, result)) {
                fault = "fell back to another transport";
            }
        }
    }
    return fault;
}

static pid_t bench_start_path(bench_t *bench, bench_path_t path)
{
    pid_t pid;

    fprintf(stderr, "ucx_ze_bench: measuring %s\n", bench_path_names[path]);
    pid = bench_fork();
    if (pid == 0) {
        exit(bench_run_path(bench, path) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    return pid;
}

/* Waits for whichever path ends next, and returns whether it passed. */
static bool bench_end_path(bench_t *bench, const pid_t *pids)
{
    bench_path_t path = BENCH_NUM_PATHS;
    const char *fault;
    int status;

    /* A shell that ran us by exec may have left us children of its own. */
    while (path == BENCH_NUM_PATHS) {
        pid_t ended = wait(&status);

        if (ended < 0) {
            bench_fail("cannot wait for a process: %m");
        }
        for (path = 0; (path < BENCH_NUM_PATHS) && (pids[path] != ended);) {
            ++path;
        }
    }

    bench_turns_leave(&bench->turns, path);
    fault = (status == 0) ? bench_judge(bench, path) : "did not finish";
    if (fault != NULL) {
        fprintf(stderr, "ucx_ze_bench: FAILED: %s %s\n", bench_path_names[path],
                fault);
    }
    return fault == NULL;
}

static bool bench_run_paths(bench_t *bench)
{
    pid_t pids[BENCH_NUM_PATHS] = {0};
    bool has_passed             = true;

    bench->turns.num_paths = BENCH_NUM_PATHS;
    bench->turns.present   = bench->options.paths;
    for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
        if (!(bench->options.paths & (1U << path))) {
            continue;
        }

        pids[path] = bench_start_path(bench, path);
        if (!bench->options.interleave) {
            has_passed &= bench_end_path(bench, pids);
        }
    }
    while (bench->turns.present != 0) {
        has_passed &= bench_end_path(bench, pids);
    }
    return has_passed;
}

int main(int argc, char **argv)
{
    bench_t *bench = mmap(NULL, sizeof(*bench), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    bool has_passed;

    ze_tool_output_open();
    if (bench == MAP_FAILED) {
        bench_fail("no memory for the results");
    }

    bench_parse_options(argc, argv, &bench->options);
    bench_probe(bench);
    bench_choose_rows(bench);
    if (bench->options.busy || bench->options.costs) {
        bench->machine.runs_model = bench_try_model(bench->options.gpus[0]);
    }
    if (bench->options.busy && !bench->machine.runs_model) {
        bench_fail("%s", bench_lack_reasons[BENCH_LACKS_COMPUTE]);
    }
    has_passed = bench_run_paths(bench);

    if (bench->options.json) {
        bench_print_json(bench);
    } else {
        bench_print_table(bench);
    }
    return ((fflush(stdout) == 0) && has_passed) ? EXIT_SUCCESS : EXIT_FAILURE;
}
