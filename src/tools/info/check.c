/*
 * Gives each ordered pair of GPUs two new processes. A lost GPU or a crash then
 * costs one pair, and the plugin's once-only warnings come for each pair.
 */

#include "info.h"

#include <tools/common/child.h>

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static void info_check_pair(info_t *info, info_pair_t *pair)
{
    pid_t pids[2];
    int socks[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, socks) != 0) {
        info_fail("cannot create a socket: %m");
    }

    INFO_SET(pair->step, "the start");
    for (unsigned rank = 0; rank < 2; ++rank) {
        pids[rank] = info_fork();
        if (pids[rank] == 0) {
            info_copies_run(pair, rank, socks[rank]);
            exit(EXIT_SUCCESS);
        }
    }

    /* The sockets stay open, so a process fails only for a cause of its own. */
    info_judge(info, pair, ze_tool_join(pids, 2, info->options.timeout));
    close(socks[0]);
    close(socks[1]);
}

static bool info_is_chosen(const info_t *info, unsigned gpu)
{
    return (info->options.gpus == 0) || (info->options.gpus & (1UL << gpu));
}

void info_check(info_t *info)
{
    info_check_t *check = &info->check;
    bool is_watched     = isatty(STDERR_FILENO);

    for (unsigned from = 0; from < info->machine.num_gpus; ++from) {
        for (unsigned to = 0; to < info->machine.num_gpus; ++to) {
            if (info_is_chosen(info, from) && info_is_chosen(info, to)) {
                info_pair_t *pair = &check->pairs[check->num_pairs++];

                pair->gpus[0] = from;
                pair->gpus[1] = to;
            }
        }
    }

    info_copies_prepare();
    for (unsigned i = 0; i < check->num_pairs; ++i) {
        if (is_watched) {
            fprintf(stderr, "checking pair %u of %u\r", i + 1,
                    check->num_pairs);
        }
        info_check_pair(info, &check->pairs[i]);
        check->num_bad += check->pairs[i].verdict < INFO_STAGED;
    }
    if (is_watched) {
        fprintf(stderr, "%32s\r", "");
    }
}
