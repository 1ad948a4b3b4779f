/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "bench.h"
#include "busy.h"

#include <tools/common/json.h>
#include <ucp/api/ucp.h>

static const char *const bench_work_names[] = {[BENCH_SCATTERED] = "scattered",
                                               [BENCH_LARGE]     = "large",
                                               [BENCH_LATENCY]   = "latency",
                                               [BENCH_KV]        = "kv",
                                               [BENCH_STRIDED]   = "strided",
                                               [BENCH_SERVER]    = "server",
                                               [BENCH_BLIT]      = "blit",
                                               [BENCH_LAUNCH]    = "launch",
                                               [BENCH_BAR]       = "bar"};

static void bench_json_open_cell(bench_path_t path, bench_op_t op, unsigned row)
{
    ze_tool_json_open(NULL, '{');
    ze_tool_json_text("path", bench_path_names[path]);
    ze_tool_json_text("op", bench_op_names[op]);
    ze_tool_json_number("row", row);
}

/* `asked` has the strides even where the path copies in one piece. */
static void bench_json_shape(const bench_row_t *asked, const bench_row_t *row)
{
    ze_tool_json_text("work", bench_work_names[row->work]);
    ze_tool_json_number("block_size", row->block_size);
    ze_tool_json_number("blocks", row->blocks);
    ze_tool_json_number("regions", row->regions);
    ze_tool_json_number("peers", row->peers);
    ze_tool_json_bool("sgl", row->is_sgl);
    if (asked->strides[0] > 0) {
        ze_tool_json_open("strides", '[');
        ze_tool_json_number(NULL, asked->strides[0]);
        ze_tool_json_number(NULL, asked->strides[1]);
        ze_tool_json_close(']');
    }
    ze_tool_json_text("remote", bench_remote_names[row->remote]);
}

static void bench_json_result(const bench_t *bench, bench_path_t path,
                              bench_op_t op, unsigned row)
{
    const bench_result_t *result = &bench->results[path][op][row];

    if (!result->is_checked) {
        return;
    }

    bench_json_open_cell(path, op, row);
    bench_json_shape(&bench->rows[row], &result->row);
    ze_tool_json_text("transport", result->transport);
    ze_tool_json_bool("relayed", result->is_relayed);
    ze_tool_json_bool("gather", result->gathered);
    ze_tool_json_bool("verified", !result->is_wrong);
    ze_tool_json_number("repeats", result->repeats);
    ze_tool_json_real("min_us", result->min * 1e6);
    ze_tool_json_real("q1_us", result->quartiles[0] * 1e6);
    ze_tool_json_real("median_us", result->median * 1e6);
    ze_tool_json_real("q3_us", result->quartiles[1] * 1e6);
    ze_tool_json_real("max_us", result->max * 1e6);
    ze_tool_json_real("post_us", result->posting * 1e6);
    ze_tool_json_real("gb_per_s", bench_gigabytes_per_second(result));
    if (result->row.is_busy) {
        ze_tool_json_real("steps", result->median / BENCH_BUSY_STEP);
        ze_tool_json_real("busy_rate", result->busy_rate);
    }
    ze_tool_json_close('}');
}

static void bench_json_lack(const bench_t *bench, bench_path_t path,
                            bench_op_t op, unsigned row)
{
    bench_lack_t lack = bench->results[path][op][row].lack;

    if (lack != BENCH_LACKS_NOTHING) {
        bench_json_open_cell(path, op, row);
        ze_tool_json_text("reason", bench_lack_reasons[lack]);
        ze_tool_json_close('}');
    }
}

static void bench_json_cells(const bench_t *bench, const char *name,
                             void (*print)(const bench_t *, bench_path_t,
                                           bench_op_t, unsigned))
{
    ze_tool_json_open(name, '[');
    for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
        for (bench_op_t op = 0; op < BENCH_NUM_OPS; ++op) {
            for (unsigned row = 0; row < bench->num_rows; ++row) {
                print(bench, path, op, row);
            }
        }
    }
    ze_tool_json_close(']');
}

void bench_print_json(const bench_t *bench)
{
    ze_tool_json_open(NULL, '{');
    ze_tool_json_text("ucx", ucp_get_version_string());
    ze_tool_json_text("driver", bench_driver_name());
    ze_tool_json_bool("simulated", bench->machine.is_simulated);
    ze_tool_json_number("driver_version", bench->machine.driver_version);

    ze_tool_json_open("gpus", '[');
    for (unsigned end = 0; end < 2; ++end) {
        ze_tool_json_open(NULL, '{');
        ze_tool_json_number("ordinal", bench->options.gpus[end]);
        ze_tool_json_text("name", bench->machine.names[end]);
        ze_tool_json_close('}');
    }
    ze_tool_json_close(']');

    bench_json_cells(bench, "results", bench_json_result);
    bench_json_cells(bench, "unsupported", bench_json_lack);
    ze_tool_json_close('}');
}
