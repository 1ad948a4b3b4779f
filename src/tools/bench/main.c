#include "bench.h"
#include "fail.h"
#include "plan.h"

#include <tools/common/child.h>
#include <tools/common/gpu.h>
#include <tools/common/output.h>
#include <uct/ze/base/ze_link.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Where the CPU plays the GPU, more would only take longer. */
#define BENCH_MAX_BYTES_ON_CPU (128UL << 20)

static pid_t bench_fork(void)
{
    pid_t pid = ze_tool_fork();

    if (pid < 0) {
        bench_fail("cannot start a process: %m");
    }
    return pid;
}

static ze_device_uuid_t bench_describe_gpu(bench_machine_t *machine,
                                           unsigned end, long ordinal)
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
    machine->memory_size = (end == 0) ?
                                   memory.totalSize :
                                   MIN(machine->memory_size, memory.totalSize);
    snprintf(machine->names[end], sizeof(machine->names[end]), "%s",
             device.name);
    ze_tool_gpu_close(&gpu);
    return device.uuid;
}

/* In a child, as a process that has started a GPU driver cannot fork. */
static void bench_probe(bench_t *bench)
{
    long *gpus = bench->options.gpus;
    pid_t pid  = bench_fork();
    ze_device_uuid_t uuids[2];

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
        gpus[1] = (bench->machine.num_gpus > 1);
    }
    uuids[0] = bench_describe_gpu(&bench->machine, 0, gpus[0]);
    uuids[1] = bench_describe_gpu(&bench->machine, 1, gpus[1]);
    bench->machine.has_two_cards =
            memcmp(&uuids[0], &uuids[1], UCT_ZE_UUID_TILE) != 0;
    exit(EXIT_SUCCESS);
}

static bench_row_t bench_row(bench_work_t work, size_t block_size,
                             size_t blocks, size_t regions, bool is_host)
{
    return (bench_row_t){.work       = work,
                         .block_size = block_size,
                         .blocks     = blocks,
                         .regions    = regions,
                         .peers      = 1,
                         .is_host    = is_host};
}

/*
 * Each region gets as many blocks as every other, and at least one. With their
 * gaps, the blocks of one end take up to twice `max_bytes`.
 */
static void bench_add_row(bench_t *bench, bench_row_t row, size_t max_bytes)
{
    size_t room   = row.block_size * bench_plan_slots_per_block(&row);
    size_t blocks = MIN(row.blocks, 2 * max_bytes / room);

    row.blocks                     = MAX(1, blocks / row.regions) * row.regions;
    bench->rows[bench->num_rows++] = row;
    bench->num_peers               = MAX(bench->num_peers, row.peers);
    if (bench->options.sgl && bench_has_many_blocks(&row)) {
        row.is_sgl                     = true;
        bench->rows[bench->num_rows++] = row;
    }
}

static void bench_add_scattered(bench_t *bench, size_t size, size_t max_bytes)
{
    const bench_list_t *blocks = &bench->options.blocks,
                       *peers  = &bench->options.peers;

    for (unsigned i = 0; i < blocks->count; ++i) {
        for (unsigned k = 0; k < peers->count; ++k) {
            bench_row_t row =
                    bench_row(BENCH_SCATTERED, size, blocks->values[i],
                              peers->values[k], false);

            row.peers = row.regions;
            bench_add_row(bench, row, max_bytes);
        }
    }
}

static void bench_add_strided(bench_t *bench, size_t size, size_t max_bytes)
{
    const bench_list_t *blocks  = &bench->options.blocks,
                       *strides = bench->options.strides;

    for (unsigned i = 0; i < blocks->count; ++i) {
        for (unsigned k = 0; k < strides[0].count; ++k) {
            bench_row_t row =
                    bench_row(BENCH_STRIDED, size, blocks->values[i], 1, false);

            row.strides[0] = strides[0].values[k];
            row.strides[1] = strides[1].values[k];
            bench_add_row(bench, row, max_bytes);
        }
    }
}

