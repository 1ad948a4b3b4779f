/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Turns the options into the paths and the rows of a run. */

#include "cpu.h"
#include "fail.h"
#include "plan.h"

#include <sys/param.h>

/* Where the CPU plays the GPU, more would only take longer. */
#define BENCH_MAX_BYTES_ON_CPU (128UL << 20)

#define BENCH_PATH(_name) (1U << BENCH_##_name)

/* A prompt of 4,096 tokens: 32 layers of 8 heads, and 80 layers of one */
static const bench_row_t bench_caches[] = {
        {.work = BENCH_KV, .blocks = 16384, .block_size = 32768, .regions = 64},
        {.work       = BENCH_KV,
         .blocks     = 40960,
         .block_size = 4096,
         .regions    = 160}};

/*
 * What one rank posts to one peer: vLLM for 512 tokens, SGLang for 4,096. Both
 * of the 70B model's go from four ranks to two.
 */
static const bench_row_t bench_servers[] = {{.work       = BENCH_SERVER,
                                             .blocks     = 640,
                                             .block_size = 65536,
                                             .label      = "vLLM, Llama-70B"},
                                            {.work       = BENCH_SERVER,
                                             .blocks     = 488,
                                             .block_size = 73728,
                                             .label      = "vLLM, MLA"},
                                            {.work       = BENCH_SERVER,
                                             .blocks     = 655360,
                                             .block_size = 512,
                                             .regions    = 160,
                                             .strides    = {1, 2},
                                             .label = "SGLang, Llama-70B"}};

static bool bench_path_has_row(bench_path_t path, const bench_row_t *row)
{
    switch (path) {
    case BENCH_CUDA_IPC:
        return row->remote == BENCH_DEVICE;
    case BENCH_STAGING:
    case BENCH_RELAYED:
        return !bench_is_own(row);
    case BENCH_CPU:
        return bench_is_own(row) && !row->is_sgl &&
               (row->block_size <= BENCH_CPU_MAX_SIZE);
    default:
        return true;
    }
}

static void bench_append_row(bench_t *bench, bench_row_t row)
{
    if (bench->num_rows == BENCH_MAX_ROWS) {
        bench_reject("sizes", "so long a list, with these other options");
    }

    for (bench_path_t path = 0; path < BENCH_NUM_PATHS; ++path) {
        if (!bench_path_has_row(path, &row)) {
            row.paths &= ~(1U << path);
        }
    }
    bench->rows[bench->num_rows++] = row;
    bench->num_peers               = MAX(bench->num_peers, row.peers);
}

/*
 * Each region gets as many blocks as every other, and at least one. With their
 * gaps, the blocks of one end take up to twice `max_bytes`.
 */
static void bench_add_row(bench_t *bench, bench_row_t row,
                          bench_remote_t remote)
{
    const bench_options_t *options = &bench->options;
    size_t room   = row.block_size * bench_plan_slots_per_block(&row);
    size_t blocks = MIN(row.blocks, 2 * options->max_bytes / room);

    row.remote  = remote;
    row.regions = MAX(1, row.regions);
    row.blocks  = MAX(1, blocks / row.regions) * row.regions;
    row.is_busy |= options->busy;
    if ((row.peers == 0) || bench_is_own(&row)) {
        row.peers = 1;
    }
    if (row.paths == 0) {
        row.paths = options->paths;
    }

    bench_append_row(bench, row);
    if (options->sgl && (row.work != BENCH_LARGE) &&
        (row.work != BENCH_LATENCY)) {
        row.is_sgl = true;
        bench_append_row(bench, row);
    }
}

static void bench_add_size(bench_t *bench, size_t size, bench_remote_t remote)
{
    const bench_list_t *blocks  = &bench->options.blocks;
    const bench_list_t *peers   = &bench->options.peers;
    const bench_list_t *strides = bench->options.strides;
    bench_row_t scattered       = {.work = BENCH_SCATTERED, .block_size = size};
    bench_row_t strided         = {.work = BENCH_STRIDED, .block_size = size};

    for (unsigned i = 0; i < blocks->count; ++i) {
        for (unsigned k = 0; k < peers->count; ++k) {
            scattered.blocks = blocks->values[i];
            scattered.peers = scattered.regions = peers->values[k];
            bench_add_row(bench, scattered, remote);
        }
    }
    for (unsigned i = 0; i < blocks->count; ++i) {
        for (unsigned k = 0; k < strides[0].count; ++k) {
            strided.blocks     = blocks->values[i];
            strided.strides[0] = strides[0].values[k];
            strided.strides[1] = strides[1].values[k];
            bench_add_row(bench, strided, remote);
        }
    }
}

