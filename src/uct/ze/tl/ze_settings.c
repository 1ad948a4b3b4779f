#include "ze_settings.h"

#include <float.h>
#include <math.h>

/* A launch may have a row of groups for each segment; GPUs allow 65,535 rows.
 */
#define UCT_ZE_MAX_BATCH_SIZE 32768
#define UCT_ZE_MAX_CMD_LISTS  1024

ucs_status_t uct_ze_config_check(const uct_ze_config_t *config,
                                 const char *prefix)
{
    const struct {
        const char *name;
        double value;
        double min;
        double max;
        const char *range;
    } limits[] = {
            {"MAX_POLL", (double)config->max_poll, 1, DBL_MAX, "1 or more"},
            {"MAX_CMD_LISTS", (double)config->max_cmd_lists, 1,
             UCT_ZE_MAX_CMD_LISTS,
             "1 to " UCS_PP_MAKE_STRING(UCT_ZE_MAX_CMD_LISTS)},
            {"BATCH_SIZE", (double)config->batch_size, 1, UCT_ZE_MAX_BATCH_SIZE,
             "1 to " UCS_PP_MAKE_STRING(UCT_ZE_MAX_BATCH_SIZE)},
            {"MAX_BATCHES", (double)config->max_batches, 1, DBL_MAX,
             "1 or more"},
            {"FIRST_BATCH_SIZE", (double)config->first_batch_size, 1, DBL_MAX,
             "1 or more"},
            {"GATHER_SHARE", (double)config->gather_share, 1, 100, "1 to 100"},
            {"GATHER_WAIT", config->gather_wait, 0, INFINITY, "0 or more"},
            {"SPLIT_SIZE", (double)config->split_size, 4096, DBL_MAX,
             "4k or more"},
            {"TIMEOUT", config->copy_timeout, 0.1, INFINITY, "100ms or more"},
            {"BW", config->bandwidth, 1, DBL_MAX,
             "auto, or a rate such as 25GBs"},
            {"LAT", config->latency, 0, 1, "0 to 1s"},
            {"OVERHEAD", config->overhead, 0, 1, "0 to 1s"},
    };

    for (size_t i = 0; i < ucs_static_array_size(limits); ++i) {
        if (!((limits[i].value >= limits[i].min) &&
              (limits[i].value <= limits[i].max))) {
            ucs_error("UCX_%s%s must be %s", prefix, limits[i].name,
                      limits[i].range);
            return UCS_ERR_INVALID_PARAM;
        }
    }
    return UCS_OK;
}
