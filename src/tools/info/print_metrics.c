/* The status of a running process, in Prometheus's text format */

#include "status.h"

#include <string.h>

typedef struct {
    const char *name; /* that of a counter ends in _total */
    const char *help;
} info_metric_t;

/* clang-format off */
static const info_metric_t info_metrics[UCT_ZE_STATUS_LAST] = {
    [UCT_ZE_STATUS_SERVED] = {"served_bytes_total",
        "Bytes of its own memory that the process relayed for peers."},
    [UCT_ZE_STATUS_KERNEL_LAUNCHES] = {"kernel_launches_total",
        "Batches that the gather kernel completed."},
    [UCT_ZE_STATUS_KERNEL_NOT_READY] = {"kernel_not_ready_total",
        "Batches left to copy engines as the kernel was being built."},
    [UCT_ZE_STATUS_KERNEL_HELD_UP] = {"kernel_held_up_total",
        "Batches left to copy engines as the application held the kernel up."},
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

/* The label may be NULL. */
static void info_print_sample(const info_status_t *status,
                              const info_metric_t *metric, const char *label,
                              const char *text, uint64_t value)
{
    printf("ucx_ze_%s{pid=\"%d\"", metric->name, status->pid);
    if (label != NULL) {
        printf(",%s=\"", label);
        for (; *text != '\0'; ++text) {
            printf("%s%c", ((*text == '"') || (*text == '\\')) ? "\\" : "",
                   *text);
        }
        putchar('"');
    }
    printf("} %lu\n", value);
}

static void info_print_peer_metrics(const info_status_t *status)
{
    static const info_metric_t metric = {
            "peers",
            "Peers not known to have exited, by the paths to their memory."};

    info_describe_metric(&metric);
    for (unsigned path = 0; path < UCT_ZE_STATUS_NUM_PATHS; ++path) {
        unsigned count = 0;

        for (unsigned i = 0; i < status->num_peers; ++i) {
            const info_status_peer_t *peer = &status->peers[i];

            count += (peer->entry.paths & (1U << path)) &&
                     ((peer->state == NULL) ||
                      (strcmp(peer->state, "exited") != 0));
        }
        info_print_sample(status, &metric, "path",
                          uct_ze_status_path_name(path), count);
    }
}

/* Several fallbacks may share a cause, and a series may stand only once. */
static void info_print_fallback_metrics(const info_status_t *status)
{
    static const info_metric_t metric = {"fallbacks_total",
                                         "Reports of a slower path, by cause."};
    const uct_ze_status_fallback_t *all = status->page.fallbacks;

    info_describe_metric(&metric);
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
            info_print_sample(status, &metric, "cause", all[i].cause, count);
        }
    }
}

void info_print_metrics(const info_status_t *status)
{
    static const info_metric_t bytes = {
            "bytes_total", "Bytes that the process copied, by path."};
    const uint64_t *counters = status->page.counters;

    info_describe_metric(&bytes);
    for (unsigned i = 0; i < UCT_ZE_STATUS_NUM_PATHS; ++i) {
        info_print_sample(status, &bytes, "path", uct_ze_status_path_name(i),
                          counters[i]);
    }
    for (unsigned i = UCT_ZE_STATUS_NUM_PATHS; i < UCT_ZE_STATUS_LAST; ++i) {
        info_describe_metric(&info_metrics[i]);
        info_print_sample(status, &info_metrics[i], NULL, NULL, counters[i]);
    }
    info_print_peer_metrics(status);
    info_print_fallback_metrics(status);
}
