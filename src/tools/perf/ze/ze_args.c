/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_args.h"

#include <stdio.h>
#include <string.h>

/* ucx_perftest's options that take no value, and so may come first in "-em" */
#define UCX_PERF_ZE_SWITCHES "6NfvXhkoSCIqBUelyz"

/* `at` is where the list "TYPE[:ID][,TYPE[:ID]]" starts in the argument. */
static void ucx_perf_ze_expand(char **argument_p, size_t at)
{
    const char *rest = *argument_p + at;
    char *expanded;
    size_t size;
    FILE *out = open_memstream(&expanded, &size);

    if (out == NULL) {
        return;
    }

    fwrite(*argument_p, 1, at, out);
    while (*rest != '\0') {
        size_t length = strcspn(rest, ",:");

        fwrite(rest, 1, length, out);
        if ((length == 2) && (strncmp(rest, "ze", 2) == 0)) {
            fputs("-device", out);
        }
        rest += length;
        if (*rest != '\0') {
            fputc(*rest++, out);
        }
    }

    /* Like the arguments themselves, it lasts until the process ends. */
    if (fclose(out) == 0) {
        *argument_p = expanded;
    }
}

void ucx_perf_ze_expand_args(int argc, char **argv)
{
    for (int i = 1; i < argc; ++i) {
        size_t at;

        if (argv[i][0] != '-') {
            continue;
        }

        at = 1 + strspn(argv[i] + 1, UCX_PERF_ZE_SWITCHES);
        if ((argv[i][at] != 'm') && (argv[i][at] != 'a')) {
            continue;
        }
        if (argv[i][at + 1] != '\0') {
            ucx_perf_ze_expand(&argv[i], at + 1);
        } else if (i + 1 < argc) {
            ucx_perf_ze_expand(&argv[++i], 0);
        }
    }
}
