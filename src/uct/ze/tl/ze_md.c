/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_md.h"
#include "ze_settings.h"
#include "ze_start.h"

#include <uct/ze/base/ze_pair.h>
#include <uct/ze/engine/ze_shared.h>
#include <uct/ze/record/ze_record.h>
#include <uct/ze/tl/pin/ze_host.h>

#include <ucs/sys/string.h>

#include <string.h>

ucs_config_field_t uct_ze_md_shared_config_table[] = {
        {"STAGE_PAIRS", "",
         "Pairs of GPUs whose data is never direct, but relayed or staged\n"
         "through host memory: 'all', or PCI addresses as in\n"
         "0000:18:00.0/0000:3a:00.0, with commas between pairs.",
         0, UCS_CONFIG_TYPE_STRING},

        {"TRY_UCX", "",
         "A later release of UCX than the plugin knows, such as 1.24, in "
         "which\n"
         "it should run if its checks pass. Only the environment can set it.",
         sizeof(char *), UCS_CONFIG_TYPE_STRING},

        {.name = NULL}};

ucs_status_t uct_ze_query_md_resources(uct_component_h component,
                                       uct_md_resource_desc_t **list_p,
                                       unsigned *count_p)
{
    uct_ze_start_prepare();

    /* With such a domain, UCX would take that GPU's memory for host memory. */
    if ((uct_ze_num_devices() == 0) && uct_ze_has_missed_devices()) {
        return UCS_ERR_IO_ERROR;
    }
    return uct_md_query_single_md_resource(component, list_p, count_p);
}

ucs_status_t uct_ze_md_open(uct_component_h component, const uct_md_ops_t *ops,
                            const uct_ze_md_config_t *config, uct_md_h *md_p)
{
    unsigned long device_ordinal = config->device_ordinal;
    uct_ze_md_t *md              = ucs_calloc(1, sizeof(*md), "ze_md");
    ucs_status_t status;

    if (md == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    /* These settings name GPUs, and are checked against them. */
    uct_ze_start_prepare();
    if ((device_ordinal != UCS_ULUNITS_AUTO) ||
        (strchr(config->shared.stage_pairs, '/') != NULL)) {
        uct_ze_start();
    }

    status = uct_ze_shared_open();
    if (status == UCS_OK) {
        uct_ze_record_open();
    }

    if (uct_ze_is_inherited) {
        UCT_ZE_WARN_ONCE("ze: this process was forked after the GPU's driver "
                         "had started, so it can move host memory only. Fork "
                         "before Level Zero starts, or start it with exec, as "
                         "Python's 'spawn' method does.");
    }

    uct_ze_host_open();
    uct_ze_abi_allow_top_addresses();
    md->super.ops       = (uct_md_ops_t *)ops; /* UCX only reads them */
    md->super.component = component;
    md->device          = uct_ze_device_by_ordinal(device_ordinal);
    md->has_base        = (status == UCS_OK);
    md->config_status   = status;
    if (md->has_base) {
        md->config_status = uct_ze_pair_stage(config->shared.stage_pairs);
    }

    /* Failing would leave UCX to take GPU memory for host memory. */
    if (uct_ze_settings_check(&component->md_config, config) != UCS_OK) {
        md->config_status = UCS_ERR_INVALID_PARAM;
    } else if ((md->device == NULL) && (device_ordinal != UCS_ULUNITS_AUTO) &&
               (uct_ze_num_devices() > 0)) {
        ucs_warn("ignoring UCX_%sDEVICE_ORDINAL=%ld, which names no GPU. Use "
                 "auto, or a number from 0 to %u.",
                 component->md_config.prefix, (long)device_ordinal,
                 uct_ze_device_at(uct_ze_num_devices() - 1)->ordinal);
    }

    *md_p = &md->super;
    return UCS_OK;
}

void uct_ze_md_close(uct_md_h md)
{
    uct_ze_host_close();
    if (ucs_derived_of(md, uct_ze_md_t)->has_base) {
        uct_ze_record_close();
        uct_ze_shared_close();
    }
    ucs_free(md);
}
