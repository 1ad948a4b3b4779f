/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include <ze_version.h>

#include "info.h"

#include <tools/common/json.h>
#include <ucp/api/ucp.h>

#include <stdlib.h>

static void info_json_versions(const info_machine_t *machine)
{
    ze_tool_json_text("version", UCT_ZE_VERSION);
    ze_tool_json_text("ucx", ucp_get_version_string());
    ze_tool_json_text("nixl", getenv(INFO_NIXL_VARIABLE));
    ze_tool_json_text("libucx", getenv(INFO_LIBUCX_VARIABLE));
    ze_tool_json_text("loader", machine->loader);
    ze_tool_json_open("drivers", '[');
    for (unsigned i = 0; i < machine->num_drivers; ++i) {
        ze_tool_json_open(NULL, '{');
        ze_tool_json_text("version", machine->drivers[i].version);
        ze_tool_json_text("api", machine->drivers[i].api);
        ze_tool_json_close('}');
    }
    ze_tool_json_close(']');
}

static void info_json_plugin(const info_plugin_t *plugin)
{
    ze_tool_json_open("plugin", '{');
    ze_tool_json_bool("loaded", plugin->works);
    ze_tool_json_text("state", plugin->state);
    ze_tool_json_text("path", plugin->path);
    ze_tool_json_text("reason", plugin->reason);
    ze_tool_json_text("remedy", plugin->remedy);
    ze_tool_json_close('}');
}

static void info_json_bytes(const char *key, uint64_t bytes)
{
    ze_tool_json_known(key, bytes != UCT_ZE_USAGE_UNKNOWN, bytes);
}

static void info_json_device(const info_device_t *device)
{
    ze_tool_json_text("name", device->name);
    ze_tool_json_text("model", device->model);
    ze_tool_json_text("uuid", device->uuid);
    ze_tool_json_text("pci", device->pci);
    info_json_bytes("free_bytes", device->usage.free_bytes);
    info_json_bytes("total_bytes", device->usage.total_bytes);

    ze_tool_json_open("engines", '[');
    for (unsigned i = 0; i < device->num_engines; ++i) {
        ze_tool_json_open(NULL, '{');
        ze_tool_json_text("kind",
                          device->engines[i].computes ? "compute" : "copy");
        ze_tool_json_number("count", device->engines[i].count);
        ze_tool_json_close('}');
    }
    ze_tool_json_close(']');
}

static void info_json_gpu(const info_gpu_t *gpu, unsigned ordinal)
{
    ze_tool_json_open(NULL, '{');
    ze_tool_json_number("ordinal", ordinal);
    ze_tool_json_number("driver", gpu->driver);
    info_json_device(&gpu->device);

    ze_tool_json_open("subdevices", '[');
    for (unsigned i = 0; i < gpu->num_tiles; ++i) {
        ze_tool_json_open(NULL, '{');
        info_json_device(&gpu->tiles[i]);
        ze_tool_json_close('}');
    }
    ze_tool_json_close(']');
    ze_tool_json_close('}');
}

static void info_json_peer(const info_peer_t *peer, unsigned from, unsigned to)
{
    static const char *const kinds[UCT_ZE_LINK_LAST] = {
            [UCT_ZE_LINK_SAME_DEVICE] = "same_device",
            [UCT_ZE_LINK_TILES]       = "tiles",
            [UCT_ZE_LINK_XE_LINK]     = "xe_link",
            [UCT_ZE_LINK_PCIE]        = "pcie"};

    ze_tool_json_open(NULL, '{');
    ze_tool_json_number("from", from);
    ze_tool_json_number("to", to);
    if (peer->access == INFO_ACCESS_UNKNOWN) {
        ze_tool_json_text("access", NULL);
    } else {
        ze_tool_json_bool("access", peer->access == INFO_ACCESS_YES);
    }
    ze_tool_json_text("link", kinds[peer->link.kind]);
    ze_tool_json_known("bytes_per_s", peer->link.bandwidth > 0,
                       (unsigned long)peer->link.bandwidth);
    ze_tool_json_close('}');
}