/* --host asks for only the large rows and the KV caches. */
static void bench_add_remote(bench_t *bench, bench_remote_t remote)
{
    const bench_options_t *options = &bench->options;
    bool has_all                   = options->remotes & (1U << remote);
    bench_row_t large              = {.work = BENCH_LARGE};
    bench_row_t latency            = {.work       = BENCH_LATENCY,
                                      .block_size = BENCH_LATENCY_SIZE};

    if (!has_all && !(options->host && (remote == BENCH_HOST))) {
        return;
    }

    for (unsigned i = 0; has_all && (i < options->sizes.count); ++i) {
        bench_add_size(bench, options->sizes.values[i], remote);
    }
    for (unsigned i = 0; i < options->large.count; ++i) {
        large.block_size = options->large.values[i];
        bench_add_row(bench, large, remote);
    }
    if (remote == BENCH_DEVICE) {
        bench_add_row(bench, latency, remote);
    }
    for (size_t i = 0; options->kv && (i < ucs_static_array_size(bench_caches));
         ++i) {
        bench_add_row(bench, bench_caches[i], remote);
    }
    for (size_t i = 0; has_all && options->servers &&
                       (i < ucs_static_array_size(bench_servers));
         ++i) {
        bench_add_row(bench, bench_servers[i], remote);
    }
}

/* What the plugin's limits and its choice of an engine rest on */
static void bench_add_costs(bench_t *bench)
{
    const unsigned plugin    = BENCH_PATH(ZE_IPC) | BENCH_PATH(NO_GATHER);
    const bench_row_t rows[] = {
            {.work       = BENCH_LARGE,
             .block_size = bench->options.large.values[0],
             .paths      = BENCH_PATH(ZE_IPC) | BENCH_PATH(BARE),
             .label      = "gets against puts"},
            {.work       = BENCH_SCATTERED,
             .blocks     = 4096,
             .block_size = 32768,
             .paths      = plugin,
             .label      = "gets against puts"},
            {.work       = BENCH_LATENCY,
             .block_size = BENCH_LATENCY_SIZE,
             .paths      = BENCH_PATH(NO_GATHER) | BENCH_PATH(BARE),
             .label      = "one blit and its wait"},
            {.work       = BENCH_BLIT,
             .blocks     = 1024,
             .block_size = 64,
             .paths      = BENCH_PATH(NO_GATHER),
             .label      = "each blit of many"},
            {.work       = BENCH_BLIT,
             .blocks     = 1024,
             .block_size = 4096,
             .paths      = BENCH_PATH(NO_GATHER),
             .label      = "each blit of many"},
            {.work       = BENCH_LAUNCH,
             .blocks     = 16,
             .block_size = 64,
             .paths      = plugin,
             .label      = "one launch and its wait"},
            {.work       = BENCH_SCATTERED,
             .blocks     = 4096,
             .block_size = 4096,
             .paths      = plugin,
             .label      = "beside an idle ring"},
            {.work       = BENCH_SCATTERED,
             .blocks     = 4096,
             .block_size = 4096,
             .paths      = plugin,
             .is_busy    = true,
             .label      = "beside a busy ring"}};
    bench_row_t bar = {
            .work = BENCH_BAR, .blocks = 64, .paths = BENCH_PATH(CPU)};

    for (size_t i = 0; i < ucs_static_array_size(rows); ++i) {
        bench_add_row(bench, rows[i], BENCH_DEVICE);
    }
    for (bar.block_size = 64; bar.block_size <= 16384; bar.block_size *= 4) {
        bench_add_row(bench, bar, BENCH_OWN_HOST);
    }
}

static unsigned bench_usual_paths(const bench_t *bench)
{
    unsigned paths =
            BENCH_PATH(ZE_IPC) | BENCH_PATH(NO_GATHER) | BENCH_PATH(BARE);

    if (bench->options.costs) {
        return paths | BENCH_PATH(CPU);
    }
    if (bench->machine.vendor == BENCH_VENDOR_NVIDIA) {
        paths |= BENCH_PATH(CUDA_IPC);
    }
    if (bench->machine.has_two_cards) {
        paths |= BENCH_PATH(RELAYED);
    }
    return paths | BENCH_PATH(STAGING);
}

static size_t bench_usual_max_bytes(const bench_t *bench)
{
    size_t max_bytes = bench->machine.memory_size / 8;

    if (bench->machine.vendor == BENCH_VENDOR_NONE) {
        max_bytes = BENCH_MAX_BYTES_ON_CPU;
    }
    if (bench->options.interleave) {
        max_bytes /= __builtin_popcount(bench->options.paths);
    }
    return max_bytes;
}

void bench_choose_rows(bench_t *bench)
{
    bench_options_t *options = &bench->options;

    /* Within one card, nothing makes ze_ipc relay memory that it can import. */
    if ((options->paths & BENCH_PATH(RELAYED)) &&
        !bench->machine.has_two_cards) {
        bench_fail("the path 'relayed' needs --gpus on two cards");
    }
    if (options->paths == 0) {
        options->paths = bench_usual_paths(bench);
    }
    if (options->max_bytes == 0) {
        options->max_bytes = bench_usual_max_bytes(bench);
    }

    if (options->costs) {
        bench_add_costs(bench);
        return;
    }

    /* A path that lacks some rows lacks the last, and needs no turns there. */
    for (bench_remote_t remote = 0; remote < BENCH_NUM_REMOTES; ++remote) {
        bench_add_remote(bench, remote);
    }
}
