/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "plugin.h"

#include <ze_version.h>

#include <dlfcn.h>
#include <string.h>

const uct_ze_mpi_t *mca_ze_plugin;
uct_md_h mca_ze_md;

/* The component lies in the plugin's library, which is never unloaded. */
static const uct_ze_mpi_t *mca_ze_plugin_find(uct_component_h component)
{
    const uct_ze_mpi_t *plugin;
    Dl_info info;

    if (dladdr(component, &info) == 0) {
        return NULL;
    }

    plugin = dlsym(dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD),
                   "uct_ze_mpi");
    if ((plugin != NULL) && (strcmp(plugin->release, UCT_ZE_VERSION) == 0)) {
        return plugin;
    }

    ucs_warn("ze: the components for Open MPI stay out, as %s is not of their "
             "release, " UCT_ZE_VERSION ". Install both from one build.",
             info.dli_fname);
    return NULL;
}

static ucs_status_t mca_ze_plugin_open_domain(uct_component_h component)
{
    uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
    const uct_ze_mpi_t *plugin;
    uct_md_config_t *config;
    ucs_status_t status;

    /* Counting a component's resources would start its driver. */
    if ((uct_component_query(component, &attr) != UCS_OK) ||
        (strcmp(attr.name, MCA_ZE_DOMAIN) != 0)) {
        return UCS_ERR_NO_DEVICE;
    }

    attr.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    if ((uct_component_query(component, &attr) != UCS_OK) ||
        (attr.md_resource_count == 0)) {
        return UCS_ERR_NO_DEVICE;
    }

    plugin = mca_ze_plugin_find(component);
    if (plugin == NULL) {
        return UCS_ERR_UNSUPPORTED;
    }

    status = uct_md_config_read(component, NULL, NULL, &config);
    if (status != UCS_OK) {
        return status;
    }

    status = uct_md_open(component, MCA_ZE_DOMAIN, config, &mca_ze_md);
    uct_config_release(config);
    if (status != UCS_OK) {
        return status;
    }

    mca_ze_plugin = plugin;
    if (!plugin->may_have_devices(mca_ze_md)) {
        mca_ze_plugin_close();
        return UCS_ERR_NO_DEVICE;
    }
    return UCS_OK;
}

ucs_status_t mca_ze_plugin_open(void)
{
    uct_component_h *components;
    unsigned count;
    ucs_status_t status = uct_query_components(&components, &count);

    if (status != UCS_OK) {
        return status;
    }

    status = UCS_ERR_NO_DEVICE;
    for (unsigned i = 0; (i < count) && (status != UCS_OK); ++i) {
        status = mca_ze_plugin_open_domain(components[i]);
    }
    uct_release_component_list(components);
    return status;
}

void mca_ze_plugin_close(void)
{
    mca_ze_plugin->cleanup();
    uct_md_close(mca_ze_md);
    mca_ze_plugin = NULL;
    mca_ze_md     = NULL;
}