static void bench_add_large(bench_t *bench, size_t max_bytes, bool is_host)
{
    const bench_list_t *large = &bench->options.large;

    for (unsigned i = 0; i < large->count; ++i) {
        bench_add_row(bench,
                      bench_row(BENCH_LARGE, large->values[i], 1, 1, is_host),
                      max_bytes);
    }
}

/* A prompt of 4,096 tokens: 32 layers of 8 heads, and 80 layers of one */
static void bench_add_caches(bench_t *bench, size_t max_bytes, bool is_host)
{
    if (bench->options.kv) {
        bench_add_row(bench,
                      bench_row(BENCH_KV, 32UL << 10, 16384, 64, is_host),
                      max_bytes);
        bench_add_row(bench,
                      bench_row(BENCH_KV, 4UL << 10, 40960, 160, is_host),
                      max_bytes);
    }
}

/* Within one card, nothing makes ze_ipc relay memory that it can import. */
static void bench_choose_paths(bench_t *bench)
{
    unsigned *paths = &bench->options.paths;

    if (*paths == 0) {
        *paths = (1U << BENCH_IMMEDIATE) - 1;
        if (bench->machine.vendor != BENCH_VENDOR_NVIDIA) {
            *paths &= ~(1U << BENCH_CUDA_IPC);
        }
        if (!bench->machine.has_two_cards) {
            *paths &= ~(1U << BENCH_RELAYED);
        }
    } else if ((*paths & (1U << BENCH_RELAYED)) &&
               !bench->machine.has_two_cards) {
        bench_fail("the path 'relayed' needs --gpus on two cards");
    }
}

static void bench_choose_work(bench_t *bench)
{
    bench_options_t *options = &bench->options;
    size_t max_bytes         = options->max_bytes;

    if (max_bytes == 0) {
        max_bytes = (bench->machine.vendor == BENCH_VENDOR_NONE) ?
                            BENCH_MAX_BYTES_ON_CPU :
                            bench->machine.memory_size / 8;
        if (options->interleave) {
            max_bytes /= __builtin_popcount(options->paths);
        }
    }

    for (unsigned i = 0; i < options->sizes.count; ++i) {
        bench_add_scattered(bench, options->sizes.values[i], max_bytes);
        bench_add_strided(bench, options->sizes.values[i], max_bytes);
    }
    bench_add_large(bench, max_bytes, false);
    bench_add_row(bench,
                  bench_row(BENCH_LATENCY, BENCH_LATENCY_SIZE, 1, 1, false),
                  max_bytes);
    bench_add_caches(bench, max_bytes, false);
    if (options->host) {
        bench_add_large(bench, max_bytes, true);
        bench_add_caches(bench, max_bytes, true);
    }

    if (options->busy && (bench->machine.vendor != BENCH_VENDOR_NVIDIA)) {
        bench_fail("--busy needs the test driver on an NVIDIA GPU");
    }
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
    unsigned targets = bench_path_is_bare(path) ? 0 : bench->num_peers;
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

/* Returns what went wrong with a path that ran to its end, or NULL. */
static const char *bench_judge(const bench_t *bench, bench_path_t path)
{
    static const char *const wanted[BENCH_NUM_PATHS] = {
            [BENCH_ZE_IPC]    = "ze_ipc",
            [BENCH_NO_GATHER] = "ze_ipc",
            [BENCH_RELAYED]   = "ze_ipc",
            [BENCH_CUDA_IPC]  = "cuda_ipc"};
    const char *fault = NULL;

    for (bench_op_t op = 0; op < BENCH_NUM_OPS; ++op) {
        for (unsigned i = 0; i < bench->num_rows; ++i) {
            const bench_result_t *result = &bench->results[path][op][i];

            if (result->is_wrong) {
                return "delivered wrong bytes";
            }
            if (result->is_checked && (wanted[path] != NULL) &&
                (strcmp(result->transport, wanted[path]) != 0)) {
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
    bench_choose_paths(bench);
    bench_choose_work(bench);
    has_passed = bench_run_paths(bench);

    (bench->options.json ? bench_print_json : bench_print_table)(bench);
    return ((fflush(stdout) == 0) && has_passed) ? EXIT_SUCCESS : EXIT_FAILURE;
}
