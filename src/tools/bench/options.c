/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "bench.h"

#include <ze_version.h>

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BENCH_MAX_NUMBER  (1UL << 40)
#define BENCH_MAX_SECONDS 3600
#define BENCH_MAX_STRIDE  1024
#define BENCH_EXIT_USAGE  2

/* Those that choose rows and paths, as --costs does by itself */
#define BENCH_ROW_OPTIONS "sbndckverypi"

const char *const bench_op_names[BENCH_NUM_OPS]     = {"get", "put"};
const char *const bench_path_names[BENCH_NUM_PATHS] = {
        "ze_ipc",   "no_gather", "bare",      "staging",
        "cuda_ipc", "relayed",   "immediate", "cpu"};
const char *const bench_remote_names[BENCH_NUM_REMOTES] = {
        "device", "host", "ze-host", "own-host", "own-ze-host"};

static const char bench_usage[] =
        "Usage: ucx_ze_bench [OPTION]...\n"
        "Moves scattered blocks between the GPUs of two processes, and checks "
        "them.\n"
        "\n"
        "  --sizes LIST      block sizes (4k,8k,16k,32k,64k,128k,256k,512k)\n"
        "  --blocks LIST     blocks before each flush (4096)\n"
        "  --peers LIST      target processes among which they are dealt (1)\n"
        "  --strides LIST    also rows at constant strides, in blocks: each "
        "item is the\n"
        "                    target's, with the initiator's packed, or "
        "INITIATOR:TARGET\n"
        "  --max-bytes SIZE  use fewer blocks where they would exceed this (an "
        "eighth\n"
        "                    of the GPU's memory; 128m where the CPU plays the "
        "GPU)\n"
        "  --large LIST      single large copies (64m)\n"
        "  --kv              also two KV caches of real shape, in many "
        "regions\n"
        "  --servers         also the shapes that vLLM and SGLang post\n"
        "  --remote LIST     the memory at the far end (device): the target's "
        "device,\n"
        "                    host or ze-host, or the initiator's own-host or "
        "own-ze-host\n"
        "  --host            repeat the large and KV rows with host memory as "
        "the target\n"
        "  --sgl             repeat each row of many blocks as one scatter "
        "list\n"
        "  --busy            run a model in steps of 20 ms on the initiator's "
        "GPU\n"
        "  --costs           in place of these rows, what to tune by: gets "
        "against puts,\n"
        "                    a blit, a launch, a busy ring, and the CPU's "
        "copies\n"
        "  --ops LIST        get, put (both)\n"
        "  --paths LIST      ze_ipc, no_gather, bare, staging, cuda_ipc, "
        "relayed (all\n"
        "                    there are); immediate and cpu only if they are "
        "named\n"
        "  --gpus A,B        the initiator's GPU and the target's (0,1, or "
        "0,0)\n"
        "  --seconds S       repeat each measurement for this long (0.1)\n"
        "  --interleave      keep all paths open, and time them in turns\n"
        "  --json            print JSON in place of the table\n"
        "  --help, --version\n"
        "\n"
        "Exits with 1 if a byte was wrong or a path did not use its "
        "transport.\n";

void bench_reject(const char *option, const char *value)
{
    fprintf(stderr, "ucx_ze_bench: --%s cannot be '%s'; see --help\n", option,
            value);
    exit(BENCH_EXIT_USAGE);
}

/* A whole number, perhaps with k, m or g */
static size_t bench_parse_number(const char *option, const char *text,
                                 size_t min)
{
    static const char units[] = "kmg";
    unsigned shift            = 0;
    char *end;
    size_t value     = strtoul(text, &end, 10);
    const char *unit = strchr(units, tolower(*end));

    if ((*end != '\0') && (unit != NULL)) {
        shift = 10 * (unit - units + 1);
        ++end;
    }
    if (!isdigit(*text) || (*end != '\0') || (value < min) ||
        (value > (BENCH_MAX_NUMBER >> shift))) {
        bench_reject(option, text);
    }
    return value << shift;
}

/* Returns how many numbers the list has. */
static unsigned bench_parse_numbers(const char *option, char *list, size_t min,
                                    size_t *values, unsigned room)
{
    unsigned count = 0;

    while (list != NULL) {
        if (count == room) {
            bench_reject(option, "so long a list");
        }
        values[count++] = bench_parse_number(option, strsep(&list, ","), min);
    }
    return count;
}

static void bench_parse_list(const char *option, char *text, bench_list_t *list)
{
    list->count =
            bench_parse_numbers(option, text, 1, list->values, BENCH_MAX_SIZES);
}

static size_t bench_parse_stride(const char *option, const char *text)
{
    size_t stride = bench_parse_number(option, text, 1);

    if (stride > BENCH_MAX_STRIDE) {
        bench_reject(option, text);
    }
    return stride;
}

static void bench_parse_strides(const char *option, char *list,
                                bench_list_t *strides)
{
    unsigned count = 0;

    for (; list != NULL; ++count) {
        char *rest        = strsep(&list, ",");
        const char *first = strsep(&rest, ":");

        if (count == BENCH_MAX_SIZES) {
            bench_reject(option, "so long a list");
        }
        if (rest == NULL) {
            strides[0].values[count] = 1;
            strides[1].values[count] = bench_parse_stride(option, first);
        } else {
            strides[0].values[count] = bench_parse_stride(option, first);
            strides[1].values[count] = bench_parse_stride(option, rest);
        }
    }
    strides[0].count = strides[1].count = count;
}

static unsigned bench_parse_names(const char *option, char *list,
                                  const char *const *names, unsigned count)
{
    unsigned bits = 0;

    while (list != NULL) {
        const char *name = strsep(&list, ",");
        unsigned i       = 0;

        while ((i < count) && (strcmp(name, names[i]) != 0)) {
            ++i;
        }
        if (i == count) {
            bench_reject(option, name);
        }
        bits |= 1U << i;
    }
    return bits;
}

