/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Says what a pair's copies amount to, why, and what the user can do. */

#include "info.h"

#include <tools/common/child.h>

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define INFO_NO_KERNEL "UCX_ZE_IPC_GATHER=n"

/* Which copies were wrong, and the slowest path that any took */
typedef struct {
    unsigned wrong;
    unsigned wrong_without_kernel;
    info_path_t wrong_path;
    info_path_t path;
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

            tally.path = MAX(tally.path, copy->path);
            if (copy->is_wrong) {
                ++tally.wrong;
                tally.wrong_without_kernel += copy->is_wrong_without_kernel;
                tally.wrong_path = MAX(tally.wrong_path, copy->path);
            }
        }
    }
    return tally;
}

/* The one with the more serious cause, or else the initiator's if it has one */
static const info_message_t *info_choose_message(const info_pair_t *pair)
{
    const info_message_t *both = pair->messages;

    return &both[(both[1].cause > both[0].cause) || (both[0].text[0] == '\0')];
}

static void info_advise_against_corruption(info_t *info, info_pair_t *pair,
                                           info_path_t path)
{
    char setting[INFO_MAX_TEXT];

    if ((path == INFO_PATH_DIRECT) && info_stage_suggest(info, pair, setting)) {
        INFO_SET(pair->remedy, "%s", setting);
        info_stage_collect(info, pair);
    } else {
        INFO_SET(pair->remedy,
                 "UCX_ZE_STAGE_PAIRS cannot help. Update the GPU's driver and "
                 "firmware, or hide the GPU with ZE_AFFINITY_MASK.");
    }
}

static void info_judge_wrong_bytes(info_t *info, info_pair_t *pair,
                                   info_tally_t tally)
{
    pair->verdict = INFO_CORRUPT;
    pair->cause   = INFO_CAUSE_UNKNOWN;
    if (tally.wrong_without_kernel == 0) {
        INFO_SET(pair->reason, "the gather kernel delivered wrong bytes");
        INFO_SET(pair->remedy, INFO_NO_KERNEL);
    } else {
        INFO_SET(pair->reason, "%s copies delivered wrong bytes",
                 info_path_names[tally.wrong_path]);
        info_advise_against_corruption(info, pair, tally.wrong_path);
    }
}

/*
 * Our own copies were right only because the plugin's test copies came first.
 */
static void info_judge_failed_test(info_t *info, info_pair_t *pair)
{
    pair->verdict = INFO_CORRUPT;
    if (pair->cause == INFO_CAUSE_KERNEL_TEST) {
        INFO_SET(
                pair->reason,
                "the gather kernel delivered wrong bytes in the plugin's test, "
                "so copy engines carried the data, which arrived right");
        INFO_SET(pair->remedy, INFO_NO_KERNEL);
    } else {
        INFO_SET(pair->reason,
                 "direct copies delivered wrong bytes in the plugin's test, so "
                 "the data was %s, and arrived right. The PCIe path between "
                 "the two cards is at fault.",
                 info_path_names[pair->path]);
        info_advise_against_corruption(info, pair, INFO_PATH_DIRECT);
    }
}

/* The remedy is the advice, and then the setting if it applies to this pair. */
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

static void info_judge_unfinished(const info_t *info, info_pair_t *pair)
{
    const char *error   = pair->errors[0];
    const char *message = info_choose_message(pair)->text;
    const char *ending  = "failed: ";
    const char *advice  = "Look for GPU resets in dmesg, and run again with "
                          "UCX_LOG_LEVEL=diag.";

    if (*error == '\0') {
        error = pair->errors[1];
    }
    if (*error == '\0') {
        ending = info_describe_end(pair->status);
    }

    pair->verdict = INFO_FAILED;
    if (pair->status == ZE_TOOL_CHILD_HUNG) {
        pair->verdict = INFO_HUNG;
        advice = "Look for GPU resets in dmesg. On a busy machine, raise "
                 "--timeout.";
    }
    pair->cause = INFO_CAUSE_UNKNOWN;
    INFO_SET(pair->reason, "during %s, a process %s%s%s%s", pair->step, ending,
             error, (*message != '\0') ? "; " : "", message);
    if (info_has_pod(&info->options) &&
        (strcmp(pair->step, INFO_FIRST_STEP) == 0)) {
        INFO_SET(pair->remedy,
                 "Read the other pod's report too. If UCX could not connect "
                 "them, check UCX_NET_DEVICES and UCX_TLS in both, and allow "
                 "all TCP ports between them.");
        return;
    }
    info_advise(info, pair, advice, "If direct copies are the cause");
}

