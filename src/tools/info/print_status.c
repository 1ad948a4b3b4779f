/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The status of a running process, as text and as JSON */

#include "status.h"

#include <tools/common/json.h>

#include <string.h>

const char *const info_reason_names[INFO_NUM_REASONS] = {"fault", "other_nodes",
                                                         "short_messages"};

const char *const info_failure_names[UCT_ZE_STATUS_NUM_FAILURES] = {
        [UCT_ZE_STATUS_PEER_GONE]    = "peer_gone",
        [UCT_ZE_STATUS_PEER_TIMEOUT] = "peer_timeout",
        [UCT_ZE_STATUS_GPU_TIMEOUT]  = "gpu_timeout",
        [UCT_ZE_STATUS_GPU_ERROR]    = "gpu_error",
        [UCT_ZE_STATUS_NO_MEMORY]    = "no_memory",
        [UCT_ZE_STATUS_BAD_ADDRESS]  = "bad_address",
        [UCT_ZE_STATUS_OTHER]        = "other"};

static const char *info_size_text(uint64_t bytes, char text[INFO_MAX_NAME])
{
    static const char *const units[] = {"B",   "KiB", "MiB", "GiB",
                                        "TiB", "PiB", "EiB"};
    unsigned unit                    = (63 - __builtin_clzl(bytes | 1)) / 10;
    double number = (double)bytes / (double)(1UL << (10 * unit));

    info_format(text, INFO_MAX_NAME, "%.*f %s", (unit > 0) ? 2 : 0, number,
                units[unit]);
    return text;
}

static void info_print_counters(const info_status_t *status)
{
    const uint64_t *counters = status->page.counters;
    char texts[2][INFO_MAX_NAME];

    for (unsigned i = 0; i < UCT_ZE_STATUS_NUM_PATHS; ++i) {
        printf("%-9s %-8s %11s", (i == 0) ? "Bytes" : "",
               uct_ze_status_path_name(i),
               info_size_text(counters[i], texts[0]));
        if (status->has_rates) {
            printf(" %10.3f GB/s", status->rates[i] / 1e9);
        }
        putchar('\n');
    }

    printf("Staged   ");
    for (unsigned i = 0; i < INFO_NUM_REASONS; ++i) {
        printf("%s %s: %s", (i > 0) ? ";" : "", info_reason_names[i],
               info_size_text(status->staged[i], texts[0]));
    }
    putchar('\n');
    for (unsigned i = 0; i < UCT_ZE_STATUS_NUM_FAILURES; ++i) {
        if (status->page.failures[i] > 0) {
            printf("Failed    %s (operations: %lu)\n", info_failure_names[i],
                   status->page.failures[i]);
        }
    }

    printf("Served    %s relayed for peers, now with %s of buffers\n",
           info_size_text(counters[UCT_ZE_STATUS_SERVED], texts[0]),
           info_size_text(counters[UCT_ZE_STATUS_RELAY_BYTES], texts[1]));
    printf("Mapped    %s of peers' memory (objects: %lu)\n",
           info_size_text(counters[UCT_ZE_STATUS_MAPPED_BYTES], texts[0]),
           counters[UCT_ZE_STATUS_MAPPINGS]);
    printf("Exported  objects: %lu\n", counters[UCT_ZE_STATUS_EXPORTS]);
    printf("Kernel    launches: %lu; not ready: %lu; held up: %lu\n",
           counters[UCT_ZE_STATUS_KERNEL_LAUNCHES],
           counters[UCT_ZE_STATUS_KERNEL_NOT_READY],
           counters[UCT_ZE_STATUS_KERNEL_HELD_UP]);
    printf("Pinned    %s of registered host memory\n",
           info_size_text(counters[UCT_ZE_STATUS_PINNED_BYTES], texts[0]));
    if (counters[UCT_ZE_STATUS_COPY_RING_HELD_UP] > 0) {
        printf("Waits     %lu behind other work of a copy engine; under SYCL, "
               "set UR_L0_V2_FORCE_DISABLE_COPY_OFFLOAD=1\n",
               counters[UCT_ZE_STATUS_COPY_RING_HELD_UP]);
    }
}

static void info_print_status_peer(const info_status_peer_t *peer)
{
    char paths[INFO_MAX_NAME] = "", size[INFO_MAX_NAME];

    for (unsigned i = 0; i < UCT_ZE_STATUS_NUM_PATHS; ++i) {
        size_t used = strlen(paths);

        if (peer->entry.paths & (1U << i)) {
            info_format(paths + used, sizeof(paths) - used, "%s%s",
                        (used > 0) ? "," : "", uct_ze_status_path_name(i));
        }
    }

    printf("%-9u %-15s %-8s %-21s %11s  %-14s  %s\n", peer->entry.pid,
           (peer->name[0] != '\0') ? peer->name : "-",
           (peer->state != NULL) ? peer->state : "unknown",
           (paths[0] != '\0') ? paths : "-",
           info_size_text(peer->entry.mapped_bytes, size),
           peer->entry.is_client ? "yes" : "no",
           info_or_unknown(peer->entry.host));
}

