/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Gives each ordered pair of GPUs two new processes, and then two more that
 * each see only their own GPU. A lost GPU or a crash then costs one run, and
 * the plugin's once-only warnings come for each.
 */

#include "info.h"

#include <tools/common/child.h>

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

/* Masked runs that share no card, and so may run at once */
typedef struct {
    unsigned count;
    info_pair_t *pairs[INFO_MAX_GPUS];
} info_group_t;

static void info_run_rank(const info_t *info, info_pair_t *pair, unsigned rank,
                          int sock)
{
    const info_gpu_t *gpu = &info->machine.gpus[pair->gpus[rank]];

    if (pair->is_masked) {
        setenv(INFO_MASK, gpu->mask, 1);
    }
    info_copies_run(pair, rank,
                    pair->is_masked ? gpu->masked_ordinal : pair->gpus[rank],
                    sock);
}

static void info_run_pair(const info_t *info, info_pair_t *pair)
{
    pid_t pids[2];
    int socks[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, socks) != 0) {
        info_fail("cannot create a socket: %m");
    }

    INFO_SET(pair->step, INFO_FIRST_STEP);
    for (unsigned rank = 0; rank < 2; ++rank) {
        pids[rank] = info_fork();
        if (pids[rank] == 0) {
            info_run_rank(info, pair, rank, socks[rank]);
            exit(EXIT_SUCCESS);
        }
    }

    /* The sockets stay open, so a process fails only for a cause of its own. */
    pair->status = ze_tool_join(pids, 2, info->options.timeout);
    close(socks[0]);
    close(socks[1]);
}

static void info_run_group(info_t *info, const info_group_t *group)
{
    pid_t pids[INFO_MAX_GPUS];
    int status;

    for (unsigned i = 0; i < group->count; ++i) {
        pids[i] = info_fork();
        if (pids[i] == 0) {
            info_run_pair(info, group->pairs[i]);
            _exit(EXIT_SUCCESS);
        }
    }

    status = ze_tool_join(pids, group->count, INFINITY);
    if (status != 0) {
        info_fail("the process that watched a pair %s",
                  info_describe_end(status));
    }
}

static bool info_group_has_card(const info_t *info, const info_group_t *group,
                                unsigned gpu)
{
    const info_gpu_t *gpus = info->machine.gpus;
    bool has               = false;

    for (unsigned i = 0; i < group->count; ++i) {
        for (unsigned rank = 0; rank < 2; ++rank) {
            has |= strcmp(gpus[group->pairs[i]->gpus[rank]].device.pci,
                          gpus[gpu].device.pci) == 0;
        }
    }
    return has;
}

/* Both processes of a pair spin while they wait. */
static unsigned info_max_group_size(void)
{
    cpu_set_t cpus;

    if (sched_getaffinity(0, sizeof(cpus), &cpus) != 0) {
        CPU_ZERO(&cpus);
    }
    return MIN(MAX(2, CPU_COUNT(&cpus) / 2), INFO_MAX_GPUS);
}

/* Takes runs that have not begun. Returns whether there was any. */
static bool info_choose_group(info_t *info, info_group_t *group)
{
    unsigned max_size = info_max_group_size();

    group->count = 0;
    for (unsigned i = 0;
         (i < info->check.num_pairs) && (group->count < max_size); ++i) {
        info_pair_t *pair = &info->check.masked[i];

        if (pair->is_masked && (pair->step[0] == '\0') &&
            !info_group_has_card(info, group, pair->gpus[0]) &&
            !info_group_has_card(info, group, pair->gpus[1])) {
            group->pairs[group->count++] = pair;
        }
    }
    return group->count > 0;
}

/* NULL wipes the line. */
static void info_show_progress(const char *what, unsigned done, unsigned count)
{
    char line[INFO_MAX_NAME] = "";

    if (what != NULL) {
        INFO_SET(line, "checking %s %u of %u", what, done + 1, count);
    }
    if (isatty(STDERR_FILENO)) {
        fprintf(stderr, "%-40s\r", line);
    }
}

/* A pair that hung gets no masked run, which would cost another timeout. */
static unsigned info_list_masked(info_t *info)
{
    const info_gpu_t *gpus = info->machine.gpus;
    unsigned count         = 0;

    for (unsigned i = 0; i < info->check.num_pairs; ++i) {
        const info_pair_t *pair = &info->check.pairs[i];
        info_pair_t *masked     = &info->check.masked[i];

        memcpy(masked->gpus, pair->gpus, sizeof(masked->gpus));
        masked->is_masked = (pair->status != ZE_TOOL_CHILD_HUNG) &&
                            (gpus[pair->gpus[0]].mask[0] != '\0') &&
                            (gpus[pair->gpus[1]].mask[0] != '\0');
        count += masked->is_masked;
    }
    return count;
}

static void info_check_masked(info_t *info)
{
    info_group_t group;
    unsigned count;

    info_find_masks(info);
    count = info_list_masked(info);
    for (unsigned done = 0; info_choose_group(info, &group);
         done += group.count) {
        info_show_progress("masked pair", done, count);
        info_run_group(info, &group);
    }
}

static bool info_is_chosen(const info_t *info, unsigned gpu)
{
    return (info->options.gpus == 0) || (info->options.gpus & (1UL << gpu));
}

static void info_list_pairs(info_t *info)
{
    info_check_t *check = &info->check;

    for (unsigned from = 0; from < info->machine.num_gpus; ++from) {
        for (unsigned to = 0; to < info->machine.num_gpus; ++to) {
            if (info_is_chosen(info, from) && info_is_chosen(info, to)) {
                info_pair_t *pair = &check->pairs[check->num_pairs++];

                pair->gpus[0] = from;
                pair->gpus[1] = to;
            }
        }
    }
}

static void info_judge_run(info_t *info, info_pair_t *pair)
{
    info_judge(info, pair);
    if (pair->lacks_rma && (pair->verdict == INFO_FAILED)) {
        INFO_SET(pair->reason,
                 "under UCX_PROTO_ENABLE=n, UCP refuses every put and get");
        INFO_SET(pair->remedy, "Unset UCX_PROTO_ENABLE.");
    }
}

static void info_judge_all(info_t *info)
{
    info_check_t *check = &info->check;

    for (unsigned i = 0; i < check->num_pairs; ++i) {
        info_pair_t *pair = &check->pairs[i], *masked = &check->masked[i];

        info_judge_run(info, pair);
        if (masked->is_masked) {
            info_judge_run(info, masked);
        }
        check->num_bad += info_is_bad(info, pair) ||
                          (masked->is_masked && info_is_bad(info, masked));
    }
}

static void info_check_machine(info_t *info)
{
    info_check_t *check = &info->check;

    info_list_pairs(info);
    for (unsigned i = 0; i < check->num_pairs; ++i) {
        info_show_progress("pair", i, check->num_pairs);
        info_run_pair(info, &check->pairs[i]);
    }

    /* With one GPU, the processes saw only their own already. */
    if (info->machine.num_gpus > 1) {
        info_check_masked(info);
    }
    info_show_progress(NULL, 0, 0);
}

void info_check(info_t *info)
{
    info_copies_prepare();
    if (info_has_pod(&info->options)) {
        info_check_pod(info);
    } else {
        info_check_machine(info);
    }
    info_judge_all(info);
    info_add_notes(info);
}
