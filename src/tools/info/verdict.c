/* Says what a pair's copies amount to, why, and what the user can do. */

#include "info.h"

#include <tools/common/child.h>

/* Which copies were wrong or went through the host */
typedef struct {
    unsigned wrong;
    unsigned wrong_direct;
    unsigned wrong_gathered;
    unsigned staged;
} info_tally_t;

const char *const info_verdict_names[INFO_NUM_VERDICTS] = {
        [INFO_CORRUPT] = "corrupt", [INFO_HUNG] = "hung",
        [INFO_FAILED] = "failed",   [INFO_FALLBACK] = "fallback",
        [INFO_STAGED] = "staged",   [INFO_DIRECT] = "direct"};

static info_tally_t info_tally(const info_pair_t *pair)
{
    info_tally_t tally = {0};

    for (info_op_t op = 0; op < INFO_NUM_OPS; ++op) {
        for (unsigned i = 0; i < INFO_NUM_WORKS; ++i) {
            const info_copy_t *copy = &pair->copies[op][i];

            tally.wrong += copy->is_wrong;
            tally.wrong_direct += copy->is_wrong && copy->is_direct;
            tally.wrong_gathered += copy->is_wrong && copy->is_gathered;
            tally.staged += copy->is_done && !copy->is_direct;
        }
    }
    return tally;
}

static void info_judge_corrupt(info_t *info, info_pair_t *pair,
                               info_tally_t tally)
{
    char setting[INFO_MAX_TEXT];

    pair->verdict = INFO_CORRUPT;
    INFO_SET(pair->reason, "%s delivered wrong bytes",
             (tally.wrong_gathered == tally.wrong) ? "the gather kernel" :
             (tally.wrong_direct == tally.wrong)   ? "direct copies" :
                                                     "copies through the host");

    if (tally.wrong_gathered == tally.wrong) {
        INFO_SET(pair->remedy, "UCX_ZE_IPC_GATHER=n");
    } else if ((tally.wrong_direct == tally.wrong) &&
               info_stage_suggest(info, pair, setting)) {
        INFO_SET(pair->remedy, "%s", setting);
        info_stage_collect(info, pair);
    } else {
        INFO_SET(pair->remedy,
                 "Staging cannot help. Update the GPU's driver and firmware, "
                 "or hide the GPU with ZE_AFFINITY_MASK.");
    }
}

/* The initiator's text, or else the target's */
static const char *info_either(char texts[2][INFO_MAX_TEXT])
{
    return texts[texts[0][0] == '\0'];
}

/* The remedy is the advice, and then the setting if it can stage this pair. */
static void info_advise(const info_t *info, info_pair_t *pair,
                        const char *advice, const char *lead_in)
{
    char setting[INFO_MAX_TEXT];

    if (info_stage_suggest(info, pair, setting)) {
        INFO_SET(pair->remedy, "%s %s, set %s", advice, lead_in, setting);
    } else {
        INFO_SET(pair->remedy, "%s", advice);
    }
}

static void info_judge_unfinished(const info_t *info, info_pair_t *pair,
                                  int status)
{
    const char *error   = info_either(pair->errors);
    const char *message = info_either(pair->messages);
    bool is_hung        = status == ZE_TOOL_CHILD_HUNG;

    pair->verdict = is_hung ? INFO_HUNG : INFO_FAILED;
    INFO_SET(pair->reason, "during %s, a process %s%s%s%s", pair->step,
             (*error != '\0') ? "failed: " : info_describe_end(status), error,
             (*message != '\0') ? "; " : "", message);
    info_advise(info, pair,
                is_hung ? "Look for GPU resets in dmesg. On a busy machine, "
                          "raise --timeout." :
                          "Look for GPU resets in dmesg, and run again with "
                          "UCX_LOG_LEVEL=diag.",
                "If direct copies are the cause");
}

static void info_judge_fallback(const info_t *info, info_pair_t *pair)
{
    const info_gpu_t *gpu = &info->machine.gpus[pair->gpus[0]];
    const char *message   = info_either(pair->messages);
    bool has_no_access    = gpu->peers[pair->gpus[1]].access == INFO_ACCESS_NO;

    pair->verdict = INFO_FALLBACK;
    INFO_SET(pair->reason,
             "the bytes were right, but went through the host%s%s",
             (*message != '\0') ? "; " : "", message);
    info_advise(info, pair,
                has_no_access ?
                        "For peer access, check the cards' PCIe slots, ACS, "
                        "the IOMMU and resizable BAR." :
                        "UCX_LOG_LEVEL=diag shows each driver call that "
                        "failed, and UCX_PROTO_INFO=y what UCP chose.",
                "To accept the slower path");
}

void info_judge(info_t *info, info_pair_t *pair, int status)
{
    info_tally_t tally = info_tally(pair);

    if (tally.wrong > 0) {
        info_judge_corrupt(info, pair, tally);
    } else if (status != 0) {
        info_judge_unfinished(info, pair, status);
    } else if ((tally.staged > 0) && !info_stage_is_asked(info, pair)) {
        info_judge_fallback(info, pair);
    } else {
        pair->verdict = (tally.staged > 0) ? INFO_STAGED : INFO_DIRECT;
        INFO_SET(pair->reason, "%s", info_either(pair->messages));
    }
}
