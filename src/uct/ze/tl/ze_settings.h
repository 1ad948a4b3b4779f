/* The interface settings that ze_copy and ze_ipc share. */

#ifndef UCT_ZE_SETTINGS_H
#define UCT_ZE_SETTINGS_H

#include <uct/ze/engine/ze_config.h>

/* The rows for uct_ze_config_t, given the transport's costs */
/* clang-format off */
#define UCT_ZE_CONFIG_FIELDS(_latency, _overhead) \
    UCT_ZE_ABI_IFACE_CONFIG_FIELD, \
    \
    {"MAX_POLL", "16", \
     "Most batches whose operations one progress call completes.", \
     offsetof(uct_ze_config_t, max_poll), UCS_CONFIG_TYPE_ULUNITS}, \
    \
    {"MAX_CMD_LISTS", "16", \
     "Most batches that a worker has on the GPU at once (1 to 1024).", \
     offsetof(uct_ze_config_t, max_cmd_lists), UCS_CONFIG_TYPE_ULUNITS}, \
    \
    {"BATCH_SIZE", "2048", \
     "Operations after which a batch starts without waiting for progress or\n" \
     "a flush (1 to 32768).", \
     offsetof(uct_ze_config_t, batch_size), UCS_CONFIG_TYPE_ULUNITS}, \
    \
    {"FIRST_BATCH_SIZE", "64", \
     "Operations after which a batch starts on an idle GPU. Each further batch\n" \
     "is twice as large, up to BATCH_SIZE.", \
     offsetof(uct_ze_config_t, first_batch_size), UCS_CONFIG_TYPE_ULUNITS}, \
    \
    {"BULK_THRESH", "1m", \
     "A copy of this size or more starts at once, on a copy engine.", \
     offsetof(uct_ze_config_t, bulk_thresh), UCS_CONFIG_TYPE_MEMUNITS}, \
    \
    {"SPLIT_SIZE", "4m", \
     "Least that one engine takes of a copy to or from another card, on a GPU\n" \
     "that has several engines for those.", \
     offsetof(uct_ze_config_t, split_size), UCS_CONFIG_TYPE_MEMUNITS}, \
    \
    {"TIMEOUT", "30s", \
     "Time after which a GPU that does not finish a batch counts as hung, or\n" \
     "'inf'.", \
     offsetof(uct_ze_config_t, copy_timeout), UCS_CONFIG_TYPE_TIME}, \
    \
    {"BW", "auto", \
     "Bandwidth from which UCP chooses protocols. 'auto' follows the link.", \
     offsetof(uct_ze_config_t, bandwidth), UCS_CONFIG_TYPE_BW}, \
    \
    {"LAT", _latency, "Latency from which UCP chooses protocols.", \
     offsetof(uct_ze_config_t, latency), UCS_CONFIG_TYPE_TIME}, \
    \
    {"OVERHEAD", _overhead, \
     "CPU time of an operation, from which UCP chooses protocols.", \
     offsetof(uct_ze_config_t, overhead), UCS_CONFIG_TYPE_TIME}
/* clang-format on */

/* Refuses a setting that is out of range by name, as in PREFIX + "BW". */
ucs_status_t uct_ze_config_check(const uct_ze_config_t *config,
                                 const char *prefix);

#endif