static void info_print_status(const info_status_t *status)
{
    printf("Process   %d (%s) on %s, with ucx-ze %s\n", status->pid,
           status->name, status->page.host, status->page.release);
    info_print_counters(status);

    if (status->num_peers == 0) {
        puts("\nNo peer has used ze_ipc with it.");
    } else {
        printf("\n%-9s %-15s %-8s %-21s %11s  %s  %s\n", "Peer", "Name",
               "State", "Path to its memory", "Mapped", "Asked for ours",
               "Host");
    }
    for (unsigned i = 0; i < status->num_peers; ++i) {
        info_print_status_peer(&status->peers[i]);
    }

    if (status->num_fallbacks == 0) {
        puts("\nNothing has fallen back.");
    }
    for (unsigned i = 0; i < status->num_fallbacks; ++i) {
        const uct_ze_status_fallback_t *fallback = &status->page.fallbacks[i];

        printf("\nFallback  %s (count: %lu)\n          %s\n", fallback->cause,
               fallback->count, fallback->message);
    }
}

void info_print_status_text(const info_statuses_t *all)
{
    if (all->count == 0) {
        puts("No process that you may read has the plugin open.");
    }
    for (unsigned i = 0; i < all->count; ++i) {
        if (i > 0) {
            putchar('\n');
        }
        info_print_status(&all->at[i]);
    }
}

static void info_json_table(const char *key, const char *const *names,
                            const uint64_t *values, unsigned count)
{
    ze_tool_json_open(key, '{');
    for (unsigned i = 0; i < count; ++i) {
        ze_tool_json_number(names[i], values[i]);
    }
    ze_tool_json_close('}');
}

static void info_json_counters(const info_status_t *status)
{
    const uint64_t *counters = status->page.counters;

    info_json_table("bytes", info_path_names, counters, INFO_NUM_PATHS);
    info_json_table("staged_bytes", info_reason_names, status->staged,
                    INFO_NUM_REASONS);
    info_json_table("failed_operations", info_failure_names,
                    status->page.failures, UCT_ZE_STATUS_NUM_FAILURES);

    ze_tool_json_open("bytes_per_s", '{');
    for (unsigned i = 0; i < UCT_ZE_STATUS_NUM_PATHS; ++i) {
        ze_tool_json_known(uct_ze_status_path_name(i), status->has_rates,
                           (unsigned long)status->rates[i]);
    }
    ze_tool_json_close('}');

    ze_tool_json_number("served_bytes", counters[UCT_ZE_STATUS_SERVED]);
    ze_tool_json_number("relay_buffer_bytes",
                        counters[UCT_ZE_STATUS_RELAY_BYTES]);
    ze_tool_json_number("mapped_bytes", counters[UCT_ZE_STATUS_MAPPED_BYTES]);
    ze_tool_json_number("mapped_objects", counters[UCT_ZE_STATUS_MAPPINGS]);
    ze_tool_json_number("exported_objects", counters[UCT_ZE_STATUS_EXPORTS]);
    ze_tool_json_number("pinned_bytes", counters[UCT_ZE_STATUS_PINNED_BYTES]);
    ze_tool_json_number("copy_ring_held_up",
                        counters[UCT_ZE_STATUS_COPY_RING_HELD_UP]);

    ze_tool_json_open("kernel", '{');
    ze_tool_json_number("launches", counters[UCT_ZE_STATUS_KERNEL_LAUNCHES]);
    ze_tool_json_number("not_ready", counters[UCT_ZE_STATUS_KERNEL_NOT_READY]);
    ze_tool_json_number("held_up", counters[UCT_ZE_STATUS_KERNEL_HELD_UP]);
    ze_tool_json_close('}');
}

static void info_json_status_peer(const info_status_peer_t *peer)
{
    ze_tool_json_open(NULL, '{');
    ze_tool_json_number("pid", peer->entry.pid);
    ze_tool_json_text("host", peer->entry.host);
    ze_tool_json_text("name", peer->name);
    ze_tool_json_text("state", peer->state);
    ze_tool_json_open("paths", '[');
    for (unsigned i = 0; i < UCT_ZE_STATUS_NUM_PATHS; ++i) {
        if (peer->entry.paths & (1U << i)) {
            ze_tool_json_text(NULL, uct_ze_status_path_name(i));
        }
    }
    ze_tool_json_close(']');
    ze_tool_json_number("mapped_bytes", peer->entry.mapped_bytes);
    ze_tool_json_bool("asked_for_ours", peer->entry.is_client != 0);
    ze_tool_json_close('}');
}

static void info_json_status(const info_status_t *status)
{
    ze_tool_json_open(NULL, '{');
    ze_tool_json_number("pid", status->pid);
    ze_tool_json_text("name", status->name);
    ze_tool_json_text("host", status->page.host);
    ze_tool_json_text("version", status->page.release);
    info_json_counters(status);

    ze_tool_json_open("peers", '[');
    for (unsigned i = 0; i < status->num_peers; ++i) {
        info_json_status_peer(&status->peers[i]);
    }
    ze_tool_json_close(']');

    ze_tool_json_open("fallbacks", '[');
    for (unsigned i = 0; i < status->num_fallbacks; ++i) {
        const uct_ze_status_fallback_t *fallback = &status->page.fallbacks[i];

        ze_tool_json_open(NULL, '{');
        ze_tool_json_text("cause", fallback->cause);
        ze_tool_json_number("count", fallback->count);
        ze_tool_json_text("message", fallback->message);
        ze_tool_json_close('}');
    }
    ze_tool_json_close(']');
    ze_tool_json_close('}');
}

void info_print_status_json(const info_statuses_t *all)
{
    if (!all->is_all) {
        info_json_status(all->at);
        return;
    }

    ze_tool_json_open(NULL, '{');
    ze_tool_json_open("processes", '[');
    for (unsigned i = 0; i < all->count; ++i) {
        info_json_status(&all->at[i]);
    }
    ze_tool_json_close(']');
    ze_tool_json_close('}');
}
