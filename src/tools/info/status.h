/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The status of a running process, for --pid. */

#ifndef INFO_STATUS_H
#define INFO_STATUS_H

#include "info.h"

#include <uct/ze/status/ze_status_page.h>

#define INFO_NUM_REASONS (UCT_ZE_STATUS_STAGED_END - UCT_ZE_STATUS_STAGED)

typedef struct {
    uct_ze_status_peer_t entry;
    const char *state;        /* a literal, or NULL in another PID namespace */
    char name[INFO_MAX_NAME]; /* empty unless it is running */
} info_status_peer_t;

/* All its texts are printable ASCII. */
typedef struct {
    pid_t pid;
    char name[INFO_MAX_NAME];
    uct_ze_status_page_t page; /* with the sum of all staged bytes */
    uint64_t staged[INFO_NUM_REASONS];
    unsigned num_fallbacks;
    unsigned num_peers;
    info_status_peer_t peers[UCT_ZE_STATUS_MAX_PEERS]; /* by PID */
    double time;                                       /* of the reading */
    bool has_rates;
    double rates[UCT_ZE_STATUS_NUM_PATHS]; /* since the reading before */
} info_status_t;

typedef struct {
    bool is_all; /* of --pid all; otherwise it has one */
    unsigned count;
    info_status_t *at;
} info_statuses_t;

extern const char *const info_reason_names[INFO_NUM_REASONS];
extern const char *const info_failure_names[UCT_ZE_STATUS_NUM_FAILURES];

/* inspect.c. Exits if the one process has no status to begin with. */
void info_show_status(const info_options_t *options);

/* print_status.c and print_metrics.c */
void info_print_status_text(const info_statuses_t *all);
void info_print_status_json(const info_statuses_t *all);
void info_print_metrics(const info_statuses_t *all);

#endif
