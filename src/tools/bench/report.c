/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "bench.h"
#include "busy.h"

#include <ucp/api/ucp.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const bench_lack_reasons[BENCH_NUM_LACKS] = {
        [BENCH_LACKS_SGL_GET] = "UCP 1.22 and 1.23 have no scatter-list get",
        [BENCH_LACKS_SGL_STAGING]   = "UCP cannot stage a scatter list",
        [BENCH_LACKS_SGL_TRANSPORT] = "cuda_ipc has scatter lists only in a "
                                      "UCX 1.23 built with CUDA 13",
        [BENCH_LACKS_MAPPING]       = "the CPU cannot map this GPU's memory",
        [BENCH_LACKS_COMPUTE] = "the model cannot run; is Intel's graphics "
                                "compiler installed?"};

static const char *const bench_path_meanings[BENCH_NUM_PATHS] = {
        [BENCH_ZE_IPC]    = "this plugin; * where the gather kernel ran",
        [BENCH_NO_GATHER] = "this plugin, on copy engines only",
        [BENCH_BARE] = "the limit: one contiguous driver copy of as many bytes",
        [BENCH_STAGING] =
                "staged by UCP, which has no ze_ipc here; about 4 MiB a row",
        [BENCH_CUDA_IPC] = "stock UCX on CUDA memory, with gets enabled",
        [BENCH_RELAYED] =
                "this plugin, with the target relaying through host memory",
        [BENCH_IMMEDIATE] = "one driver copy with an event for each block",
        [BENCH_CPU] = "the CPU, through the BAR: a get writes, a put reads",
};

static const char *const bench_remote_remarks[BENCH_NUM_REMOTES] = {
        [BENCH_DEVICE]      = "",
        [BENCH_HOST]        = " in host memory",
        [BENCH_ZE_HOST]     = " in ze-host memory",
        [BENCH_OWN_HOST]    = " in own host memory",
        [BENCH_OWN_ZE_HOST] = " in own ze-host memory"};

const char *bench_driver_name(void)
{
    const char *name = getenv("ZE_RUN_DRIVER");

    return (name != NULL) ? name : "system";
}

static bool bench_has_path(const bench_t *bench, bench_path_t path)
{
    return bench->options.paths & (1U << path);
}

static bool bench_shows_time(const bench_row_t *row)
{
    return (row->work == BENCH_LATENCY) || (row->work == BENCH_BLIT) ||
           (row->work == BENCH_LAUNCH) || (row->work == BENCH_BAR);
}

static double bench_figure(const bench_result_t *result)
{
    if (!bench_shows_time(&result->row)) {
        return bench_gigabytes_per_second(result);
    }
    if (result->row.work == BENCH_LAUNCH) {
        return result->median * 1e6;
    }
    return result->median * 1e6 / (double)result->row.blocks;
}

static int bench_decimals(double figure)
{
    if (figure < 1) {
        return 3;
    }
    return (figure < 100) ? 2 : 0;
}

static void bench_print_size(size_t size)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    unsigned unit                    = 0;

    for (; (unit + 1 < ucs_static_array_size(units)) && (size % 1024 == 0);
         ++unit) {
        size /= 1024;
    }
    printf(" %4zu %-3s", size, units[unit]);
}

static void bench_print_cell(const bench_result_t *result)
{
    double value;

    if (result->lack != BENCH_LACKS_NOTHING) {
        printf(" %5s (%d) ", "n/a", result->lack);
        return;
    }
    if (!result->is_checked || result->is_wrong) {
        printf(" %9s ", result->is_checked ? "WRONG" : "-");
        return;
    }

    value = bench_figure(result);
    printf(" %9.*f%c", bench_decimals(value), value,
           result->gathered ? '*' : ' ');
}

static void bench_print_remarks(const bench_t *bench, bench_op_t op, unsigned i)
{
    const bench_row_t *row = &bench->rows[i];

    if (row->regions > 1) {
        printf(" %zu %s", row->regions, (row->peers > 1) ? "peers" : "regions");
    }
    if (row->strides[0] > 0) {
        printf(" strides %zu:%zu", row->strides[0], row->strides[1]);
    }
    if (row->work == BENCH_BAR) {
        printf(" each %s by the CPU", (op == BENCH_GET) ? "write" : "read");
    } else {
        printf("%s", bench_remote_remarks[row->remote]);
    }
    if (row->is_sgl) {
        printf(" as a scatter list");
    }
    if ((row->remote == BENCH_ZE_HOST) &&
        bench->results[BENCH_ZE_IPC][op][i].is_relayed) {
        printf(", relayed");
    }
    if (row->label != NULL) {
        printf(" (%s)", row->label);
    }
    putchar('\n');
}

