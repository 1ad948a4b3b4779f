/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "host_execute.h"
#include "compression.h"
#include "host_job.h"

#include <string.h>

/* As much of OpenCL C as the gather kernel uses. Its alignment is checked. */
typedef unsigned char uchar;
typedef unsigned long ulong;
typedef unsigned __attribute__((may_alias)) sim_uint;
typedef unsigned __attribute__((vector_size(16), may_alias)) uint4;

#define uint sim_uint
#define __global
#include <uct/ze/engine/kernel/gather.cl>

/* Odd, so that only 256 passes through compressed memory add up to nothing */
#define SIM_GARBLE 0x35

typedef enum {
    SIM_READING,
    SIM_WRITING
} sim_direction_t;

/* Who runs a command, and what its memory did to it */
typedef struct {
    sim_device_t *device;
    sim_engine_t *engine;
    bool is_kernel;
    bool is_immediate;
    bool has_ordinary_memory;
    bool corrupts;
    bool garbles;
} sim_access_t;

/* A copy has bound what it names, but the driver cannot see into a table. */
static bool sim_reach(const sim_access_t *access, const sim_object_t *object)
{
    if (access->is_kernel && !sim_object_is_resident(object, access->device)) {
        sim_refuse(0, "a kernel touches memory that is not resident");
        return false;
    }
    return true;
}

static bool sim_is_corrupted(const sim_access_t *access,
                             sim_direction_t direction)
{
    switch (sim_config.corrupt_only) {
    case SIM_CORRUPT_READ:
        return direction == SIM_READING;
    case SIM_CORRUPT_WRITE:
        return direction == SIM_WRITING;
    case SIM_CORRUPT_IMMEDIATE:
        return access->is_immediate;
    case SIM_CORRUPT_LIST:
        return !access->is_immediate && !access->is_kernel;
    case SIM_CORRUPT_KERNEL:
        return access->is_kernel;
    default:
        return true;
    }
}

/* Memory is looked up as the command runs, so an early unmap is a fault. */
static char *sim_translate(sim_access_t *access, sim_direction_t direction,
                           uintptr_t address, size_t length)
{
    sim_object_t *object = sim_object_find(address);

    if (object == NULL) {
        if (access->has_ordinary_memory && sim_is_host_address(address)) {
            return (char *)address;
        }
    } else if ((length <=
                object->backing.size - (address - object->backing.address)) &&
               sim_reach(access, object)) {
        access->corrupts |=
                sim_object_is_in(object, access->device, sim_config.corrupt) &&
                sim_is_corrupted(access, direction);
        access->garbles |= sim_compression_garbles(object, access->device);
        return object->backing.bytes + (address - object->backing.address);
    }

    sim_refuse(0, "page fault on %zu bytes at 0x%lx", length, address);
    return NULL;
}

/* Spoils bytes by adding, so that the way back does not mend them. */
static void sim_deliver(sim_access_t *access, void *dst, size_t length)
{
    if (access->corrupts && (length > 0)) {
        ++((uint8_t *)dst)[length / 2];
    }
    for (size_t i = 0; access->garbles && (i < length); ++i) {
        ((uint8_t *)dst)[i] += SIM_GARBLE;
    }
    access->corrupts = access->garbles = false;
    access->engine->bytes += length;
}

/*
 * Shortens the length to end with a mapping of virtual memory. Of another
 * card's mappings Intel's driver binds only the first, so going on from one is
 * a fault.
 */
static size_t sim_clip(const sim_access_t *access, uintptr_t address,
                       size_t length)
{
    const sim_object_t *object = sim_object_find(address);

    if ((object == NULL) || (object->physical == NULL) ||
        (object->device->root != access->device->root)) {
        return length;
    }
    return SIM_MIN(length,
                   object->backing.address + object->backing.size - address);
}

static sim_outcome_t sim_advance(sim_command_t *command, size_t done,
                                 long *budget)
{
    command->dst += done;
    command->src += done;
    command->length -= done;
    *budget -= (long)done;
    return (command->length == 0) ? SIM_FINISHED : SIM_UNFINISHED;
}

static sim_outcome_t sim_copy(sim_access_t *access, sim_command_t *command,
                              long *budget)
{
    size_t dst_length = sim_clip(access, command->dst, command->length);
    size_t src_length = sim_clip(access, command->src, command->length);
    size_t length = SIM_MIN(SIM_MIN(dst_length, src_length), (size_t)*budget);
    char *dst = sim_translate(access, SIM_WRITING, command->dst, dst_length);
    const char *src =
            sim_translate(access, SIM_READING, command->src, src_length);

    if ((dst == NULL) || (src == NULL)) {
        return SIM_FAULTED;
    }

    memmove(dst, src, length);
    sim_deliver(access, dst, length);
    return sim_advance(command, length, budget);
}

static sim_outcome_t sim_fill(sim_access_t *access, sim_command_t *command,
                              long *budget)
{
    size_t reach = sim_clip(access, command->dst, command->length);
    size_t length =
            SIM_MIN(reach, SIM_ALIGN_UP((size_t)*budget, SIM_MAX_PATTERN));
    char *dst   = sim_translate(access, SIM_WRITING, command->dst, reach);
    size_t done = SIM_MIN(length, command->pattern.size);

    if (dst == NULL) {
        return SIM_FAULTED;
    }

    memcpy(dst, command->pattern.bytes, done);
    for (; done < length; done *= 2) {
        memcpy(dst + done, dst, SIM_MIN(done, length - done));
    }
    sim_deliver(access, dst, length);
    return sim_advance(command, length, budget);
}

