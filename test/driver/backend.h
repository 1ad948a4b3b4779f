/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What the driver needs from the hardware that stands in for a GPU. Each
 * library links one back end. Any thread may call these functions, but only one
 * at a time may submit to a stream.
 */

#ifndef SIM_BACKEND_H
#define SIM_BACKEND_H

#include "sim.h"

/* As much of an allocation as lies on one tile, and has one descriptor */
typedef struct {
    size_t size;
    bool is_on_gpu; /* false also for an import whose owner is unknown */
    bool is_compressed;
    uint8_t card, tile;
    uint64_t private; /* the back end's own */
    struct sim_export *export;
    int stale_fd; /* that a put closed, and the part still names; or 0 */
} sim_part_t;

/* Memory as the back end holds it */
typedef struct {
    uintptr_t address;
    size_t size;
    char *bytes; /* where the CPU finds it, if anywhere */
    bool is_imported;
    bool is_borrowed; /* the caller's pages, for the card of its one part */
    bool is_for_all;  /* or else for every card */
    unsigned num_parts;
    sim_part_t parts[SIM_MAX_TILES];
} sim_backing_t;

typedef enum {
    SIM_COPY,
    SIM_FILL,  /* repeats the pattern */
    SIM_WRITE, /* stores `length` in the word at dst, after all before it */
    SIM_WAIT,  /* until the word at dst is above `length` */
    SIM_GATHER /* launches a kernel on the table or job at src */
} sim_opcode_t;

typedef enum {
    SIM_KERNEL_GATHER,
    SIM_KERNEL_PACK,
    SIM_KERNEL_REDUCE,
    SIM_NUM_KERNELS
} sim_kernel_id_t;

extern const char *const sim_kernel_names[SIM_NUM_KERNELS];

#define SIM_MAX_PATTERN 16

typedef struct {
    sim_opcode_t opcode;
    bool is_immediate;        /* a copy or fill on an immediate list */
    bool has_ordinary_memory; /* a buffer was none of the driver's at first */
    uintptr_t dst;
    uintptr_t src;
    size_t length;
    union {
        struct {
            uint8_t bytes[SIM_MAX_PATTERN];
            size_t size;
        } pattern;
        struct {
            sim_kernel_id_t kernel;
            uintptr_t buffers[2]; /* a job's further arguments */
            uint32_t group_size;
            uint32_t columns; /* groups that share a segment */
            uint32_t rows;    /* among which the segments are dealt */
            uint32_t count;   /* of segments */
            bool is_indirect; /* the kernel has an indirect access flag */
            bool is_faulty;   /* misses its last segment or unit */
        } launch;
    };
} sim_command_t;

/* The others name only the word of an event. */
static inline bool sim_command_has_buffers(const sim_command_t *command)
{
    return (command->opcode != SIM_WRITE) && (command->opcode != SIM_WAIT);
}

/*
 * Runs commands in the order they came. That order holds across all streams of
 * one engine, as they feed one ring.
 */
typedef struct sim_stream sim_stream_t;

bool sim_backend_init(void);
void sim_backend_describe(ze_device_properties_t *props);
bool sim_backend_has_kernel(void);

/* Bytes a second between cards if the hardware fixes that, or else 0 */
int64_t sim_backend_bandwidth(void);

/* Gets memory for the backing's parts, and may round the whole's size up. */
ze_result_t sim_backend_alloc(ze_memory_type_t type, size_t alignment,
                              sim_backing_t *backing);

/* Takes a descriptor for each of the backing's parts, and describes them. */
ze_result_t sim_backend_import(ze_memory_type_t type, const int *fds,
                               size_t size_hint, sim_backing_t *backing);
void sim_backend_free(ze_memory_type_t type, const sim_backing_t *backing);

/* For a backing that is borrowed */
bool sim_backend_pin(const sim_backing_t *backing);
void sim_backend_unpin(const sim_backing_t *backing);

/* Addresses for virtual memory, of which 0 means that there are none left */
uintptr_t sim_backend_reserve(size_t size, size_t alignment);
void sim_backend_unreserve(uintptr_t address, size_t size);

/* Shows device memory at the reserved address that the backing names. */
bool sim_backend_map(const sim_backing_t *backing);
void sim_backend_unmap(const sim_backing_t *backing);

/*
 * Returns a new descriptor, or -1. The caller holds the memory lock for
 * writing.
 */
int sim_backend_export(ze_memory_type_t type, sim_backing_t *backing,
                       unsigned part);

/*
 * Only that back end has small pages, several parts, controls, and descriptors
 * that tell their size and owner.
 */
extern const bool sim_backend_is_host;

sim_stream_t *sim_stream_create(sim_device_t *device, sim_engine_t *engine);
void sim_stream_destroy(sim_stream_t *stream);
ze_result_t sim_stream_submit(sim_stream_t *stream,
                              const sim_command_t *command);

/*
 * Ends a submission, which may not start before this. No other stream's command
 * comes between those of one submission.
 */
void sim_stream_flush(sim_stream_t *stream);

/* Success once its own work is done, "not ready", or "device lost" */
ze_result_t sim_stream_query(sim_stream_t *stream);

/* Called by whoever finds that something is not yet done. */
void sim_backend_poll(void);

/* Whether a copy, fill or kernel argument of unfinished work names it */
bool sim_backend_is_using(const sim_backing_t *backing, bool counts_indirect);

/* Waits for all streams. */
void sim_backend_drain(void);

/* Whether the hardware itself has failed */
bool sim_backend_is_lost(void);

#endif