/* A line under a row, with a figure about the model in each column */
static void bench_print_model(const bench_t *bench, bench_op_t op, unsigned i,
                              bool shows_steps)
{
    printf("%28s",
           shows_steps ? "in steps of the model" : "% of its speed kept");
    for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
        const bench_result_t *result = &bench->results[path][op][i];

        if (!bench_has_path(bench, path)) {
            continue;
        }
        if (!result->is_checked || result->is_wrong) {
            printf(" %9s ", "-");
        } else if (shows_steps) {
            printf(" %9.2f ", result->median / BENCH_BUSY_STEP);
        } else {
            printf(" %9.1f ", 100 * result->busy_rate);
        }
    }
    putchar('\n');
}

static void bench_print_rows(const bench_t *bench, bench_op_t op)
{
    for (unsigned i = 0; i < bench->num_rows; ++i) {
        printf("%-3s %7zu x", bench_op_names[op], bench->rows[i].blocks);
        bench_print_size(bench->rows[i].block_size);
        printf("  %-4s", bench_shows_time(&bench->rows[i]) ? "us" : "GB/s");
        for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
            if (bench_has_path(bench, path)) {
                bench_print_cell(&bench->results[path][op][i]);
            }
        }
        bench_print_remarks(bench, op, i);
        if (bench->rows[i].is_busy) {
            bench_print_model(bench, op, i, true);
            bench_print_model(bench, op, i, false);
        }
    }
}

/* The transport that all rows of a path used, or "mixed" */
static const char *bench_common_transport(const bench_t *bench,
                                          bench_path_t path)
{
    const char *common = NULL;

    for (bench_op_t op = 0; op < BENCH_NUM_OPS; ++op) {
        for (unsigned i = 0; i < bench->num_rows; ++i) {
            const bench_result_t *result = &bench->results[path][op][i];

            if (!result->is_checked) {
                continue;
            }
            if ((common != NULL) && (strcmp(common, result->transport) != 0)) {
                return "mixed";
            }
            common = result->transport;
        }
    }
    return (common != NULL) ? common : "-";
}

static void bench_print_heading(const bench_t *bench, bool transports)
{
    printf("%-28s", transports ? "transport used" : "");
    for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
        if (!bench_has_path(bench, path)) {
            continue;
        }
        if (transports) {
            printf(" %9s ", bench_common_transport(bench, path));
        } else {
            printf(" %9s ", bench_path_names[path]);
        }
    }
    putchar('\n');
}

static void bench_print_lacks(const bench_t *bench)
{
    unsigned lacks = 0;

    for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
        for (bench_op_t op = 0; op < BENCH_NUM_OPS; ++op) {
            for (unsigned row = 0; row < bench->num_rows; ++row) {
                lacks |= 1U << bench->results[path][op][row].lack;
            }
        }
    }
    for (bench_lack_t lack = BENCH_LACKS_NOTHING + 1; lack < BENCH_NUM_LACKS;
         ++lack) {
        if (lacks & (1U << lack)) {
            printf("n/a (%d)    %s\n", lack, bench_lack_reasons[lack]);
        }
    }
}

void bench_print_table(const bench_t *bench)
{
    printf("UCX %s; Level Zero driver '%s', version 0x%x\n",
           ucp_get_version_string(), bench_driver_name(),
           bench->machine.driver_version);
    printf("Initiator on GPU %ld: %s\n", bench->options.gpus[0],
           bench->machine.names[0]);
    printf("Target on GPU %ld: %s\n", bench->options.gpus[1],
           bench->machine.names[1]);
    if (bench->options.costs) {
        printf("They are on %s.\n",
               bench->machine.has_two_cards ? "two cards" : "one card");
    }
    if (bench->machine.is_simulated) {
        puts("The GPUs are simulated: these are not the figures of an Intel "
             "GPU.");
    }
    putchar('\n');

    bench_print_heading(bench, false);
    for (bench_op_t op = 0; op < BENCH_NUM_OPS; ++op) {
        if (bench->options.ops & (1U << op)) {
            bench_print_rows(bench, op);
        }
    }
    bench_print_heading(bench, true);

    printf("\nMedians. A figure is shown only if every byte was verified.\n");
    for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
        if (bench_has_path(bench, path)) {
            printf("%-10s %s\n", bench_path_names[path],
                   bench_path_meanings[path]);
        }
    }
    bench_print_lacks(bench);
}