static void bench_parse_gpus(const char *option, char *list, long *gpus)
{
    size_t values[2] = {0};
    unsigned count   = bench_parse_numbers(option, list, 0, values, 2);

    gpus[0] = (long)values[0];
    gpus[1] = (long)values[(count > 1) ? 1 : 0];
}

static double bench_parse_seconds(const char *option, const char *text)
{
    char *end;
    double value = strtod(text, &end);

    if ((end == text) || (*end != '\0') ||
        !((value >= 0) && (value <= BENCH_MAX_SECONDS))) {
        bench_reject(option, text);
    }
    return value;
}

static void bench_apply_option(bench_options_t *options,
                               const struct option *option)
{
    const char *name = option->name;

    switch (option->val) {
    case 's':
        bench_parse_list(name, optarg, &options->sizes);
        break;
    case 'b':
        bench_parse_list(name, optarg, &options->blocks);
        break;
    case 'n':
        bench_parse_list(name, optarg, &options->peers);
        break;
    case 'd':
        bench_parse_strides(name, optarg, options->strides);
        break;
    case 'c':
        options->sgl = true;
        break;
    case 'k':
        options->kv = true;
        break;
    case 'v':
        options->servers = true;
        break;
    case 'x':
        options->costs = true;
        break;
    case 'e':
        options->remotes = bench_parse_names(name, optarg, bench_remote_names,
                                             BENCH_NUM_REMOTES);
        break;
    case 'r':
        options->host = true;
        break;
    case 'y':
        options->busy = true;
        break;
    case 'i':
        options->interleave = true;
        break;
    case 'm':
        options->max_bytes = bench_parse_number(name, optarg, 1);
        break;
    case 'l':
        bench_parse_list(name, optarg, &options->large);
        break;
    case 'o':
        options->ops =
                bench_parse_names(name, optarg, bench_op_names, BENCH_NUM_OPS);
        break;
    case 'p':
        options->paths = bench_parse_names(name, optarg, bench_path_names,
                                           BENCH_NUM_PATHS);
        break;
    case 'g':
        bench_parse_gpus(name, optarg, options->gpus);
        break;
    case 't':
        options->seconds = bench_parse_seconds(name, optarg);
        break;
    default:
        options->json = true;
        break;
    }
}

static void bench_check_options(const bench_options_t *options)
{
    for (unsigned i = 0; i < options->peers.count; ++i) {
        if (options->peers.values[i] > BENCH_MAX_PEERS) {
            bench_reject("peers", "more than 256");
        }
    }

    if (options->interleave && options->busy) {
        bench_reject("interleave", "combined with --busy");
    }

    if ((options->paths & (1U << BENCH_CPU)) &&
        (options->remotes < (1U << BENCH_OWN_HOST))) {
        bench_reject("paths", "cpu, without --remote own-host or own-ze-host");
    }
}

void bench_parse_options(int argc, char **argv, bench_options_t *options)
{
    static const struct option known[] = {
            {"sizes", required_argument, NULL, 's'},
            {"blocks", required_argument, NULL, 'b'},
            {"max-bytes", required_argument, NULL, 'm'},
            {"large", required_argument, NULL, 'l'},
            {"peers", required_argument, NULL, 'n'},
            {"strides", required_argument, NULL, 'd'},
            {"sgl", no_argument, NULL, 'c'},
            {"kv", no_argument, NULL, 'k'},
            {"servers", no_argument, NULL, 'v'},
            {"costs", no_argument, NULL, 'x'},
            {"remote", required_argument, NULL, 'e'},
            {"host", no_argument, NULL, 'r'},
            {"busy", no_argument, NULL, 'y'},
            {"ops", required_argument, NULL, 'o'},
            {"paths", required_argument, NULL, 'p'},
            {"gpus", required_argument, NULL, 'g'},
            {"seconds", required_argument, NULL, 't'},
            {"interleave", no_argument, NULL, 'i'},
            {"json", no_argument, NULL, 'j'},
            {"help", no_argument, NULL, 'h'},
            {"version", no_argument, NULL, 'V'},
            {NULL, 0, NULL, 0},
    };
    const char *row_option = NULL;
    int letter, index = 0;

    *options = (bench_options_t){.ops     = (1U << BENCH_NUM_OPS) - 1,
                                 .remotes = 1U << BENCH_DEVICE,
                                 .blocks  = {{4096}, 1},
                                 .peers   = {{1}, 1},
                                 .large   = {{64UL << 20}, 1},
                                 .seconds = 0.1,
                                 .gpus    = {-1, -1}};
    for (size_t size = 4UL << 10; size <= 512UL << 10; size *= 2) {
        options->sizes.values[options->sizes.count++] = size;
    }

    while (((letter = getopt_long(argc, argv, "h", known, &index)) != -1) &&
           (letter != '?')) {
        if (letter == 'V') {
            puts("ucx-ze " UCT_ZE_VERSION);
            exit(EXIT_SUCCESS);
        }
        if (letter == 'h') {
            fputs(bench_usage, stdout);
            exit(EXIT_SUCCESS);
        }
        bench_apply_option(options, &known[index]);
        if (strchr(BENCH_ROW_OPTIONS, letter) != NULL) {
            row_option = known[index].name;
        }
    }
    if ((letter == '?') || (optind < argc)) {
        fputs(bench_usage, stderr);
        exit(BENCH_EXIT_USAGE);
    }
    if (options->costs && (row_option != NULL)) {
        bench_reject(row_option, "combined with --costs");
    }
    bench_check_options(options);
}
