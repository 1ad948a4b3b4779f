/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Reads and writes UCX_ZE_STAGE_PAIRS, which names pairs of different cards. */

#include "info.h"

#include <stdlib.h>
#include <string.h>

#define INFO_STAGE "UCX_ZE_STAGE_PAIRS="

static const char *info_stage_card(const info_t *info, const info_pair_t *pair,
                                   unsigned rank)
{
    return info->machine.gpus[pair->gpus[rank]].device.pci;
}

/*
 * Reads an address of a list that the plugin has accepted, and its separator.
 */
static void info_stage_read_card(const char **list, char card[INFO_MAX_NAME])
{
    unsigned parts[4];
    char *end;

    for (unsigned i = 0; i < 4; ++i) {
        parts[i] = strtoul(*list, &end, 16);
        *list    = end + (*end != '\0');
    }
    info_format(card, INFO_MAX_NAME, INFO_PCI_FORMAT, parts[0], parts[1],
                parts[2], parts[3]);
}

static bool info_stage_lists(const info_t *info, const info_pair_t *pair,
                             const char *list)
{
    bool is_listed = strcmp(list, "all") == 0;

    while (!is_listed && (*list != '\0')) {
        char cards[2][INFO_MAX_NAME];

        info_stage_read_card(&list, cards[0]);
        info_stage_read_card(&list, cards[1]);
        for (unsigned rank = 0; rank < 2; ++rank) {
            is_listed |=
                    (strcmp(cards[0], info_stage_card(info, pair, rank)) ==
                     0) &&
                    (strcmp(cards[1], info_stage_card(info, pair, !rank)) == 0);
        }
    }
    return is_listed;
}

static bool info_stage_applies(const info_t *info, const info_pair_t *pair)
{
    uct_ze_link_kind_t kind =
            info->machine.gpus[pair->gpus[0]].peers[pair->gpus[1]].link.kind;

    return (kind != UCT_ZE_LINK_SAME_DEVICE) && (kind != UCT_ZE_LINK_TILES);
}

bool info_stage_is_asked(const info_t *info, const info_pair_t *pair)
{
    return info_stage_applies(info, pair) &&
           info_stage_lists(info, pair, info->plugin.staged);
}

bool info_stage_suggest(const info_t *info, const info_pair_t *pair,
                        char setting[INFO_MAX_TEXT])
{
    const char *first  = info_stage_card(info, pair, 0);
    const char *second = info_stage_card(info, pair, 1);

    if ((*first == '\0') || (*second == '\0')) {
        info_format(setting, INFO_MAX_TEXT, INFO_STAGE "all");
    } else if (strcmp(first, second) < 0) {
        info_format(setting, INFO_MAX_TEXT, INFO_STAGE "%s/%s", first, second);
    } else {
        info_format(setting, INFO_MAX_TEXT, INFO_STAGE "%s/%s", second, first);
    }
    return info_stage_applies(info, pair) && !info_stage_is_asked(info, pair);
}

void info_stage_collect(info_t *info, const info_pair_t *pair)
{
    char *old        = info->check.setting;
    const char *list = info->plugin.staged;
    char setting[INFO_MAX_TEXT];
    const char *entry = setting + strlen(INFO_STAGE);

    if (old != NULL) {
        list = old + strlen(INFO_STAGE);
    }
    if (info_stage_lists(info, pair, list)) {
        return;
    }

    info_stage_suggest(info, pair, setting);
    if (strcmp(entry, "all") == 0) {
        list = "";
    }
    if (asprintf(&info->check.setting, INFO_STAGE "%s%s%s", list,
                 (*list != '\0') ? "," : "", entry) < 0) {
        info_fail("no memory for the remedy");
    }
    free(old);
}
