/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * ucx_ze_bench: moves scattered blocks between two processes as NIXL does.
 *
 * The parent process starts neither UCX nor a GPU. For each path it forks
 * processes that set their own environment, and they write their results into
 * memory that they share with it.
 */

#ifndef BENCH_H
#define BENCH_H

#include "turns.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define BENCH_MAX_SIZES 32

#define BENCH_MAX_PEERS 256

#define BENCH_MAX_ROWS 256

#define BENCH_LATENCY_SIZE 8

#define BENCH_VENDOR_NONE   0
#define BENCH_VENDOR_NVIDIA 0x10de

typedef enum {
    BENCH_GET,
    BENCH_PUT,
    BENCH_NUM_OPS
} bench_op_t;

typedef enum {
    BENCH_ZE_IPC,
    BENCH_NO_GATHER,
    BENCH_BARE,
    BENCH_STAGING,
    BENCH_CUDA_IPC,
    BENCH_RELAYED,
    BENCH_IMMEDIATE,
    BENCH_CPU,
    BENCH_NUM_PATHS
} bench_path_t;

typedef enum {
    BENCH_SCATTERED,
    BENCH_LARGE,
    BENCH_LATENCY,
    BENCH_KV,
    BENCH_STRIDED,
    BENCH_SERVER,
    BENCH_BLIT,
    BENCH_LAUNCH,
    BENCH_BAR
} bench_work_t;

/* What the initiator's GPU copies from and to */
typedef enum {
    BENCH_DEVICE,
    BENCH_HOST,
    BENCH_ZE_HOST,
    BENCH_OWN_HOST, /* from here on, in the initiator's own process */
    BENCH_OWN_ZE_HOST,
    BENCH_NUM_REMOTES
} bench_remote_t;

typedef struct {
    bench_work_t work;
    size_t block_size;
    size_t blocks;  /* a multiple of the regions */
    size_t regions; /* allocations on each side */
    size_t peers;   /* among which the targets' regions are dealt */
    bench_remote_t remote;
    unsigned paths;    /* a bit for each that runs the row */
    const char *label; /* a literal, or NULL */
    bool is_busy;      /* a model runs beside it */
    bool is_sgl;       /* each peer's blocks are posted as one scatter list */
    size_t strides[2]; /* by end, in blocks; 0 where they lie at random */
} bench_row_t;

/* Why a row cannot run on a path */
typedef enum {
    BENCH_LACKS_NOTHING,
    BENCH_LACKS_SGL_GET,
    BENCH_LACKS_SGL_STAGING,
    BENCH_LACKS_SGL_TRANSPORT,
    BENCH_LACKS_MAPPING,
    BENCH_LACKS_COMPUTE,
    BENCH_NUM_LACKS
} bench_lack_t;

typedef struct {
    size_t values[BENCH_MAX_SIZES];
    unsigned count;
} bench_list_t;

typedef struct {
    bool json;
    unsigned ops;     /* a bit for each */
    unsigned paths;   /* likewise; 0 for all that the machine has */
    unsigned remotes; /* likewise */
    bench_list_t sizes;
    bench_list_t blocks;
    bench_list_t peers;
    bench_list_t large;
    bench_list_t strides[2]; /* pairs: the initiator's and the target's */
    bool kv;
    bool servers;
    bool costs;
    bool sgl;
    bool host;
    bool busy;
    bool interleave;
    size_t max_bytes; /* 0 to derive it from the GPU */
    double seconds;
    long gpus[2]; /* the initiator's and the target's; negative to choose */
} bench_options_t;

typedef struct {
    unsigned num_gpus;
    bool has_two_cards; /* for the two ends */
    bool is_simulated;
    bool runs_model; /* known only if a row may need it */
    uint32_t vendor;
    uint32_t driver_version;
    size_t memory_size; /* of the smaller GPU */
    char names[2][256];
} bench_machine_t;

typedef struct {
    bench_row_t row;  /* as this path ran it */
    unsigned repeats; /* 0 if it did not run */
    double median;    /* seconds for all blocks and the flush */
    double min;
    double max;
    double quartiles[2];
    double posting;   /* the median, until the flush is called */
    double busy_rate; /* the share of its speed that the model kept */
    char transport[64];
    bench_lack_t lack;
    bool is_relayed;
    bool gathered;
    bool is_checked;
    _Atomic bool is_wrong; /* as any target found */
} bench_result_t;

typedef struct {
    bench_options_t options;
    bench_machine_t machine;
    bench_row_t rows[BENCH_MAX_ROWS];
    unsigned num_rows;
    unsigned num_peers; /* the most in any row */
    bench_turns_t turns;
    bench_result_t results[BENCH_NUM_PATHS][BENCH_NUM_OPS][BENCH_MAX_ROWS];
} bench_t;

extern const char *const bench_op_names[BENCH_NUM_OPS];
extern const char *const bench_path_names[BENCH_NUM_PATHS];
extern const char *const bench_remote_names[BENCH_NUM_REMOTES];
extern const char *const bench_lack_reasons[BENCH_NUM_LACKS];

/* Ends the process on --help or on a mistake. */
void bench_parse_options(int argc, char **argv, bench_options_t *options);

/* Ends the process as for a mistake in the options. */
void bench_reject(const char *option, const char *value)
        __attribute__((noreturn));

/* Fills in the rows, and the options that depend on the machine. */
void bench_choose_rows(bench_t *bench);

/* Whether the driver copies without UCX */
static inline bool bench_path_is_bare(bench_path_t path)
{
    return (path == BENCH_BARE) || (path == BENCH_IMMEDIATE);
}

/* Otherwise one process plays both ends. */
static inline bool bench_path_uses_ucp(bench_path_t path)
{
    return !bench_path_is_bare(path) && (path != BENCH_CPU);
}

static inline bool bench_is_own(const bench_row_t *row)
{
    return row->remote >= BENCH_OWN_HOST;
}

static inline bool bench_is_plugins(const char *transport)
{
    return (strcmp(transport, "ze_ipc") == 0) ||
           (strcmp(transport, "ze_copy") == 0) ||
           (strcmp(transport, "cpu") == 0);
}

static inline double bench_gigabytes_per_second(const bench_result_t *result)
{
    return (double)(result->row.blocks * result->row.block_size) /
           result->median / 1e9;
}

/*
 * Runs one path. Rank 0 initiates, and has a socket to each target. Those are
 * the other ranks, and have one each.
 */
void bench_run(bench_t *bench, bench_path_t path, unsigned rank,
               const int *socks);

/* Which of the test drivers it is, or "system" */
const char *bench_driver_name(void);

void bench_print_table(const bench_t *bench);
void bench_print_json(const bench_t *bench);

#endif
