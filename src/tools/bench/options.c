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

const char *const bench_op_names[BENCH_NUM_OPS]     = {"get", "put"};
const char *const bench_path_names[BENCH_NUM_PATHS] = {
        "ze_ipc",   "no_gather", "bare",     "staging",
        "cuda_ipc", "relayed",   "immediate"};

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
        "  --host            repeat the large and KV rows with host memory as "
        "the target\n"
        "  --sgl             repeat each row of many blocks as one scatter "
        "list\n"
        "  --busy            run a compute kernel beside it all (NVIDIA only)\n"
        "  --ops LIST        get, put (both)\n"
        "  --paths LIST      ze_ipc, no_gather, bare, staging, cuda_ipc, "
        "relayed (all\n"
        "                    there are); immediate only if it is named\n"
        "  --gpus A,B        the initiator's GPU and the target's (0,1, or "
        "0,0)\n"
        "  --seconds S       repeat each measurement for this long (0.1)\n"
        "  --interleave      keep all paths open, and time them in turns\n"
        "  --json            print JSON in place of the table\n"
        "  --help, --version\n"
        "\n"
        "Exits with 1 if a byte was wrong or a path did not use its "
        "transport.\n";

static void __attribute__((noreturn)) bench_reject(const char *option,
                                                   const char *value)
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
    const char *unit;
    unsigned shift = 0;
    char *end;
    size_t value = strtoul(text, &end, 10);

    unit = (*end != '\0') ? strchr(units, tolower(*end)) : NULL;
    if (unit != NULL) {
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
        strides[0].values[count] =
                (rest != NULL) ? bench_parse_stride(option, first) : 1;
        strides[1].values[count] =
                bench_parse_stride(option, (rest != NULL) ? rest : first);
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

/* Counts the two KV caches in any case. */
static size_t bench_max_rows(const bench_options_t *options)
{
    size_t memories = options->host ? 2 : 1;
    size_t of_many_blocks =
            ((size_t)options->sizes.count * options->blocks.count *
             (options->peers.count + options->strides[0].count)) +
            (2 * memories);

    /* The last is the latency. */
    return (of_many_blocks * (options->sgl ? 2 : 1)) +
           (options->large.count * memories) + 1;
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

    if (bench_max_rows(options) > BENCH_MAX_ROWS) {
        bench_reject("sizes", "so long a list, with these other options");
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
    int letter, index = 0;

    *options = (bench_options_t){.ops     = (1U << BENCH_NUM_OPS) - 1,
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
    }
    if ((letter == '?') || (optind < argc)) {
        fputs(bench_usage, stderr);
        exit(BENCH_EXIT_USAGE);
    }
    bench_check_options(options);
}
