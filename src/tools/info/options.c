/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "info.h"

#include <ze_version.h>

#include <ctype.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define INFO_EXIT_USAGE  2
#define INFO_MAX_SECONDS 86400
#define INFO_PORT        13338

static const char info_usage[] =
        "Usage: ucx_ze_info [OPTION]...\n"
        "       ucx_ze_info --pid N|all [--watch[=S]] [--json | --prometheus]\n"
        "Shows whether UCX loads the ucx-ze plugin, the GPUs, and their "
        "links.\n"
        "\n"
        "  --check      copy between each pair of GPUs, and check the bytes;\n"
        "               then again, with each process seeing only its own GPU\n"
        "  --gpus LIST  check only among these GPUs, such as 0,2 (all)\n"
        "  --timeout S  seconds after which a pair counts as hung (60)\n"
        "  --listen     check only the path to another pod, which runs\n"
        "  --connect H  with this pod's host name or address\n"
        "  --port P     the TCP port on which the two meet (13338)\n"
        "  --pid N      show the bytes by path, peers, mapped memory, "
        "failures\n"
        "               and fallbacks of a running process of yours, or of "
        "all\n"
        "  --watch[=S]  show them again every S seconds (1), until it ends\n"
        "  --prometheus print them in Prometheus's text format\n"
        "  --json       print JSON in place of the text\n"
        "  --help, --version\n"
        "\n"
        "Exits with 1 if the plugin does not work, or a pair corrupts, falls "
        "back,\n"
        "fails or hangs. A fallback only where each process sees one GPU is no "
        "failure.\n";

void info_reject(const char *format, ...)
{
    char text[INFO_MAX_TEXT];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "ucx_ze_info: %s\n%s", text, info_usage);
    exit(INFO_EXIT_USAGE);
}

static uint64_t info_parse_gpus(const char *list)
{
    const char *next = list;
    uint64_t gpus    = 0;
    char *end;

    do {
        unsigned long ordinal = strtoul(next, &end, 10);

        if (!isdigit((unsigned char)*next) || (ordinal >= INFO_MAX_GPUS) ||
            ((*end != ',') && (*end != '\0'))) {
            info_reject("--gpus cannot be '%s'", list);
        }
        gpus |= 1UL << ordinal;
        next = end + 1;
    } while (*end == ',');
    return gpus;
}

static double info_parse_seconds(const char *option, const char *text)
{
    char *end;
    double seconds = strtod(text, &end);

    if ((*end != '\0') || !((seconds > 0) && (seconds <= INFO_MAX_SECONDS))) {
        info_reject("%s cannot be '%s'", option, text);
    }
    return seconds;
}

static int info_parse_number(const char *option, const char *text, int max)
{
    char *end;
    long number = strtol(text, &end, 10);

    if ((*end != '\0') || (number <= 0) || (number > max)) {
        info_reject("%s cannot be '%s'", option, text);
    }
    return (int)number;
}

static void info_take_option(int letter, info_options_t *options)
{
    switch (letter) {
    case 'c':
        options->check = true;
        break;
    case 'g':
        options->gpus = info_parse_gpus(optarg);
        break;
    case 't':
        options->timeout = info_parse_seconds("--timeout", optarg);
        break;
    case 'p':
        options->pid = INFO_ALL_PIDS;
        if (strcasecmp(optarg, "all") != 0) {
            options->pid = info_parse_number("--pid", optarg, INT_MAX);
        }
        break;
    case 'l':
        options->listen = true;
        break;
    case 'C':
        options->connect = optarg;
        break;
    case 'P':
        options->port = info_parse_number("--port", optarg, UINT16_MAX);
        break;
    case 'w':
        options->watch =
                (optarg != NULL) ? info_parse_seconds("--watch", optarg) : 1;
        break;
    case 'm':
        options->prometheus = true;
        break;
    case 'j':
        options->json = true;
        break;
    case 'V':
        puts("ucx-ze " UCT_ZE_VERSION);
        exit(EXIT_SUCCESS);
    case 'h':
        fputs(info_usage, stdout);
        exit(EXIT_SUCCESS);
    default:
        fputs(info_usage, stderr);
        exit(INFO_EXIT_USAGE);
    }
}

static void info_check_pod_options(info_options_t *options)
{
    if (info_has_pod(options) && !options->check) {
        info_reject("--listen and --connect need --check");
    }
    if (options->listen && (options->connect != NULL)) {
        info_reject("--listen and --connect exclude each other");
    }
    if (info_has_pod(options) && (__builtin_popcountl(options->gpus) > 1)) {
        info_reject("with another pod, --gpus takes one GPU");
    }
    if (options->port == 0) {
        options->port = INFO_PORT;
    } else if (!info_has_pod(options)) {
        info_reject("--port needs --listen or --connect");
    }
}

void info_parse_options(int argc, char **argv, info_options_t *options)
{
    static const struct option known[] = {
            {"check", no_argument, NULL, 'c'},
            {"gpus", required_argument, NULL, 'g'},
            {"timeout", required_argument, NULL, 't'},
            {"listen", no_argument, NULL, 'l'},
            {"connect", required_argument, NULL, 'C'},
            {"port", required_argument, NULL, 'P'},
            {"pid", required_argument, NULL, 'p'},
            {"watch", optional_argument, NULL, 'w'},
            {"prometheus", no_argument, NULL, 'm'},
            {"json", no_argument, NULL, 'j'},
            {"help", no_argument, NULL, 'h'},
            {"version", no_argument, NULL, 'V'},
            {NULL, 0, NULL, 0},
    };
    int letter;

    *options = (info_options_t){.timeout = 60};
    while ((letter = getopt_long(argc, argv, "h", known, NULL)) != -1) {
        info_take_option(letter, options);
    }

    if (optind < argc) {
        info_reject("'%s' is no option", argv[optind]);
    }
    if ((options->gpus != 0) && !options->check) {
        info_reject("--gpus needs --check");
    }
    info_check_pod_options(options);
    if ((options->pid == 0) && ((options->watch > 0) || options->prometheus)) {
        info_reject("--watch and --prometheus need --pid");
    }
    if ((options->pid != 0) && options->check) {
        info_reject("--pid and --check exclude each other");
    }
    if (options->json && options->prometheus) {
        info_reject("--json and --prometheus exclude each other");
    }
}