static void info_judge_fallback(const info_t *info, info_pair_t *pair)
{
    const info_gpu_t *gpu = &info->machine.gpus[pair->gpus[0]];
    const char *message   = info_choose_message(pair)->text;
    const char *advice    = "UCX_LOG_LEVEL=diag shows each driver call that "
                            "failed, and UCX_PROTO_INFO=y what UCP chose.";

    if (gpu->peers[pair->gpus[1]].access == INFO_ACCESS_NO) {
        advice = "For peer access, check the cards' PCIe slots, ACS, the "
                 "IOMMU and resizable BAR; Linux's own i915 gives none.";
    }

    pair->verdict = INFO_FALLBACK;
    INFO_SET(pair->reason, "the bytes were right, but were %s%s%s",
             info_path_names[pair->path], (*message != '\0') ? "; " : "",
             message);
    info_advise(info, pair, advice, "To accept the slower path");
}

bool info_is_compressed(const info_pair_t *pair)
{
    return (pair->cause == INFO_CAUSE_COMPRESSED) ||
           (pair->cause == INFO_CAUSE_MAYBE_COMPRESSED);
}

/* The driver spares the memory of a card that sees another of its own. */
static bool info_may_have_peer(const info_machine_t *machine, unsigned gpu)
{
    const char *mask = getenv(INFO_MASK);
    bool may         = (mask != NULL) && (*mask != '\0');

    for (unsigned i = 0; i < machine->num_gpus; ++i) {
        may |= (i != gpu) &&
               (machine->gpus[i].driver == machine->gpus[gpu].driver);
    }
    return may;
}

static void info_judge_compressed(const info_t *info, info_pair_t *pair,
                                  const info_message_t *message)
{
    const char *cause = "the memory may be compressed, which drivers up to "
                        "26.09 do not tell a peer";
    const char *other_remedy = "";

    if (pair->cause == INFO_CAUSE_COMPRESSED) {
        cause = "Intel's driver compressed the memory";
    }

    /* On a Linux that decompresses, the driver compresses beside a peer too. */
    if (info_may_have_peer(&info->machine, pair->gpus[1]) &&
        (strstr(message->text, "this Linux") == NULL)) {
        other_remedy =
                "; or set no ZE_AFFINITY_MASK, with driver 25.48 or later";
    }

    pair->verdict = INFO_FALLBACK;
    INFO_SET(pair->reason, "the bytes were right, but were %s, as %s",
             info_path_names[pair->path], cause);
    INFO_SET(pair->remedy,
             "Start each process with NEOReadDebugKeys=1 "
             "RenderCompressedBuffersEnabled=0; or allocate virtual memory%s.",
             other_remedy);
}

void info_judge(info_t *info, info_pair_t *pair)
{
    const info_message_t *message = info_choose_message(pair);
    info_tally_t tally            = info_tally(pair);

    pair->path  = tally.path;
    pair->cause = message->cause;
    if (tally.wrong > 0) {
        info_judge_wrong_bytes(info, pair, tally);
    } else if (pair->status != 0) {
        info_judge_unfinished(info, pair);
    } else if ((pair->cause == INFO_CAUSE_TEST_COPY) ||
               (pair->cause == INFO_CAUSE_KERNEL_TEST)) {
        info_judge_failed_test(info, pair);
    } else if ((pair->path == INFO_PATH_DIRECT) ||
               info_stage_is_asked(info, pair)) {
        pair->verdict =
                (pair->path == INFO_PATH_DIRECT) ? INFO_DIRECT : INFO_STAGED;
        pair->cause = INFO_CAUSE_UNKNOWN;
        INFO_SET(pair->reason, "%s", message->text);
    } else if (info_is_compressed(pair)) {
        info_judge_compressed(info, pair, message);
    } else {
        info_judge_fallback(info, pair);
    }
}

/*
 * A slow path is only a note under masks, which the user may never set, and
 * between a card and the integrated GPU that happens to be beside it.
 */
bool info_is_bad(const info_t *info, const info_pair_t *pair)
{
    const info_gpu_t *gpus = info->machine.gpus;
    bool may_be_slow =
            pair->is_masked || (gpus[pair->gpus[0]].device.is_integrated !=
                                gpus[pair->gpus[1]].device.is_integrated);

    return pair->verdict < (may_be_slow ? INFO_FALLBACK : INFO_STAGED);
}
