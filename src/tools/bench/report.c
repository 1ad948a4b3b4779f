#include "bench.h"

#include <tools/common/json.h>
#include <ucp/api/ucp.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const bench_work_names[] = {[BENCH_SCATTERED] = "scattered",
                                               [BENCH_LARGE]     = "large",
                                               [BENCH_LATENCY]   = "latency",
                                               [BENCH_KV]        = "kv",
                                               [BENCH_STRIDED]   = "strided"};

static const char *const bench_lack_reasons[BENCH_NUM_LACKS] = {
        [BENCH_LACKS_SGL_GET] = "UCP 1.22 and 1.23 have no scatter-list get",
        [BENCH_LACKS_SGL_STAGING]   = "UCP cannot stage a scatter list",
        [BENCH_LACKS_SGL_TRANSPORT] = "cuda_ipc has scatter lists only in a "
                                      "UCX 1.23 built with CUDA 13"};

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
};

/* Which of the test drivers it is, so that no figure passes for hardware's */
static const char *bench_driver_name(void)
{
    const char *name = getenv("ZE_RUN_DRIVER");

    return (name != NULL) ? name : "system";
}

static bool bench_is_simulated(const bench_t *bench)
{
    return (bench->machine.vendor != BENCH_VENDOR_INTEL) ||
           (strcmp(bench_driver_name(), "system") != 0);
}

static bool bench_has_path(const bench_t *bench, bench_path_t path)
{
    return bench->options.paths & (1U << path);
}

static double bench_gigabytes_per_second(const bench_result_t *result)
{
    return (double)(result->row.blocks * result->row.block_size) /
           result->median / 1e9;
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

    value = (result->row.work == BENCH_LATENCY) ?
                    result->median * 1e6 :
                    bench_gigabytes_per_second(result);
    printf(" %9.*f%c", (value < 1) ? 3 : ((value < 100) ? 2 : 0), value,
           result->gathered ? '*' : ' ');
}

static void bench_print_remarks(const bench_t *bench, bench_op_t op, unsigned i)
{
    const bench_row_t *row = &bench->rows[i];

    if (row->regions > 1) {
        printf(" %zu %s", row->regions, (row->peers > 1) ? "peers" : "regions");
    }
    if (row->work == BENCH_STRIDED) {
        printf(" strides %zu:%zu", row->strides[0], row->strides[1]);
    }
    printf("%s", row->is_host ? " in host memory" : "");
    printf("%s", row->is_sgl ? " as a scatter list" : "");
    printf("%s", bench->options.busy ? " compute at" : "");
    for (bench_path_t path = 0; bench->options.busy && (path < BENCH_NUM_PATHS);
         ++path) {
        if (bench_has_path(bench, path)) {
            printf(" %.0f%%", 100 * bench->results[path][op][i].busy_rate);
        }
    }
    putchar('\n');
}

static void bench_print_rows(const bench_t *bench, bench_op_t op)
{
    for (unsigned i = 0; i < bench->num_rows; ++i) {
        printf("%-3s %7zu x", bench_op_names[op], bench->rows[i].blocks);
        bench_print_size(bench->rows[i].block_size);
        printf("  %-4s",
               (bench->rows[i].work == BENCH_LATENCY) ? "us" : "GB/s");
        for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
            if (bench_has_path(bench, path)) {
                bench_print_cell(&bench->results[path][op][i]);
            }
        }
        bench_print_remarks(bench, op, i);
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

            if (result->is_checked) {
                common = ((common == NULL) ||
                          (strcmp(common, result->transport) == 0)) ?
                                 result->transport :
                                 "mixed";
            }
        }
    }
    return (common != NULL) ? common : "-";
}