static void info_json_machine(const info_machine_t *machine)
{
    ze_tool_json_bool("simulated", machine->is_simulated);
    ze_tool_json_text("error", machine->error);

    ze_tool_json_open("devices", '[');
    for (unsigned i = 0; i < machine->num_gpus; ++i) {
        info_json_gpu(&machine->gpus[i], i);
    }
    ze_tool_json_close(']');

    ze_tool_json_open("peers", '[');
    for (unsigned from = 0; from < machine->num_gpus; ++from) {
        for (unsigned to = 0; to < machine->num_gpus; ++to) {
            info_json_peer(&machine->gpus[from].peers[to], from, to);
        }
    }
    ze_tool_json_close(']');
}

static void info_json_copy(const info_copy_t *copy, info_op_t op,
                           const info_work_t *work)
{
    ze_tool_json_open(NULL, '{');
    ze_tool_json_text("op", info_op_names[op]);
    ze_tool_json_text("work", work->name);
    ze_tool_json_number("block_size", work->block_size);
    ze_tool_json_number("blocks", work->blocks);
    ze_tool_json_bool("verified", !copy->is_wrong);
    ze_tool_json_bool("direct", copy->path == INFO_PATH_DIRECT);
    ze_tool_json_text("path", info_path_names[copy->path]);
    ze_tool_json_bool("gather", copy->is_gathered);
    ze_tool_json_known("bytes_per_s", !copy->is_wrong,
                       (unsigned long)copy->bandwidth);
    ze_tool_json_close('}');
}

static void info_json_run(const info_pair_t *pair)
{
    static const char *const causes[INFO_NUM_CAUSES] = {
            [INFO_CAUSE_MAYBE_COMPRESSED] = "compression",
            [INFO_CAUSE_COMPRESSED]       = "compression",
            [INFO_CAUSE_KERNEL_TEST]      = "kernel_test_copy",
            [INFO_CAUSE_TEST_COPY]        = "test_copy"};

    ze_tool_json_text("result", info_verdict_names[pair->verdict]);
    ze_tool_json_text("cause", causes[pair->cause]);
    ze_tool_json_text("fd_route", pair->fd_route);
    ze_tool_json_text("reason", pair->reason);
    ze_tool_json_text("remedy", pair->remedy);

    ze_tool_json_open("copies", '[');
    for (info_op_t op = 0; op < INFO_NUM_OPS; ++op) {
        for (unsigned i = 0; i < INFO_NUM_WORKS; ++i) {
            const info_copy_t *copy = &pair->copies[op][i];

            if (copy->is_done || copy->is_wrong) {
                info_json_copy(copy, op, &info_works[i]);
            }
        }
    }
    ze_tool_json_close(']');
}

static void info_json_masked(const info_gpu_t *gpus, const info_pair_t *masked)
{
    if (!masked->is_masked) {
        ze_tool_json_text("masked", NULL);
        return;
    }

    ze_tool_json_open("masked", '{');
    ze_tool_json_text("from_mask", gpus[masked->gpus[0]].mask);
    ze_tool_json_text("to_mask", gpus[masked->gpus[1]].mask);
    info_json_run(masked);
    ze_tool_json_close('}');
}

static void info_json_pair(const info_t *info, unsigned index)
{
    const info_pair_t *pair = &info->check.pairs[index];

    ze_tool_json_open(NULL, '{');
    ze_tool_json_number("from", pair->gpus[0]);
    ze_tool_json_known("to", !info_has_pod(&info->options), pair->gpus[1]);
    info_json_run(pair);
    info_json_masked(info->machine.gpus, &info->check.masked[index]);
    ze_tool_json_close('}');
}

static void info_json_check(const info_t *info)
{
    const info_check_t *check = &info->check;

    ze_tool_json_open("check", '{');
    ze_tool_json_bool("passed",
                      (check->num_pairs > 0) && (check->num_bad == 0));
    ze_tool_json_text("setting", check->setting);
    ze_tool_json_open("notes", '[');
    for (unsigned i = 0; i < check->num_notes; ++i) {
        ze_tool_json_text(NULL, check->notes[i]);
    }
    ze_tool_json_close(']');
    ze_tool_json_open("pairs", '[');
    for (unsigned i = 0; i < check->num_pairs; ++i) {
        info_json_pair(info, i);
    }
    ze_tool_json_close(']');
    ze_tool_json_close('}');
}

void info_print_json(const info_t *info)
{
    ze_tool_json_open(NULL, '{');
    info_json_versions(&info->machine);
    info_json_plugin(&info->plugin);
    info_json_machine(&info->machine);
    if (info->options.check) {
        info_json_check(info);
    }
    ze_tool_json_close('}');
}
