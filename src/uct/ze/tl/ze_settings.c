/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_settings.h"

#include <uct/ze/base/ze_error.h>

#include <ucs/sys/math.h>
#include <ucs/sys/string.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What a bad text is stored as. A bad double is NaN. */
#define UCT_ZE_BAD_ULONG (UCS_ULUNITS_AUTO - 1)
#define UCT_ZE_BAD_INT   (-1)

/* UCP expects more of shared memory with ze_copy at each end. */
#define UCT_ZE_LOW_BANDWIDTH 1e9
#define UCT_ZE_LONG_TIME     100e-6

typedef struct {
    const char *name;
    double factor;
} uct_ze_unit_t;

/* clang-format off */
static const uct_ze_unit_t uct_ze_count_units[] = {
    {"", 1}, {"k", 0x1p10}, {"m", 0x1p20}, {NULL, 0}};

static const uct_ze_unit_t uct_ze_size_units[] = {
    {"", 1},       {"b", 1},
    {"k", 0x1p10}, {"kb", 0x1p10}, {"kib", 0x1p10},
    {"m", 0x1p20}, {"mb", 0x1p20}, {"mib", 0x1p20},
    {"g", 0x1p30}, {"gb", 0x1p30}, {"gib", 0x1p30},
    {"t", 0x1p40}, {"tb", 0x1p40}, {"tib", 0x1p40}, {NULL, 0}};

static const uct_ze_unit_t uct_ze_time_units[] = {
    {"", 1},      {"s", 1},       {"sec", 1},
    {"m", 60},    {"min", 60},    {"h", 3600},
    {"ms", 1e-3}, {"msec", 1e-3},
    {"us", 1e-6}, {"usec", 1e-6},
    {"ns", 1e-9}, {"nsec", 1e-9}, {NULL, 0}};

static const uct_ze_unit_t uct_ze_switch_words[] = {
    {"y", UCS_YES}, {"yes", UCS_YES}, {"on", UCS_YES}, {"true", UCS_YES},
    {"1", UCS_YES},
    {"n", UCS_NO},  {"no", UCS_NO},   {"off", UCS_NO}, {"false", UCS_NO},
    {"0", UCS_NO},
    {"auto", UCS_AUTO}, {"try", UCS_TRY}, {"maybe", UCS_TRY}, {NULL, 0}};
/* clang-format on */

/* Here and below, NaN stands for a bad text. */
static double uct_ze_unit_factor(const uct_ze_unit_t *units, const char *name)
{
    while ((units->name != NULL) && (strcasecmp(units->name, name) != 0)) {
        ++units;
    }
    return (units->name != NULL) ? units->factor : NAN;
}

static double uct_ze_parse_number(const char *text, const uct_ze_unit_t *units)
{
    char *end;
    double number = strtod(text, &end);

    if (end == text) {
        return NAN;
    }
    return number * uct_ze_unit_factor(units, end + strspn(end, " "));
}

static double uct_ze_setting_limit(const uct_ze_setting_t *setting,
                                   double number)
{
    if ((number >= setting->min) && (number <= setting->max)) {
        return number;
    }
    return NAN;
}

static unsigned long uct_ze_parse_ulong(const uct_ze_setting_t *setting,
                                        const char *text)
{
    int is_count  = setting->kind == UCT_ZE_SETTING_COUNT;
    double number = uct_ze_setting_limit(
            setting, uct_ze_parse_number(text, is_count ? uct_ze_count_units :
                                                          uct_ze_size_units));

    if (strcasecmp(text, "auto") == 0) {
        return UCS_ULUNITS_AUTO;
    }
    if ((number < 0) || (number >= 0x1p63)) {
        return UCS_ULUNITS_INF;
    }
    if (isnan(number) ||
        (is_count && (number != (double)(unsigned long)number))) {
        return UCT_ZE_BAD_ULONG;
    }
    return (unsigned long)number;
}

static double uct_ze_parse_double(const uct_ze_setting_t *setting,
                                  const char *text)
{
    double rate;

    if (setting->kind == UCT_ZE_SETTING_TIME) {
        return uct_ze_setting_limit(
                setting, uct_ze_parse_number(text, uct_ze_time_units));
    }
    if (strcasecmp(text, "auto") == 0) {
        return UCS_CONFIG_DBL_AUTO;
    }
    if (ucs_config_sscanf_bw(text, &rate, NULL)) {
        return uct_ze_setting_limit(setting, rate);
    }
    return NAN;
}

static int uct_ze_parse_int(const uct_ze_setting_t *setting, const char *text)
{
    double word = uct_ze_unit_factor(uct_ze_switch_words, text);
    int index;

    if (setting->kind == UCT_ZE_SETTING_ENUM) {
        if (ucs_config_sscanf_enum(text, &index,
                                   (const void *)setting->names)) {
            return index;
        }
        return UCT_ZE_BAD_INT;
    }
    if (isnan(word) || ((word > UCS_YES) && !setting->has_auto)) {
        return UCT_ZE_BAD_INT;
    }
    return (int)word;
}

static int uct_ze_setting_is_ulong(const uct_ze_setting_t *setting)
{
    return setting->kind <= UCT_ZE_SETTING_SIZE;
}

