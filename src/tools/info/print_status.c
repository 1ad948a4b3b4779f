/* The status of a running process, as text and as JSON */

#include "status.h"

#include <tools/common/json.h>

#include <string.h>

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

    printf("%-9u %-15s %-8s %-21s %11s  %s\n", peer->entry.pid,
           (peer->name[0] != '\0') ? peer->name : "-",
           (peer->state != NULL) ? peer->state : "unknown",
           (paths[0] != '\0') ? paths : "-",
           info_size_text(peer->entry.mapped_bytes, size),
           peer->entry.is_client ? "yes" : "no");
}

void info_print_status_text(const info_status_t *status)
{
    printf("Process   %d (%s)\n", status->pid, status->name);
    info_print_counters(status);

    if (status->num_peers == 0) {
        puts("\nNo peer has used ze_ipc with it.");
    } else {
        printf("\n%-9s %-15s %-8s %-21s %11s  %s\n", "Peer", "Name", "State",
               "Path to its memory", "Mapped", "Asked for ours");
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

static void info_json_counters(const info_status_t *status)
{
    const uint64_t *counters = status->page.counters;

    ze_tool_json_open("bytes", '{');
    for (unsigned i = 0; i < UCT_ZE_STATUS_NUM_PATHS; ++i) {
        ze_tool_json_number(uct_ze_status_path_name(i), counters[i]);
    }
    ze_tool_json_close('}');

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

void info_print_status_json(const info_status_t *status)
{
    ze_tool_json_open(NULL, '{');
    ze_tool_json_number("pid", status->pid);
    ze_tool_json_text("name", status->name);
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
