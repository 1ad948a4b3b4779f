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

#define BENCH_MAX_SIZES 32

#define BENCH_MAX_PEERS 256

#define BENCH_MAX_ROWS 256

#define BENCH_LATENCY_SIZE 8

#define BENCH_VENDOR_NONE   0
#define BENCH_VENDOR_INTEL  0x8086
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
    BENCH_NUM_PATHS
} bench_path_t;

typedef enum {
    BENCH_SCATTERED,
    BENCH_LARGE,
    BENCH_LATENCY,
    BENCH_KV,
    BENCH_STRIDED
} bench_work_t;

typedef struct {
    bench_work_t work;
    size_t block_size;
    size_t blocks;     /* a multiple of the regions */
    size_t regions;    /* allocations on each side */
    size_t peers;      /* among which the targets' regions are dealt */
    bool is_host;      /* the targets' regions are host memory */
    bool is_sgl;       /* each peer's blocks are posted as one scatter list */
    size_t strides[2]; /* by end, in blocks; 0 where they lie at random */
} bench_row_t;

/* Why UCX cannot run a row on a path */
typedef enum {
    BENCH_LACKS_NOTHING,
    BENCH_LACKS_SGL_GET,
    BENCH_LACKS_SGL_STAGING,
    BENCH_LACKS_SGL_TRANSPORT,
    BENCH_NUM_LACKS
} bench_lack_t;

typedef struct {
    size_t values[BENCH_MAX_SIZES];
    unsigned count;
} bench_list_t;

typedef struct {
    bool json;
    unsigned ops;   /* a bit for each */
    unsigned paths; /* likewise; 0 for all that the machine has */
    bench_list_t sizes;
    bench_list_t blocks;
    bench_list_t peers;
    bench_list_t large;
    bench_list_t strides[2]; /* pairs: the initiator's and the target's */
    bool kv;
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
    double busy_rate; /* of the busy stream, where 1 is its rate when alone */
    char transport[64];
    bench_lack_t lack;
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

/* Ends the process on --help or on a mistake. */
void bench_parse_options(int argc, char **argv, bench_options_t *options);

/* Whether one process plays both ends, without UCX */
static inline bool bench_path_is_bare(bench_path_t path)
{
    return (path == BENCH_BARE) || (path == BENCH_IMMEDIATE);
}

/* Whether --sgl repeats that row */
static inline bool bench_has_many_blocks(const bench_row_t *row)
{
    return (row->work != BENCH_LARGE) && (row->work != BENCH_LATENCY);
}

/* Whether ze_ipc is to relay that row's bytes on that path */
static inline bool bench_is_relayed(bench_path_t path, const bench_row_t *row)
{
    return (path == BENCH_RELAYED) ||
           (row->is_host &&
            ((path == BENCH_ZE_IPC) || (path == BENCH_NO_GATHER)));
}

/*
 * Runs one path. Rank 0 initiates, and has a socket to each target. Those are
 * the other ranks, and have one each.
 */
void bench_run(bench_t *bench, bench_path_t path, unsigned rank,
               const int *socks);

void bench_print_table(const bench_t *bench);
void bench_print_json(const bench_t *bench);

#endif
