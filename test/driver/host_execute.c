#include "host_execute.h"
#include "memory.h"

#include <string.h>

/* As much of OpenCL C as the gather kernel uses. Its alignment is checked. */
typedef unsigned char uchar;
typedef unsigned long ulong;
typedef unsigned __attribute__((may_alias)) sim_uint;
typedef unsigned __attribute__((vector_size(16), may_alias)) uint4;

#define uint     sim_uint
#define __kernel static inline __attribute__((always_inline))
#define __global
#define get_global_id(_dim)   (((_dim) == 0) ? item : 0)
#define get_global_size(_dim) num_items

/* Adds the work-item's place to the kernel's parameters. */
#define uct_ze_gather(_table) \
    sim_gather_item(_table, size_t item, size_t num_items)
#include <uct/ze/engine/gather.cl>

/* Memory is looked up as the command runs, so an early free is a fault. */
static char *sim_translate(uintptr_t address, size_t length,
                           const sim_device_t *kernel_device)
{
    const sim_object_t *object = sim_object_find(address);

    /* Copy engines reach all memory; a kernel only what is on its own GPU. */
    if (object == NULL) {
        if ((kernel_device == NULL) && (address < INT64_MAX)) {
            return (char *)address;
        }
    } else if ((length <=
                object->backing.size - (address - object->backing.address)) &&
               ((kernel_device == NULL) || (object->device == NULL) ||
                (object->device->root == kernel_device))) {
        return object->backing.bytes + (address - object->backing.address);
    }

    sim_refuse(0, "page fault on %zu bytes at 0x%lx", length, address);
    return NULL;
}

/* Shortens the length to end with a mapping of virtual memory. */
static size_t sim_clip(uintptr_t address, size_t length)
{
    const sim_object_t *object = sim_object_find(address);

    if ((object == NULL) || (object->physical == NULL)) {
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

static sim_outcome_t sim_copy(sim_command_t *command, long *budget)
{
    size_t length = sim_clip(
            command->dst,
            sim_clip(command->src, SIM_MIN(command->length, (size_t)*budget)));
    char *dst       = sim_translate(command->dst, length, NULL);
    const char *src = sim_translate(command->src, length, NULL);

    if ((dst == NULL) || (src == NULL)) {
        return SIM_FAULTED;
    }

    memmove(dst, src, length);
    return sim_advance(command, length, budget);
}

static sim_outcome_t sim_fill(sim_command_t *command, long *budget)
{
    size_t length =
            sim_clip(command->dst,
                     SIM_MIN(command->length,
                             SIM_ALIGN_UP((size_t)*budget, SIM_MAX_PATTERN)));
    char *dst   = sim_translate(command->dst, length, NULL);
    size_t done = SIM_MIN(length, command->pattern.size);

    if (dst == NULL) {
        return SIM_FAULTED;
    }

    memcpy(dst, command->pattern.bytes, done);
    for (; done < length; done *= 2) {
        memcpy(dst + done, dst, SIM_MIN(done, length - done));
    }
    return sim_advance(command, length, budget);
}

/* Runs from the last row to the first, each on a table of CPU addresses. */
static sim_outcome_t sim_gather(const sim_device_t *device,
                                sim_command_t *command, long *budget)
{
    size_t num_items =
            (size_t)command->launch.group_size * command->launch.columns;
    const uct_ze_segment_t *table = (void *)sim_translate(
            command->src, command->launch.rows * sizeof(*table), device);

    if (table == NULL) {
        return SIM_FAULTED;
    }

    while ((command->launch.rows > 0) && (*budget > 0)) {
        uct_ze_segment_t row = table[--command->launch.rows];

        row.dst = (uintptr_t)sim_translate(row.dst, row.length, device);
        row.src = (uintptr_t)sim_translate(row.src, row.length, device);
        if ((row.dst == 0) || (row.src == 0)) {
            return SIM_FAULTED;
        }

        /* No work-item beyond the length has a byte to copy. */
        for (size_t item = 0; item < SIM_MIN(num_items, row.length); ++item) {
            sim_gather_item(&row, item, num_items);
        }
        *budget -= (long)row.length;
    }
    return (command->launch.rows == 0) ? SIM_FINISHED : SIM_UNFINISHED;
}

/* Ends the turn, so that other streams get theirs in between. */
static sim_outcome_t sim_synchronize(const sim_command_t *command, long *budget)
{
    _Atomic uint32_t *word =
            (void *)sim_translate(command->dst, sizeof(*word), NULL);

    *budget = 0;
    if ((word == NULL) || (sim_object_find(command->dst) == NULL)) {
        sim_refuse(0, "an event was destroyed while a queue used it");
        return SIM_FAULTED;
    }
    if (command->opcode == SIM_WAIT) {
        return (*word != 0) ? SIM_FINISHED : SIM_UNFINISHED;
    }

    *word = command->length;
    return SIM_FINISHED;
}

sim_outcome_t sim_host_execute(const sim_device_t *device,
                               sim_command_t *command, long *budget)
{
    sim_outcome_t outcome;

    pthread_rwlock_rdlock(&sim_memory_lock);
    if (command->opcode == SIM_COPY) {
        outcome = sim_copy(command, budget);
    } else if (command->opcode == SIM_FILL) {
        outcome = sim_fill(command, budget);
    } else if (command->opcode == SIM_GATHER) {
        outcome = sim_gather(device, command, budget);
    } else {
        outcome = sim_synchronize(command, budget);
    }
    pthread_rwlock_unlock(&sim_memory_lock);
    return outcome;
}

bool sim_backend_has_kernel(void)
{
    return true;
}
