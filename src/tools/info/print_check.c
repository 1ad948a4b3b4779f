/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The results of --check, as text */

#include "info.h"

static void info_print_copy(const info_copy_t *copy)
{
    double rate = copy->bandwidth / 1e9;

    if (copy->is_wrong || !copy->is_done) {
        printf(" %10s ", copy->is_wrong ? "WRONG" : "-");
    } else {
        printf(" %10.*f%c", (rate < 1) ? 4 : 2, rate,
               copy->is_gathered ? '*' : ' ');
    }
}

static void info_print_result(const info_pair_t *pair)
{
    const char *verdict = info_verdict_names[pair->verdict];
    const char *path    = info_path_names[pair->path];

    if (pair->verdict == INFO_STAGED) {
        printf("%s as asked", path);
    } else if (pair->path == INFO_PATH_DIRECT) {
        printf("%s", verdict);
    } else {
        printf("%s (%s)", verdict, path);
    }
}

static void info_print_pair(const info_pair_t *pair, bool is_with_pod)
{
    char name[INFO_MAX_NAME];

    INFO_SET(name, "GPU%u > GPU%u", pair->gpus[0], pair->gpus[1]);
    if (is_with_pod) {
        INFO_SET(name, "GPU%u > peer", pair->gpus[0]);
    }
    for (info_op_t op = 0; op < INFO_NUM_OPS; ++op) {
        printf("%-14s %s", (op == 0) ? name : "", info_op_names[op]);
        for (unsigned i = 0; i < INFO_NUM_WORKS; ++i) {
            info_print_copy(&pair->copies[op][i]);
        }
        if (op == 0) {
            printf("  %-8s  ", (pair->fd_route != NULL) ? pair->fd_route : "-");
            info_print_result(pair);
        }
        putchar('\n');
    }
}

static void info_print_heading(void)
{
    printf("%-18s", "Initiator > target");
    for (unsigned i = 0; i < INFO_NUM_WORKS; ++i) {
        printf(" %10s ", info_works[i].heading);
    }
    puts("  fd route  result");
}

static void info_print_masked(const info_check_t *check)
{
    bool is_first = true;

    for (unsigned i = 0; i < check->num_pairs; ++i) {
        if (!check->masked[i].is_masked) {
            continue;
        }
        if (is_first) {
            puts("\nThe same, with " INFO_MASK
                 " showing each process only its own GPU");
            info_print_heading();
            is_first = false;
        }
        info_print_pair(&check->masked[i], false);
    }
}

static void info_print_explanation(const info_pair_t *pair)
{
    printf("  %s\n", pair->reason);
    if (pair->remedy[0] != '\0') {
        printf("  Remedy: %s\n", pair->remedy);
    }
}

static void info_print_finding(const info_t *info, const info_pair_t *pair)
{
    const info_gpu_t *from = &info->machine.gpus[pair->gpus[0]];
    const info_gpu_t *to   = &info->machine.gpus[pair->gpus[1]];

    printf("\n%s (%s) > ", from->device.name,
           info_or_unknown(from->device.pci));
    if (info_has_pod(&info->options)) {
        printf("peer");
    } else {
        printf("%s (%s)", to->device.name, info_or_unknown(to->device.pci));
    }
    if (pair->is_masked) {
        printf(", under the masks %s and %s", from->mask, to->mask);
    }
    printf(": ");
    info_print_result(pair);
    putchar('\n');
    info_print_explanation(pair);
}

static void info_print_findings(const info_t *info)
{
    for (unsigned i = 0; i < info->check.num_pairs; ++i) {
        const info_pair_t *pair   = &info->check.pairs[i];
        const info_pair_t *masked = &info->check.masked[i];

        if (pair->reason[0] != '\0') {
            info_print_finding(info, pair);
        }

        /* A mask renames the GPU in a warning that both runs gave. */
        if ((masked->reason[0] != '\0') && !info_is_compressed(masked) &&
            ((masked->verdict != INFO_DIRECT) || (pair->reason[0] == '\0'))) {
            info_print_finding(info, masked);
        }
    }
}

/* Once, as it is the same for all pairs of a machine. */
static void info_print_compression(const info_check_t *check)
{
    const info_pair_t *example = NULL;
    unsigned count             = 0;

    for (unsigned i = 0; i < check->num_pairs; ++i) {
        if (info_is_compressed(&check->masked[i])) {
            example = &check->masked[i];
            ++count;
        }
    }
    if (example != NULL) {
        printf("\nWith one GPU for each process, compression keeps %u of %u "
               "pairs from being direct:\n",
               count, check->num_pairs);
        info_print_explanation(example);
    }
}

void info_print_check_text(const info_t *info)
{
    const info_check_t *check = &info->check;

    if (check->num_pairs == 0) {
        puts("\nFAILED: no pair was checked, as the plugin does not work.");
        return;
    }

    printf("\nCopies between two processes in GB/s%s; * by the gather kernel\n",
           info->machine.is_simulated ? ", on simulated GPUs" : "");
    info_print_heading();
    for (unsigned i = 0; i < check->num_pairs; ++i) {
        info_print_pair(&check->pairs[i], info_has_pod(&info->options));
    }
    info_print_masked(check);
    info_print_findings(info);
    info_print_compression(check);
    if (check->setting != NULL) {
        printf("\nTo relay or stage all pairs that corrupt, give every "
               "process:\n%s\n",
               check->setting);
    }

    for (unsigned i = 0; i < check->num_notes; ++i) {
        printf("\nNote: %s\n", check->notes[i]);
    }

    if (check->num_bad > 0) {
        printf("\nFAILED: %u of %u pairs.\n", check->num_bad, check->num_pairs);
    } else if (check->num_notes > 0) {
        puts("\nOK on this GPU alone. With other pods, NOT direct: see above.");
    } else {
        puts("\nOK: every pair moved the right bytes.");
    }
}
