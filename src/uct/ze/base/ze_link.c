/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_link.h"

#include <string.h>
#include <sys/param.h>

#define UCT_ZE_LINK_MAX_EDGES 16

/* Negative if the device has no PCI address */
static double uct_ze_link_port(ze_device_handle_t device)
{
    ze_pci_ext_properties_t pci = {
            .stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES};

    if (zeDevicePciGetPropertiesExt(device, &pci) != ZE_RESULT_SUCCESS) {
        return -1;
    }
    return (double)MAX(pci.maxSpeed.maxBandwidth, 0);
}

double uct_ze_link_pcie_bandwidth(ze_device_handle_t device)
{
    double bandwidth = uct_ze_link_port(device);

    return MAX(bandwidth, 0);
}

static uct_ze_link_t uct_ze_link_pcie(ze_device_handle_t from,
                                      ze_device_handle_t to)
{
    double first = uct_ze_link_port(from), second = uct_ze_link_port(to);

    if (MIN(first, second) < 0) {
        return (uct_ze_link_t){UCT_ZE_LINK_UNKNOWN, 0};
    }
    return (uct_ze_link_t){UCT_ZE_LINK_PCIE, MIN(first, second)};
}

static uint32_t uct_ze_link_edges(ze_device_handle_t from,
                                  ze_device_handle_t to,
                                  ze_fabric_edge_handle_t *edges)
{
    ze_fabric_vertex_handle_t first, second;
    uint32_t count = UCT_ZE_LINK_MAX_EDGES;

    if ((zeDeviceGetFabricVertexExp(from, &first) != ZE_RESULT_SUCCESS) ||
        (zeDeviceGetFabricVertexExp(to, &second) != ZE_RESULT_SUCCESS) ||
        (zeFabricEdgeGetExp(first, second, &count, edges) !=
         ZE_RESULT_SUCCESS)) {
        return 0;
    }
    return MIN(count, UCT_ZE_LINK_MAX_EDGES);
}

/* Direct edges come first. One of several hops is named like MDFI-XeLink. */
static uct_ze_link_t uct_ze_link_between_cards(ze_device_handle_t from,
                                               ze_device_handle_t to)
{
    ze_fabric_edge_handle_t edges[UCT_ZE_LINK_MAX_EDGES];
    uint32_t count = uct_ze_link_edges(from, to, edges);

    for (uint32_t i = 0; i < count; ++i) {
        ze_fabric_edge_exp_properties_t edge = {
                .stype = ZE_STRUCTURE_TYPE_FABRIC_EDGE_EXP_PROPERTIES};

        if ((zeFabricEdgeGetPropertiesExp(edges[i], &edge) ==
             ZE_RESULT_SUCCESS) &&
            (strstr(edge.model, "XeLink") != NULL)) {
            int has_speed =
                    edge.bandwidthUnit == ZE_BANDWIDTH_UNIT_BYTES_PER_NANOSEC;

            return (uct_ze_link_t){UCT_ZE_LINK_XE_LINK,
                                   has_speed ? edge.bandwidth * 1e9 : 0};
        }
    }
    return uct_ze_link_pcie(from, to);
}

uct_ze_link_t uct_ze_link_query(ze_device_handle_t from, ze_device_handle_t to)
{
    ze_device_properties_t first = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    ze_device_properties_t second = first;

    if (from == to) {
        return (uct_ze_link_t){UCT_ZE_LINK_SAME_DEVICE, 0};
    }
    if ((zeDeviceGetProperties(from, &first) != ZE_RESULT_SUCCESS) ||
        (zeDeviceGetProperties(to, &second) != ZE_RESULT_SUCCESS)) {
        return (uct_ze_link_t){UCT_ZE_LINK_UNKNOWN, 0};
    }

    /* In the FLAT hierarchy, only the UUID tells that tiles share a card. */
    if (memcmp(first.uuid.id, second.uuid.id, UCT_ZE_UUID_TILE) == 0) {
        return (uct_ze_link_t){UCT_ZE_LINK_TILES, 0};
    }
    return uct_ze_link_between_cards(from, to);
}