static int uct_ze_setting_is_int(const uct_ze_setting_t *setting)
{
    return setting->kind >= UCT_ZE_SETTING_BOOL;
}

/* UCX has read the default into `value` before any text of the user's. */
int uct_ze_setting_read(const char *text, void *value, const void *type)
{
    const uct_ze_setting_t *setting = type;

    if ((*text == '\0') ||
        (!setting->has_auto && (strcasecmp(text, "auto") == 0))) {
        return 1;
    }

    if (uct_ze_setting_is_ulong(setting)) {
        *(unsigned long *)value = uct_ze_parse_ulong(setting, text);
    } else if (uct_ze_setting_is_int(setting)) {
        *(int *)value = uct_ze_parse_int(setting, text);
    } else {
        *(double *)value = uct_ze_parse_double(setting, text);
    }
    return 1;
}

static int uct_ze_setting_is_bad(const uct_ze_setting_t *setting,
                                 const void *value)
{
    if (uct_ze_setting_is_ulong(setting)) {
        return *(const unsigned long *)value == UCT_ZE_BAD_ULONG;
    }
    if (uct_ze_setting_is_int(setting)) {
        return *(const int *)value == UCT_ZE_BAD_INT;
    }
    return isnan(*(const double *)value);
}

int uct_ze_setting_write(char *text, size_t max, const void *value,
                         const void *type)
{
    static int (*const writers[])(char *, size_t, const void *,
                                  const void *) = {
            [UCT_ZE_SETTING_COUNT]   = ucs_config_sprintf_ulunits,
            [UCT_ZE_SETTING_SIZE]    = ucs_config_sprintf_memunits,
            [UCT_ZE_SETTING_TIME]    = ucs_config_sprintf_time,
            [UCT_ZE_SETTING_RATE]    = ucs_config_sprintf_bw,
            [UCT_ZE_SETTING_BOOL]    = ucs_config_sprintf_bool,
            [UCT_ZE_SETTING_TERNARY] = ucs_config_sprintf_ternary_auto,
            [UCT_ZE_SETTING_ENUM]    = ucs_config_sprintf_enum};
    const uct_ze_setting_t *setting = type;

    if (uct_ze_setting_is_bad(setting, value)) {
        return snprintf(text, max, "invalid");
    }
    return writers[setting->kind](text, max, value,
                                  (const void *)setting->names);
}

ucs_status_t uct_ze_setting_clone(const void *from, void *to, const void *type)
{
    memcpy(to, from,
           uct_ze_setting_is_int(type) ? sizeof(int) : sizeof(double));
    return UCS_OK;
}

void uct_ze_setting_help(char *text, size_t max, const void *type)
{
    snprintf(text, max, "%s", ((const uct_ze_setting_t *)type)->syntax);
}

/* A field of a nested table has two names, of which the outer one prevails. */
static void uct_ze_settings_complain(const char *outer, const char *inner,
                                     const ucs_config_field_t *field)
{
    const uct_ze_setting_t *setting = field->parser.arg;
    char name[64];

    snprintf(name, sizeof(name), "UCX_%s%s", outer, field->name);
    ucs_error("UCX_%s%s must be %s. " UCT_ZE_BAD_SETTING,
              (getenv(name) != NULL) ? outer : inner, field->name,
              setting->syntax);
}

static int uct_ze_settings_are_good(const char *outer, const char *inner,
                                    const ucs_config_field_t *field,
                                    const void *config)
{
    int are_good = 1;

    for (; field->name != NULL; ++field) {
        if ((field->parser.read == uct_ze_setting_read) &&
            uct_ze_setting_is_bad(field->parser.arg,
                                  UCS_PTR_BYTE_OFFSET(config, field->offset))) {
            uct_ze_settings_complain(outer, inner, field);
            are_good = 0;
        }
    }
    return are_good;
}

ucs_status_t uct_ze_settings_check(const ucs_config_global_list_entry_t *table,
                                   const void *config)
{
    const char *prefix = table->prefix;
    int are_good =
            uct_ze_settings_are_good(prefix, prefix, table->table, config);

    for (const ucs_config_field_t *field = table->table; field->name != NULL;
         ++field) {
        if (field->parser.read == ucs_config_sscanf_table) {
            are_good &= uct_ze_settings_are_good(
                    prefix, field->name, field->parser.arg,
                    UCS_PTR_BYTE_OFFSET(config, field->offset));
        }
    }
    return are_good ? UCS_OK : UCS_ERR_INVALID_PARAM;
}

void uct_ze_settings_check_costs(const uct_ze_config_t *config)
{
    const char *name = NULL;

    if ((config->bandwidth > 0) && (config->bandwidth < UCT_ZE_LOW_BANDWIDTH)) {
        name = "BW";
    } else if (config->latency > UCT_ZE_LONG_TIME) {
        name = "LAT";
    } else if (config->overhead > UCT_ZE_LONG_TIME) {
        name = "OVERHEAD";
    }

    if (name != NULL) {
        UCT_ZE_WARN_FALLBACK(
                "a setting makes ze_ipc look slow",
                "UCX_ZE_IPC_%s makes ze_ipc look so slow that UCP may "
                "stage device data through the host instead. Check "
                "its unit, or unset it.",
                name);
    }
}
