#include "bench.h"

#include <tools/common/child.h>
#include <tools/common/gpu.h>

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

/* Where the CPU plays the GPU, more would only take longer. */
#define BENCH_MAX_BYTES_ON_CPU (128UL << 20)

void bench_fail(const char *format, ...)
{
    char text[512];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "ucx_ze_bench: %s\n", text);
    _exit(EXIT_FAILURE);
}

static pid_t bench_fork(void)
{
    pid_t pid = ze_tool_fork();

    if (pid < 0) {
        bench_fail("cannot start a process: %m");
    }
    return pid;
}

/* If one child fails, the other might wait for it for ever. */
static bool bench_join(pid_t first, pid_t second)
{
    pid_t pids[] = {first, second};

    return ze_tool_join(pids, 2, INFINITY) == 0;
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
    machine->memory_size    = (end == 0) ?
                                      memory.totalSize :
                                      MIN(machine->memory_size, memory.totalSize);
    snprintf(machine->names[end], sizeof(machine->names[end]), "%s",
             device.name);
    ze_tool_gpu_close(&gpu);
}

/* In a child, as a process that has started a GPU driver cannot fork. */
static void bench_probe(bench_t *bench)
{
    long *gpus = bench->options.gpus;
    pid_t pid  = bench_fork();

    if (pid != 0) {
        if (!bench_join(pid, 0)) {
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
    bench_describe_gpu(&bench->machine, 0, gpus[0]);
    bench_describe_gpu(&bench->machine, 1, gpus[1]);
    exit(EXIT_SUCCESS);
}

static void bench_choose_work(bench_t *bench)
{
    bench_options_t *options = &bench->options;
    size_t max_bytes         = options->max_bytes;

    if (max_bytes == 0) {
        max_bytes = (bench->machine.vendor == BENCH_VENDOR_NONE) ?
                            BENCH_MAX_BYTES_ON_CPU :
                            bench->machine.memory_size / 8;
    }
    for (unsigned i = 0; i < options->num_sizes; ++i) {
        size_t blocks =
                MAX(1, MIN(options->blocks, max_bytes / options->sizes[i]));

        bench->rows[bench->num_rows++] =
                (bench_row_t){BENCH_SCATTERED, options->sizes[i], blocks};
    }
    bench->rows[bench->num_rows++] =
            (bench_row_t){BENCH_LARGE, options->large, 1};
    bench->rows[bench->num_rows++] =
            (bench_row_t){BENCH_LATENCY, BENCH_LATENCY_SIZE, 1};

    if (options->paths == 0) {
        options->paths = (1U << BENCH_NUM_PATHS) - 1;
        if (bench->machine.vendor != BENCH_VENDOR_NVIDIA) {
            options->paths &= ~(1U << BENCH_CUDA_IPC);
        }
    }
}

static pid_t bench_start_rank(bench_t *bench, bench_path_t path, unsigned rank,
                              const int socks[2])
{
    pid_t pid = bench_fork();

    if (pid == 0) {
        close(socks[1 - rank]);
        bench_run(bench, path, rank, socks[rank]);
        exit(EXIT_SUCCESS);
    }
    return pid;
}

static bool bench_start_path(bench_t *bench, bench_path_t path)
{
    pid_t initiator, target = 0;
    int socks[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, socks) != 0) {
        bench_fail("cannot create a socket: %m");
    }

    initiator = bench_start_rank(bench, path, 0, socks);
    if (path != BENCH_BARE) {
        target = bench_start_rank(bench, path, 1, socks);
    }
    close(socks[0]);
    close(socks[1]);
    return bench_join(initiator, target);
}

/* Returns what went wrong with a path that ran to its end, or NULL. */
static const char *bench_judge(const bench_t *bench, bench_path_t path)
{
    static const char *const wanted[BENCH_NUM_PATHS] = {
            [BENCH_ZE_IPC]    = "ze_ipc",
            [BENCH_NO_GATHER] = "ze_ipc",
            [BENCH_CUDA_IPC]  = "cuda_ipc"};
    const char *fault = NULL;

    for (bench_op_t op = 0; op < BENCH_NUM_OPS; ++op) {
        for (unsigned i = 0; i < bench->num_rows; ++i) {
            const bench_result_t *result = &bench->results[path][op][i];

            if (result->is_checked && !result->is_correct) {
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

int main(int argc, char **argv)
{
    bench_t *bench = mmap(NULL, sizeof(*bench), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int status     = EXIT_SUCCESS;

    if (bench == MAP_FAILED) {
        bench_fail("no memory for the results");
    }

    bench_parse_options(argc, argv, &bench->options);
    bench_probe(bench);
    bench_choose_work(bench);

    for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
        const char *fault;

        if (!(bench->options.paths & (1U << path))) {
            continue;
        }

        fprintf(stderr, "ucx_ze_bench: measuring %s\n", bench_path_names[path]);
        fault = bench_start_path(bench, path) ? bench_judge(bench, path) :
                                                "did not finish";
        if (fault != NULL) {
            fprintf(stderr, "ucx_ze_bench: FAILED: %s %s\n",
                    bench_path_names[path], fault);
            status = EXIT_FAILURE;
        }
    }

    (bench->options.json ? bench_print_json : bench_print_table)(bench);
    return (fflush(stdout) == 0) ? status : EXIT_FAILURE;
}
