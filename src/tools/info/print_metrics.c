/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The status of running processes, in Prometheus's text format */

#include "status.h"

#include <string.h>

typedef struct {
    const char *name; /* that of a counter ends in _total */
    const char *help;
} info_metric_t;

/* One metric of one process */
typedef struct {
    const info_metric_t *metric;
    const info_status_t *status;
    bool names_host; /* as the PIDs of two pods may be the same */
} info_series_t;

/* clang-format off */
static const info_metric_t info_metrics[UCT_ZE_STATUS_LAST] = {
    [UCT_ZE_STATUS_SERVED] = {"served_bytes_total",
        "Bytes of its own memory that the process relayed for peers."},
    [UCT_ZE_STATUS_KERNEL_LAUNCHES] = {"kernel_launches_total",
        "Batches that the gather kernel completed."},
    [UCT_ZE_STATUS_KERNEL_NOT_READY] = {"kernel_not_ready_total",
        "Batches left to copy engines as the kernel was being built."},
    [UCT_ZE_STATUS_KERNEL_HELD_UP] = {"kernel_held_up_total",
        "Batches that copy engines helped with as the kernel was held up."},
    [UCT_ZE_STATUS_COPY_RING_HELD_UP] = {"copy_ring_held_up_total",
        "Long waits behind other work of a copy engine, such as SYCL's."},
    [UCT_ZE_STATUS_PINNED_BYTES] = {"pinned_bytes",
        "Bytes of registered host memory that are pinned for the GPUs."},
    [UCT_ZE_STATUS_MAPPED_BYTES] = {"mapped_bytes",
        "Bytes of peers' memory that are mapped."},
    [UCT_ZE_STATUS_MAPPINGS] = {"mapped_objects",
        "Memory objects of peers that are mapped."},
    [UCT_ZE_STATUS_EXPORTS] = {"exported_objects",
        "Memory objects to which peers were given keys."},
    [UCT_ZE_STATUS_RELAY_BYTES] = {"relay_buffer_bytes",
        "Bytes in the buffers through which the process relays for peers."}};
/* clang-format on */

static void info_describe_metric(const info_metric_t *metric)
{
    printf("# HELP ucx_ze_%s %s\n# TYPE ucx_ze_%s %s\n", metric->name,
           metric->help, metric->name,
           (strstr(metric->name, "_total") != NULL) ? "counter" : "gauge");
}

static void info_print_label(const char *label, const char *text)
{
    printf(",%s=\"", label);
    for (; *text != '\0'; ++text) {
        if ((*text == '"') || (*text == '\\')) {
            putchar('\\');
        }
        putchar(*text);
    }
    putchar('"');
}

/* The label may be NULL. */
static void info_print_sample(const info_series_t *series, const char *label,
                              const char *text, uint64_t value)
{
    printf("ucx_ze_%s{pid=\"%d\"", series->metric->name, series->status->pid);
    if (series->names_host) {
        info_print_label("host", series->status->page.host);
    }
    if (label != NULL) {
        info_print_label(label, text);
    }
    printf("} %lu\n", value);
}

static void info_print_table(const info_series_t *series, const char *label,
                             const char *const *texts, const uint64_t *values,
                             unsigned count)
{
    for (unsigned i = 0; i < count; ++i) {
        info_print_sample(series, label, texts[i], values[i]);
    }
}

static void info_print_version(const info_series_t *series)
{
    info_print_sample(series, "version", series->status->page.release, 1);
}

static void info_print_bytes(const info_series_t *series)
{
    info_print_table(series, "path", info_path_names,
                     series->status->page.counters, INFO_NUM_PATHS);
}

static void info_print_staged(const info_series_t *series)
{
    info_print_table(series, "reason", info_reason_names,
                     series->status->staged, INFO_NUM_REASONS);
}

static void info_print_failures(const info_series_t *series)
{
    info_print_table(series, "cause", info_failure_names,
                     series->status->page.failures, UCT_ZE_STATUS_NUM_FAILURES);
}

static void info_print_counter(const info_series_t *series)
{
    info_print_sample(
            series, NULL, NULL,
            series->status->page.counters[series->metric - info_metrics]);
}

static void info_print_peers(const info_series_t *series)
{
    uint64_t counts[INFO_NUM_PATHS] = {0};

    for (unsigned i = 0; i < series->status->num_peers; ++i) {
        const info_status_peer_t *peer = &series->status->peers[i];

        if ((peer->state != NULL) && (strcmp(peer->state, "exited") == 0)) {
            continue;
        }
        for (unsigned path = 0; path < INFO_NUM_PATHS; ++path) {
            counts[path] += (peer->entry.paths >> path) & 1;
        }
    }
    info_print_table(series, "path", info_path_names, counts, INFO_NUM_PATHS);
}

/* Several fallbacks may share a cause, and a series may stand only once. */
static void info_print_fallbacks(const info_series_t *series)
{
    const info_status_t *status         = series->status;
    const uct_ze_status_fallback_t *all = status->page.fallbacks;

    for (unsigned i = 0; i < status->num_fallbacks; ++i) {
        bool is_first  = true;
        uint64_t count = 0;

        for (unsigned other = 0; other < status->num_fallbacks; ++other) {
            if (strcmp(all[i].cause, all[other].cause) == 0) {
                is_first &= other >= i;
                count += all[other].count;
            }
        }
        if (is_first) {
            info_print_sample(series, "cause", all[i].cause, count);
        }
    }
}

/* The samples of a metric must stand together, for all processes. */
static void info_print_metric(const info_statuses_t *all,
                              const info_metric_t *metric,
                              void (*print)(const info_series_t *))
{
    info_describe_metric(metric);
    for (unsigned i = 0; i < all->count; ++i) {
        print(&(info_series_t){metric, &all->at[i], all->is_all});
    }
}

#define INFO_PRINT_METRIC(_all, _print, _name, _help) \
    info_print_metric(_all, &(info_metric_t){_name, _help}, _print)

void info_print_metrics(const info_statuses_t *all)
{
    if (all->is_all) {
        info_describe_metric(&(info_metric_t){
                "processes", "Processes that have the plugin open."});
        printf("ucx_ze_processes %u\n", all->count);
    }

    INFO_PRINT_METRIC(all, info_print_version, "build_info",
                      "The version of the plugin that the process has loaded.");
    INFO_PRINT_METRIC(all, info_print_bytes, "bytes_total",
                      "Bytes that the process copied, by path.");
    INFO_PRINT_METRIC(all, info_print_staged, "staged_bytes_total",
                      "The staged ones of those bytes, by reason.");
    INFO_PRINT_METRIC(all, info_print_failures, "failed_operations_total",
                      "Operations that failed or timed out, by cause.");
    for (unsigned i = UCT_ZE_STATUS_STAGED_END; i < UCT_ZE_STATUS_LAST; ++i) {
        info_print_metric(all, &info_metrics[i], info_print_counter);
    }
    INFO_PRINT_METRIC(
            all, info_print_peers, "peers",
            "Peers not known to have exited, by the paths to their memory.");
    INFO_PRINT_METRIC(all, info_print_fallbacks, "fallbacks_total",
                      "Reports of a slower path, by cause.");
}
