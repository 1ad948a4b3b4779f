/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * How devices reach each other. Each device is a vertex, and shares its handle
 * with it. MDFI joins the tiles of a card, and Xe Link all cards of a PVC
 * machine, but for those that are told to have no peer access.
 */

#include "sim.h"

#include <stdio.h>

#define SIM_XE_LINK_BYTES_PER_NS 26

/* An edge's handle is its place in here, by the indices of its two devices. */
static char sim_edges[SIM_MAX_DEVICES * SIM_MAX_DEVICES];

static bool sim_has_mdfi(const sim_device_t *a, const sim_device_t *b)
{
    return (a->card == b->card) && !(a->tiles & b->tiles);
}

bool sim_can_access(const sim_device_t *device, const sim_device_t *peer)
{
    return (device->card == peer->card) ||
           ((sim_config.fault != SIM_FAULT_PEER_ACCESS) &&
            !sim_config.no_peer[device->card][peer->card]);
}

/* In bytes a nanosecond; each pair of tiles brings a link of its own. */
static uint32_t sim_xe_link(const sim_device_t *a, const sim_device_t *b)
{
    if ((sim_config.machine != SIM_MACHINE_PVC) || (a->card == b->card) ||
        !sim_can_access(a, b) || !sim_can_access(b, a)) {
        return 0;
    }
    return SIM_XE_LINK_BYTES_PER_NS *
           SIM_MIN(sim_count_tiles(a), sim_count_tiles(b));
}

ze_result_t sim_zeDeviceCanAccessPeer(ze_device_handle_t device,
                                      ze_device_handle_t peer, ze_bool_t *can)
{
    *can = sim_can_access(device, peer);
    return ZE_RESULT_SUCCESS;
}

/* Like Intel's, it leaves the flags alone where there is no access. */
ze_result_t sim_zeDeviceGetP2PProperties(ze_device_handle_t device,
                                         ze_device_handle_t peer,
                                         ze_device_p2p_properties_t *props)
{
    ze_device_p2p_bandwidth_exp_properties_t *speed = sim_find_extension(
            props->pNext,
            ZE_STRUCTURE_TYPE_DEVICE_P2P_BANDWIDTH_EXP_PROPERTIES);
    uint32_t bandwidth = sim_xe_link(device, peer);

    if ((device->card == peer->card) || (bandwidth > 0)) {
        props->flags = ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS |
                       ZE_DEVICE_P2P_PROPERTY_FLAG_ATOMICS;
    } else if (sim_can_access(device, peer)) {
        props->flags = ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS;
    }

    if (speed != NULL) {
        SIM_CLEAR(speed);
    }
    if ((speed != NULL) && (bandwidth > 0)) {
        speed->logicalBandwidth = speed->physicalBandwidth = bandwidth;
        speed->logicalLatency = speed->physicalLatency = 1;
        speed->bandwidthUnit = ZE_BANDWIDTH_UNIT_BYTES_PER_NANOSEC;
        speed->latencyUnit   = ZE_LATENCY_UNIT_HOP;
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeDeviceGetFabricVertexExp(ze_device_handle_t device,
                                           ze_fabric_vertex_handle_t *vertex_p)
{
    *vertex_p = (ze_fabric_vertex_handle_t)device;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeFabricVertexGetDeviceExp(ze_fabric_vertex_handle_t vertex,
                                           ze_device_handle_t *device_p)
{
    *device_p = (sim_device_t *)vertex;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeFabricVertexGetExp(ze_driver_handle_t driver, uint32_t *count,
                                     ze_fabric_vertex_handle_t *vertices)
{
    return sim_zeDeviceGet(driver, count, (sim_device_t **)vertices);
}

ze_result_t
sim_zeFabricVertexGetSubVerticesExp(ze_fabric_vertex_handle_t vertex,
                                    uint32_t *count,
                                    ze_fabric_vertex_handle_t *vertices)
{
    return sim_zeDeviceGetSubDevices((sim_device_t *)vertex, count,
                                     (sim_device_t **)vertices);
}

ze_result_t
sim_zeFabricVertexGetPropertiesExp(ze_fabric_vertex_handle_t vertex,
                                   ze_fabric_vertex_exp_properties_t *props)
{
    const sim_device_t *device = (sim_device_t *)vertex;

    SIM_CLEAR(props);
    sim_device_uuid(device, props->uuid.id);
    props->address.bus = SIM_FIRST_BUS + device->card;
    props->type        = sim_is_subdevice(device) ?
                                 ZE_FABRIC_VERTEX_EXP_TYPE_SUBDEVICE :
                                 ZE_FABRIC_VERTEX_EXP_TYPE_DEVICE;
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_zeFabricEdgeGetExp(ze_fabric_vertex_handle_t first,
                                   ze_fabric_vertex_handle_t second,
                                   uint32_t *count,
                                   ze_fabric_edge_handle_t *edges)
{
    const sim_device_t *a = (sim_device_t *)first, *b = (sim_device_t *)second;
    unsigned at = (SIM_MIN(a->index, b->index) * SIM_MAX_DEVICES) +
                  SIM_MAX(a->index, b->index);

    if (sim_list_size(count, (void *)edges,
                      sim_has_mdfi(a, b) || (sim_xe_link(a, b) > 0)) > 0) {
        edges[0] = (ze_fabric_edge_handle_t)&sim_edges[at];
    }
    return ZE_RESULT_SUCCESS;
}

static sim_device_t *sim_edge_end(ze_fabric_edge_handle_t edge, bool is_first)
{
    unsigned at = (char *)edge - sim_edges;

    return sim_device_at(is_first ? at / SIM_MAX_DEVICES :
                                    at % SIM_MAX_DEVICES);
}

ze_result_t sim_zeFabricEdgeGetVerticesExp(ze_fabric_edge_handle_t edge,
                                           ze_fabric_vertex_handle_t *first_p,
                                           ze_fabric_vertex_handle_t *second_p)
{
    *first_p  = (ze_fabric_vertex_handle_t)sim_edge_end(edge, true);
    *second_p = (ze_fabric_vertex_handle_t)sim_edge_end(edge, false);
    return ZE_RESULT_SUCCESS;
}

/* Intel's driver gives no figures for MDFI. */
ze_result_t
sim_zeFabricEdgeGetPropertiesExp(ze_fabric_edge_handle_t edge,
                                 ze_fabric_edge_exp_properties_t *props)
{
    const sim_device_t *a = sim_edge_end(edge, true);
    const sim_device_t *b = sim_edge_end(edge, false);

    SIM_CLEAR(props);
    snprintf(props->model, sizeof(props->model), "%s",
             sim_has_mdfi(a, b) ? "MDFI" : "XeLink");
    props->uuid.id[0] = a->index;
    props->uuid.id[1] = b->index;
    props->duplexity  = ZE_FABRIC_EDGE_EXP_DUPLEXITY_FULL_DUPLEX;
    props->bandwidth  = sim_xe_link(a, b);
    if (props->bandwidth > 0) {
        props->bandwidthUnit = ZE_BANDWIDTH_UNIT_BYTES_PER_NANOSEC;
        props->latency       = 1;
        props->latencyUnit   = ZE_LATENCY_UNIT_HOP;
    }
    return ZE_RESULT_SUCCESS;
}