static void bench_print_heading(const bench_t *bench, bool transports)
{
    printf("%-28s", transports ? "transport used" : "");
    for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
        if (bench_has_path(bench, path)) {
            printf(" %9s ", transports ? bench_common_transport(bench, path) :
                                         bench_path_names[path]);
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
    puts(bench_is_simulated(bench) ? "The GPUs are simulated: these are not "
                                     "the figures of an Intel GPU.\n" :
                                     "");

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

static void bench_print_result(const bench_t *bench, bench_path_t path,
                               bench_op_t op, unsigned row)
{
    const bench_result_t *result = &bench->results[path][op][row];

    printf("    {\"path\": \"%s\", \"op\": \"%s\", \"work\": \"%s\", ",
           bench_path_names[path], bench_op_names[op],
           bench_work_names[result->row.work]);
    printf("\"row\": %u, \"block_size\": %zu, \"blocks\": %zu, ", row,
           result->row.block_size, result->row.blocks);
    printf("\"regions\": %zu, \"peers\": %zu, ", result->row.regions,
           result->row.peers);
    printf("\"sgl\": %s, ", result->row.is_sgl ? "true" : "false");
    if (result->row.work == BENCH_STRIDED) {
        printf("\"strides\": [%zu, %zu], ", bench->rows[row].strides[0],
               bench->rows[row].strides[1]);
    }
    printf("\"remote\": \"%s\", \"relayed\": %s, ",
           result->row.is_host ? "host" : "device",
           (bench_is_relayed(path, &result->row) &&
            (strcmp(result->transport, "ze_ipc") == 0)) ?
                   "true" :
                   "false");
    if (bench->options.busy) {
        printf("\"busy_rate\": %.3f, ", result->busy_rate);
    }
    printf("\"q1_us\": %.3f, \"q3_us\": %.3f, \"post_us\": %.3f, ",
           result->quartiles[0] * 1e6, result->quartiles[1] * 1e6,
           result->posting * 1e6);
    printf("\"transport\": \"%s\", \"gather\": %s, \"verified\": %s, ",
           result->transport, result->gathered ? "true" : "false",
           result->is_wrong ? "false" : "true");
    printf("\"repeats\": %u, \"median_us\": %.3f, \"min_us\": %.3f, "
           "\"max_us\": %.3f, \"gb_per_s\": %.6g}",
           result->repeats, result->median * 1e6, result->min * 1e6,
           result->max * 1e6, bench_gigabytes_per_second(result));
}

static void bench_print_lack(const bench_t *bench, bench_path_t path,
                             bench_op_t op, unsigned row)
{
    printf("    {\"path\": \"%s\", \"op\": \"%s\", \"row\": %u, \"reason\": "
           "\"%s\"}",
           bench_path_names[path], bench_op_names[op], row,
           bench_lack_reasons[bench->results[path][op][row].lack]);
}

/* Those that were measured, or else those for which UCX lacks something */
static void bench_print_array(const bench_t *bench, const char *name,
                              bool is_measured)
{
    const char *separator = "";

    printf(",\n  \"%s\": [", name);
    for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
        for (bench_op_t op = 0; op < BENCH_NUM_OPS; ++op) {
            for (unsigned row = 0; row < bench->num_rows; ++row) {
                const bench_result_t *result = &bench->results[path][op][row];

                if (is_measured ? result->is_checked :
                                  (result->lack != BENCH_LACKS_NOTHING)) {
                    printf("%s\n", separator);
                    (is_measured ? bench_print_result :
                                   bench_print_lack)(bench, path, op, row);
                    separator = ",";
                }
            }
        }
    }
    printf("\n  ]");
}

void bench_print_json(const bench_t *bench)
{
    printf("{\n  \"ucx\": \"%s\",\n  \"driver\": ", ucp_get_version_string());
    ze_tool_json_text(NULL, bench_driver_name());
    printf(",\n  \"simulated\": %s",
           bench_is_simulated(bench) ? "true" : "false");
    printf(",\n  \"driver_version\": %u,\n  \"gpus\": [",
           bench->machine.driver_version);
    for (unsigned end = 0; end < 2; ++end) {
        printf("%s{\"ordinal\": %ld, \"name\": ", (end > 0) ? ", " : "",
               bench->options.gpus[end]);
        ze_tool_json_text(NULL, bench->machine.names[end]);
        putchar('}');
    }

    putchar(']');
    bench_print_array(bench, "results", true);
    bench_print_array(bench, "unsupported", false);
    printf("\n}\n");
}
