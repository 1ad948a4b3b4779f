/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The types of the plugin's settings, and the interface settings that ze_copy
 * and ze_ipc share. Any thread may call these functions.
 *
 * UCX's own types read "4k" as 4 and "1.5g" not at all, and UCP goes on without
 * a memory domain whose settings do not parse. So ours take any text, and mark
 * a bad one for uct_ze_settings_check().
 */

#ifndef UCT_ZE_SETTINGS_H
#define UCT_ZE_SETTINGS_H

#include <uct/ze/engine/ze_config.h>

#include <math.h>

#define UCT_ZE_IPC_PREFIX "ZE_IPC_"

typedef enum {
    UCT_ZE_SETTING_COUNT,   /* unsigned long */
    UCT_ZE_SETTING_SIZE,    /* size_t */
    UCT_ZE_SETTING_TIME,    /* double, in seconds */
    UCT_ZE_SETTING_RATE,    /* double, in bytes a second */
    UCT_ZE_SETTING_BOOL,    /* int */
    UCT_ZE_SETTING_TERNARY, /* ucs_ternary_auto_value_t */
    UCT_ZE_SETTING_ENUM     /* unsigned */
} uct_ze_setting_kind_t;

typedef struct {
    uct_ze_setting_kind_t kind;
    const char *syntax; /* follows "must be" */
    double min;
    double max;
    int has_auto; /* otherwise "auto" leaves the default, as "" always does */
    const char **names;
} uct_ze_setting_t;

int uct_ze_setting_read(const char *text, void *value, const void *type);
int uct_ze_setting_write(char *text, size_t max, const void *value,
                         const void *type);
ucs_status_t uct_ze_setting_clone(const void *from, void *to, const void *type);
void uct_ze_setting_help(char *text, size_t max, const void *type);

/* Each of these takes the place of one of UCX's UCS_CONFIG_TYPE_ macros. */
/* clang-format off */
#define UCT_ZE_TYPE(_kind, _syntax, _min, _max, _has_auto, _names) \
    {uct_ze_setting_read, uct_ze_setting_write, uct_ze_setting_clone, \
     ucs_config_release_nop, uct_ze_setting_help, ucs_config_doc_nop, \
     &(const uct_ze_setting_t){UCT_ZE_SETTING_##_kind, _syntax, _min, _max, \
                               _has_auto, _names}}

#define UCT_ZE_TYPE_COUNT(_min, _max) \
    UCT_ZE_TYPE(COUNT, "a whole number from " #_min " to " #_max, _min, _max, \
                0, NULL)
#define UCT_ZE_TYPE_COUNT_FROM(_min) \
    UCT_ZE_TYPE(COUNT, "a whole number of " #_min " or more, or inf", _min, \
                INFINITY, 0, NULL)
#define UCT_ZE_TYPE_SIZE(_min, _max, _range) \
    UCT_ZE_TYPE(SIZE, "a size " _range, _min, _max, 0, NULL)
#define UCT_ZE_TYPE_SIZE_OR_AUTO \
    UCT_ZE_TYPE(SIZE, "a size such as 64k, inf or auto", 0, INFINITY, 1, NULL)
#define UCT_ZE_TYPE_TIME(_min, _max, _range) \
    UCT_ZE_TYPE(TIME, "a time " _range, _min, _max, 0, NULL)
#define UCT_ZE_TYPE_BOOL UCT_ZE_TYPE(BOOL, "y or n", 0, 0, 0, NULL)
#define UCT_ZE_TYPE_TERNARY UCT_ZE_TYPE(TERNARY, "y, n or auto", 0, 0, 1, NULL)
#define UCT_ZE_TYPE_ENUM(_names, _syntax) \
    UCT_ZE_TYPE(ENUM, _syntax, 0, 0, 1, _names)

/* One that names no GPU gets only a warning; see uct_ze_md_open(). */
#define UCT_ZE_TYPE_ORDINAL \
    UCT_ZE_TYPE(COUNT, "the number of one GPU, or auto", -INFINITY, INFINITY, \
                1, NULL)

/* UCP crashes as it chooses protocols for a rate of a byte a second. */
#define UCT_ZE_TYPE_RATE \
    UCT_ZE_TYPE(RATE, "a rate such as 25GBs, from 1KBs to 1000TBs, or auto", \
                1024, 1000 * 0x1p40, 1, NULL)
/* clang-format on */

/*
 * The rows for uct_ze_config_t, given the transport's costs. A launch may have
 * a row of groups for each segment of its batch, and GPUs allow 65,535 rows.
 */