/*
 * A launch and a copy engine may write one row at once, with the same bytes.
 * GPUs allow that and C's threads do not, so here their turns exclude each
 * other. Their order stays open.
 */
static pthread_rwlock_t sim_rows_lock = PTHREAD_RWLOCK_INITIALIZER;

/* Runs the kernel on CPU addresses, for each mapping that the row crosses. */
static bool sim_gather_row(sim_access_t *access, uct_ze_segment_t row,
                           size_t num_items)
{
    while (row.length > 0) {
        size_t length = sim_clip(access, row.dst,
                                 sim_clip(access, row.src, row.length));
        char *dst     = sim_translate(access, SIM_WRITING, row.dst, length);
        char *src     = sim_translate(access, SIM_READING, row.src, length);
        uct_ze_segment_t piece = {(uintptr_t)dst, (uintptr_t)src, length};

        if ((dst == NULL) || (src == NULL)) {
            return false;
        }

        /* No work-item beyond the length has a byte to copy. */
        for (size_t item = 0; item < SIM_MIN(num_items, length); ++item) {
            uct_ze_gather_part(&piece, item, num_items);
        }
        sim_deliver(access, dst, length);
        row = (uct_ze_segment_t){row.dst + length, row.src + length,
                                 row.length - length};
    }
    return true;
}

/* Runs from the last row to the first. */
static sim_outcome_t sim_gather(sim_access_t *access, sim_command_t *command,
                                long *budget)
{
    size_t num_items =
            (size_t)command->launch.group_size * command->launch.columns;
    const uct_ze_segment_t *table =
            (void *)sim_translate(access, SIM_READING, command->src,
                                  command->launch.count * sizeof(*table));

    if (table == NULL) {
        return SIM_FAULTED;
    }

    while ((command->launch.count > 0) && (*budget > 0)) {
        /* The host may set a length to 0 at any time. */
        const uct_ze_segment_t *at = &table[--command->launch.count];
        uct_ze_segment_t row = {at->dst, at->src,
                                __atomic_load_n(&at->length, __ATOMIC_RELAXED)};

        if (command->launch.is_faulty && (row.length > 0)) {
            command->launch.is_faulty = false;
        } else if (!sim_gather_row(access, row, num_items)) {
            return SIM_FAULTED;
        }
        *budget -= (long)row.length;
    }
    return (command->launch.count == 0) ? SIM_FINISHED : SIM_UNFINISHED;
}

static sim_outcome_t sim_launch(sim_access_t *access, sim_command_t *command,
                                long *budget)
{
    long written;

    if (command->launch.kernel == SIM_KERNEL_GATHER) {
        sim_outcome_t outcome;

        pthread_rwlock_wrlock(&sim_rows_lock);
        outcome = sim_gather(access, command, budget);
        pthread_rwlock_unlock(&sim_rows_lock);
        return outcome;
    }

    written = sim_host_run_job(access->device, command);
    if (written < 0) {
        return SIM_FAULTED;
    }

    access->engine->bytes += written;
    *budget -= written;
    return SIM_FINISHED;
}

/* Ends the turn, so that other rings get theirs in between. */
static sim_outcome_t sim_synchronize(sim_access_t *access,
                                     const sim_command_t *command, long *budget)
{
    _Atomic uint32_t *word = (void *)sim_translate(access, SIM_WRITING,
                                                   command->dst, sizeof(*word));

    *budget = 0;
    if ((word == NULL) || (sim_object_find(command->dst) == NULL)) {
        sim_refuse(0, "an event was destroyed while a queue used it");
        return SIM_FAULTED;
    }
    if (command->opcode == SIM_WAIT) {
        return (*word > command->length) ? SIM_FINISHED : SIM_UNFINISHED;
    }

    *word = command->length;
    return SIM_FINISHED;
}

static sim_outcome_t sim_run(sim_access_t *access, sim_command_t *command,
                             long *budget)
{
    sim_outcome_t outcome;

    if (command->opcode == SIM_COPY) {
        pthread_rwlock_rdlock(&sim_rows_lock);
        outcome = sim_copy(access, command, budget);
        pthread_rwlock_unlock(&sim_rows_lock);
    } else if (command->opcode == SIM_FILL) {
        outcome = sim_fill(access, command, budget);
    } else if (command->opcode == SIM_GATHER) {
        outcome = sim_launch(access, command, budget);
    } else {
        return sim_synchronize(access, command, budget);
    }
    access->engine->commands += (outcome == SIM_FINISHED);
    return outcome;
}

sim_outcome_t sim_host_execute(sim_device_t *device, sim_engine_t *engine,
                               sim_command_t *command, long *budget)
{
    sim_access_t access = {.device              = device,
                           .engine              = engine,
                           .is_kernel           = command->opcode == SIM_GATHER,
                           .is_immediate        = command->is_immediate,
                           .has_ordinary_memory = command->has_ordinary_memory};
    sim_outcome_t outcome;

    pthread_rwlock_rdlock(&sim_memory_lock);
    if (device->root->lost) {
        outcome = SIM_FAULTED;
    } else if (device->hangs || device->root->hangs) {
        outcome = SIM_HANGING;
    } else {
        outcome = sim_run(&access, command, budget);
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return outcome;
}

int64_t sim_backend_bandwidth(void)
{
    return 0;
}

bool sim_backend_has_kernel(void)
{
    return true;
}
