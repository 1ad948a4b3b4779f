/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Counts, and what a test may do to a device. */

#include "calls.h"
#include "memory.h"

sim_live_t sim_live;
sim_since_start_t sim_totals;

void sim_count_import(sim_device_t *device, int change)
{
    device->imports += change;
    sim_live.imports += change;
    sim_totals.imports += (change > 0);
}

static void sim_read(sim_stats_t *stats)
{
#define SIM_READ(_kind) stats->live._kind = sim_live._kind;
    SIM_OBJECT_KINDS(SIM_READ)
    stats->exports         = sim_totals.exports;
    stats->unbound_exports = sim_totals.unbound_exports;
    stats->imports         = sim_totals.imports;
    stats->calls           = sim_totals.calls;
}

static void sim_read_device(sim_device_t *device, sim_device_stats_t *stats)
{
    stats->resident_peer_bytes = device->resident_peer_bytes;
    stats->queues              = device->queues;
    stats->lists               = device->lists;
    stats->allocations         = device->allocations;
    stats->imports             = device->imports;
    for (unsigned group = 0; group < SIM_MAX_GROUPS; ++group) {
        for (unsigned index = 0; index < SIM_MAX_QUEUES; ++index) {
            const sim_engine_t *engine = &device->engines[group][index];

            stats->engines[group][index] =
                    (sim_engine_stats_t){engine->bytes, engine->commands};
        }
    }
}

/* Commands run under the lock, so none is under way once these return. */
static void sim_lose_device(sim_device_t *device)
{
    pthread_rwlock_wrlock(&sim_memory_lock);
    device->root->lost = true;
    pthread_rwlock_unlock(&sim_memory_lock);
}

static void sim_hang_device(sim_device_t *device, bool hangs)
{
    pthread_rwlock_wrlock(&sim_memory_lock);
    device->hangs = hangs;
    pthread_rwlock_unlock(&sim_memory_lock);
}

const sim_control_t *zeSimGetControl(void)
{
    static const sim_control_t control = {.read        = sim_read,
                                          .read_device = sim_read_device,
                                          .fail        = sim_calls_fail,
                                          .failed_function =
                                                  sim_calls_failed_function,
                                          .lose_device = sim_lose_device,
                                          .hang_device = sim_hang_device};

    return sim_backend_is_host ? &control : NULL;
}