/* clang-format off */
#define UCT_ZE_CONFIG_FIELDS(_latency, _overhead) \
    UCT_ZE_ABI_IFACE_CONFIG_FIELD, \
    \
    {"MAX_POLL", "16", \
     "Most batches whose operations one progress call completes.", \
     offsetof(uct_ze_config_t, max_poll), UCT_ZE_TYPE_COUNT_FROM(1)}, \
    \
    {"MAX_CMD_LISTS", "16", \
     "Most batches that a worker has on the GPU at once (1 to 1024).", \
     offsetof(uct_ze_config_t, max_cmd_lists), UCT_ZE_TYPE_COUNT(1, 1024)}, \
    \
    {"BATCH_SIZE", "2048", \
     "Operations after which a batch starts without waiting for progress or\n" \
     "a flush (1 to 32768).", \
     offsetof(uct_ze_config_t, batch_size), UCT_ZE_TYPE_COUNT(1, 32768)}, \
    \
    {"FIRST_BATCH_SIZE", "64", \
     "Operations after which a batch starts on an idle GPU. Each further batch\n" \
     "is twice as large, up to BATCH_SIZE.", \
     offsetof(uct_ze_config_t, first_batch_size), UCT_ZE_TYPE_COUNT_FROM(1)}, \
    \
    {"BULK_THRESH", "1m", \
     "A copy of this size or more starts at once, on a copy engine.", \
     offsetof(uct_ze_config_t, bulk_thresh), \
     UCT_ZE_TYPE_SIZE(0, INFINITY, "such as 1m, or inf")}, \
    \
    {"SPLIT_SIZE", "4m", \
     "Least that one engine takes of a copy to or from another card, on a GPU\n" \
     "that has several engines for those.", \
     offsetof(uct_ze_config_t, split_size), \
     UCT_ZE_TYPE_SIZE(4096, INFINITY, "of 4k or more, or inf")}, \
    \
    {"TIMEOUT", "30s", \
     "Time after which a GPU that does not finish a batch counts as hung, or\n" \
     "'inf'.", \
     offsetof(uct_ze_config_t, copy_timeout), \
     UCT_ZE_TYPE_TIME(0.1, INFINITY, "of 100ms or more, or inf")}, \
    \
    {"BW", "auto", \
     "Bandwidth from which UCP chooses protocols. 'auto' follows the link.", \
     offsetof(uct_ze_config_t, bandwidth), UCT_ZE_TYPE_RATE}, \
    \
    {"LAT", _latency, "Latency from which UCP chooses protocols.", \
     offsetof(uct_ze_config_t, latency), \
     UCT_ZE_TYPE_TIME(0, 1, "from 0 to 1s, such as 2us")}, \
    \
    {"OVERHEAD", _overhead, \
     "CPU time of an operation, from which UCP chooses protocols.", \
     offsetof(uct_ze_config_t, overhead), \
     UCT_ZE_TYPE_TIME(0, 1, "from 0 to 1s, such as 200ns")}

/* ze_ipc's settings, of which ze_copy takes the values unless it has its own */
#define UCT_ZE_BATCHING_FIELDS \
    {"GATHER", "auto", \
     "Copy a batch of blocks below BULK_THRESH with one kernel launch,\n" \
     "in place of copy engines. 'auto' heeds GATHER_MIN_COUNT and\n" \
     "GATHER_MAX_SIZE. 'y' does not, and waits for the kernel to be\n" \
     "built. A kernel that fails its check on a GPU is never used there.", \
     offsetof(uct_ze_config_t, gather), UCT_ZE_TYPE_TERNARY}, \
    \
    {"GATHER_MIN_COUNT", "8", \
     "Fewest blocks for which GATHER=auto launches the kernel.", \
     offsetof(uct_ze_config_t, gather_min_count), UCT_ZE_TYPE_COUNT_FROM(0)}, \
    \
    {"GATHER_MAX_SIZE", "auto", \
     "Mean size of blocks that cross a link above which GATHER=auto leaves\n" \
     "them to copy engines. 'auto' is what the link moves in 5 us.", \
     offsetof(uct_ze_config_t, gather_max_size), UCT_ZE_TYPE_SIZE_OR_AUTO}, \
    \
    {"GATHER_SHARE", "25", \
     "Most that one launch takes of the GPU's compute units, in percent.", \
     offsetof(uct_ze_config_t, gather_share), UCT_ZE_TYPE_COUNT(1, 100)}, \
    \
    {"GATHER_WAIT", "200us", \
     "Time for which a launch may wait behind the application's kernels,\n" \
     "before a copy engine starts on its blocks.", \
     offsetof(uct_ze_config_t, gather_wait), \
     UCT_ZE_TYPE_TIME(0, INFINITY, "such as 1ms, or inf")}, \
    \
    {"REGIONS", "y", \
     "Give a copy engine blocks at a constant stride as one region copy.", \
     offsetof(uct_ze_config_t, regions), UCT_ZE_TYPE_BOOL}
/* clang-format on */

/* Names each bad setting of a table, as in PREFIX + "BW", and what follows. */
ucs_status_t uct_ze_settings_check(const ucs_config_global_list_entry_t *table,
                                   const void *config);

/* Warns of costs so high that UCP may prefer its other transports to ze_ipc. */
void uct_ze_settings_check_costs(const uct_ze_config_t *config);

#endif
