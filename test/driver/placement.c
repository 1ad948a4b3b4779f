/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "placement.h"
#include "ledger.h"

/* By this process; it is the limit only where there is no ledger. */
static atomic_size_t sim_used[SIM_MAX_GPUS][SIM_MAX_TILES];

static unsigned sim_emptiest_tile(const sim_device_t *device)
{
    const atomic_size_t *used = sim_used[device->card];
    unsigned best             = sim_first_tile(device);

    for (unsigned tile = best + 1; tile < SIM_MAX_TILES; ++tile) {
        if ((device->tiles & (1U << tile)) && (used[tile] < used[best])) {
            best = tile;
        }
    }
    return best;
}

static void sim_place(const sim_device_t *device, size_t size, unsigned flags,
                      sim_backing_t *backing)
{
    unsigned tiles = device->tiles;
    size_t pages   = SIM_ALIGN_UP(size, SIM_DEVICE_PAGE) / SIM_DEVICE_PAGE;

    if (!(flags & SIM_MAY_SPAN) ||
        (size < sim_config.num_tiles * SIM_DEVICE_PAGE)) {
        tiles = 1U << sim_emptiest_tile(device);
    }

    *backing = (sim_backing_t){.size = pages * SIM_DEVICE_PAGE};
    for (; tiles != 0; tiles &= tiles - 1) {
        size_t left  = __builtin_popcount(tiles);
        size_t share = SIM_ALIGN_UP(pages, left) / left;

        backing->parts[backing->num_parts++] =
                (sim_part_t){.size          = share * SIM_DEVICE_PAGE,
                             .is_on_gpu     = true,
                             .is_compressed = (flags & SIM_COMPRESSED) != 0,
                             .card          = device->card,
                             .tile          = __builtin_ctz(tiles)};
        pages -= share;
    }
}

/* Returns whether it all fits. It is counted either way. */
static bool sim_charge(const sim_backing_t *backing, long sign)
{
    bool fits = true;

    for (unsigned i = 0; i < backing->num_parts; ++i) {
        const sim_part_t *part = &backing->parts[i];

        if (part->is_on_gpu) {
            fits &= (sim_used[part->card][part->tile] += sign * part->size) <=
                    sim_config.tile_memory;
        }
    }
    return fits;
}

ze_result_t sim_backing_create(ze_memory_type_t type,
                               const sim_device_t *device, size_t size,
                               size_t alignment, unsigned flags,
                               sim_backing_t *backing)
{
    ze_result_t result;

    if (type == ZE_MEMORY_TYPE_DEVICE) {
        sim_place(device, size, flags, backing);
    } else {
        size     = SIM_ALIGN_UP(size, SIM_HOST_PAGE);
        *backing = (sim_backing_t){
                .size = size, .num_parts = 1, .parts = {{.size = size}}};
    }

    result = sim_charge(backing, 1) ?
                     sim_backend_alloc(type, alignment, backing) :
                     ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    if (result != ZE_RESULT_SUCCESS) {
        sim_charge(backing, -1);
    }
    return result;
}

ze_result_t sim_backing_import(ze_memory_type_t type,
                               const sim_device_t *device, const int *fds,
                               unsigned count, size_t size_hint,
                               sim_backing_t *backing)
{
    const sim_part_t *first = backing->parts;

    *backing = (sim_backing_t){.num_parts = count, .is_imported = true};
    if ((sim_config.fault == SIM_FAULT_IMPORT) ||
        (sim_backend_import(type, fds, size_hint, backing) !=
         ZE_RESULT_SUCCESS)) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }
    if (first->is_on_gpu && sim_config.no_import[device->card][first->card]) {
        sim_backend_free(type, backing);
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }
    return ZE_RESULT_SUCCESS;
}

void sim_backing_destroy(ze_memory_type_t type, const sim_backing_t *backing)
{
    if (backing->is_borrowed) {
        sim_backend_unpin(backing);
        return;
    }
    if (!backing->is_imported) {
        sim_charge(backing, -1);
    }
    sim_backend_free(type, backing);
}

ze_result_t sim_free_memory(const sim_device_t *device, uint64_t *bytes)
{
    uint64_t used[SIM_MAX_TILES];

    for (unsigned tile = 0; tile < SIM_MAX_TILES; ++tile) {
        used[tile] = sim_used[device->card][tile];
    }
    if ((sim_config.ledger != NULL) && !sim_ledger_read(device->card, used)) {
        return ZE_RESULT_ERROR_UNKNOWN;
    }

    *bytes = 0;
    for (unsigned tile = 0; tile < SIM_MAX_TILES; ++tile) {
        if ((device->tiles & (1U << tile)) &&
            (used[tile] < sim_config.tile_memory)) {
            *bytes += sim_config.tile_memory - used[tile];
        }
    }
    return ZE_RESULT_SUCCESS;
}
