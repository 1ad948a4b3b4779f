/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "compression.h"
#include "release.h"

#include <stdlib.h>

static bool sim_variable_is(const char *name, const char *value)
{
    const char *text = getenv(name);

    return (text != NULL) && (strcmp(text, value) == 0);
}

/* Arc B has no tiles, and the oldest layouts are from before its time. */
bool sim_machine_compresses(void)
{
    return sim_backend_is_host && (sim_config.machine != SIM_MACHINE_PVC) &&
           (sim_config.num_tiles == 1) &&
           (sim_release() >= SIM_RELEASE_25_18) &&
           !(sim_variable_is("NEOReadDebugKeys", "1") &&
             sim_variable_is("RenderCompressedBuffersEnabled", "0"));
}

/* Intel's driver takes access in one direction for access in both. */
static bool sim_sees_peer(const sim_device_t *device)
{
    for (unsigned i = 0; i < sim_config.num_devices; ++i) {
        const sim_device_t *peer = sim_config.devices[i];

        if ((peer->card != device->card) &&
            (sim_can_access(device, peer) || sim_can_access(peer, device))) {
            return true;
        }
    }
    return false;
}

/* Releases up to 26.31 accept the hint, and compress all the same. */
static bool sim_obeys_hint(const void *extensions)
{
    const ze_memory_compression_hints_ext_desc_t *hints = sim_find_extension(
            extensions, ZE_STRUCTURE_TYPE_MEMORY_COMPRESSION_HINTS_EXT_DESC);

    return (sim_release() >= SIM_RELEASE_NEXT) && (hints != NULL) &&
           (hints->flags & ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED);
}

bool sim_compresses(const sim_device_t *device, const void *extensions)
{
    return sim_config.compresses && !sim_asks_for_export(extensions) &&
           !sim_obeys_hint(extensions) &&
           ((sim_release() < SIM_RELEASE_25_48) || !sim_sees_peer(device));
}

bool sim_object_claims_compression(const sim_object_t *object)
{
    return object->is_compressed || (sim_config.fault == SIM_FAULT_COMPRESSED);
}

bool sim_compression_allows_bind(const sim_object_t *object,
                                 const sim_device_t *device)
{
    const sim_part_t *part = object->backing.parts;

    return !object->is_compressed || !object->backing.is_imported ||
           !part->is_on_gpu || (part->card == device->card);
}

/* Within a process, the driver gives another card a plain view. */
bool sim_compression_garbles(const sim_object_t *object,
                             const sim_device_t *device)
{
    const sim_part_t *part = object->backing.parts;

    return part->is_compressed &&
           (!object->is_compressed || (part->card != device->card));
}
