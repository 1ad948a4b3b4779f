/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include <ze_version.h>

#include "info.h"

#include <ucp/api/ucp.h>

#include <stdlib.h>

#define INFO_GIB (1024.0 * 1024 * 1024)

const char *info_or_unknown(const char *text)
{
    return (*text != '\0') ? text : "unknown";
}

static void info_print_versions(const info_machine_t *machine)
{
    printf("ucx-ze    " UCT_ZE_VERSION "\n");
    printf("UCX       %s\n", ucp_get_version_string());
    if (getenv(INFO_NIXL_VARIABLE) != NULL) {
        printf("NIXL      %s, which loads this UCX\n",
               getenv(INFO_NIXL_VARIABLE));
    }
    if (getenv(INFO_LIBUCX_VARIABLE) != NULL) {
        printf("libucx    %s, the wheel that holds this UCX\n",
               getenv(INFO_LIBUCX_VARIABLE));
    }
    printf("Loader    %s\n", info_or_unknown(machine->loader));
    for (unsigned i = 0; i < machine->num_drivers; ++i) {
        printf("Driver %-2u %s, API %s\n", i,
               info_or_unknown(machine->drivers[i].version),
               info_or_unknown(machine->drivers[i].api));
    }
}

static void info_print_plugin(const info_plugin_t *plugin)
{
    if (plugin->works) {
        printf("Plugin    loaded from %s\n", plugin->path);
    } else {
        printf("Plugin    NOT WORKING: %s\n", plugin->reason);
        printf("Remedy    %s\n", plugin->remedy);
    }
}

static void info_print_bytes(const char *name, uint64_t bytes)
{
    if (bytes == UCT_ZE_USAGE_UNKNOWN) {
        printf("%s unknown", name);
    } else if ((double)bytes < INFO_GIB) {
        printf("%s %.4g MiB", name, (double)bytes * 1024 / INFO_GIB);
    } else {
        printf("%s %.2f GiB", name, (double)bytes / INFO_GIB);
    }
}

static void info_print_device(const info_device_t *device, unsigned driver,
                              int indent)
{
    printf("%*s%s: %s, driver %u\n", indent, "", device->name,
           info_or_unknown(device->model), driver);
    printf("%*s  UUID     %s\n", indent, "", info_or_unknown(device->uuid));
    printf("%*s  PCI      %s\n", indent, "", info_or_unknown(device->pci));

    printf("%*s  Engines  %s", indent, "",
           (device->num_engines == 0) ? "unknown" : "");
    for (unsigned i = 0; i < device->num_engines; ++i) {
        printf("%s%u %s", (i > 0) ? ", " : "", device->engines[i].count,
               device->engines[i].computes ? "compute" : "copy");
    }

    printf("\n%*s  Memory   ", indent, "");
    info_print_bytes("free", device->usage.free_bytes);
    info_print_bytes(", total", device->usage.total_bytes);
    putchar('\n');
}

static void info_print_peer(const info_peer_t *peer)
{
    static const char *const kinds[UCT_ZE_LINK_LAST] = {
            [UCT_ZE_LINK_UNKNOWN]     = "yes",
            [UCT_ZE_LINK_SAME_DEVICE] = "self",
            [UCT_ZE_LINK_TILES]       = "tiles",
            [UCT_ZE_LINK_XE_LINK]     = "XeLink",
            [UCT_ZE_LINK_PCIE]        = "PCIe"};
    char cell[INFO_MAX_NAME];

    if (peer->access != INFO_ACCESS_YES) {
        INFO_SET(cell, "%s", (peer->access == INFO_ACCESS_NO) ? "NO" : "?");
    } else if (peer->link.bandwidth > 0) {
        INFO_SET(cell, "%s %.0f", kinds[peer->link.kind],
                 peer->link.bandwidth / 1e9);
    } else {
        INFO_SET(cell, "%s", kinds[peer->link.kind]);
    }
    printf(" %10s", cell);
}

static void info_print_peers(const info_machine_t *machine)
{
    printf("\nAccess from a row's GPU to a column's: the link, and its nominal "
           "GB/s\n%-6s",
           "");
    for (unsigned to = 0; to < machine->num_gpus; ++to) {
        printf(" %10s", machine->gpus[to].device.name);
    }
    for (unsigned from = 0; from < machine->num_gpus; ++from) {
        printf("\n%-6s", machine->gpus[from].device.name);
        for (unsigned to = 0; to < machine->num_gpus; ++to) {
            info_print_peer(&machine->gpus[from].peers[to]);
        }
    }
    putchar('\n');
}

void info_print_text(const info_t *info)
{
    const info_machine_t *machine = &info->machine;

    info_print_versions(machine);
    info_print_plugin(&info->plugin);
    if (machine->error[0] != '\0') {
        printf("\nWhat follows is INCOMPLETE: %s.\n", machine->error);
    }
    if (machine->num_gpus == 0) {
        return;
    }

    if (machine->is_simulated) {
        puts("\nThe GPUs are simulated: no figure here is an Intel GPU's.");
    }
    for (unsigned i = 0; i < machine->num_gpus; ++i) {
        const info_gpu_t *gpu = &machine->gpus[i];

        putchar('\n');
        info_print_device(&gpu->device, gpu->driver, 0);
        for (unsigned tile = 0; tile < gpu->num_tiles; ++tile) {
            info_print_device(&gpu->tiles[tile], gpu->driver, 2);
        }
    }
    info_print_peers(machine);
}
