/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "cpu.h"
#include "fail.h"

#include <ucs/async/async_fwd.h>

#include <stdlib.h>
#include <string.h>

void bench_cpu_set_environment(void)
{
    setenv("UCX_ZE_COPY_CPU_MAX_TO_GPU", "1m", 1);
    setenv("UCX_ZE_COPY_CPU_MAX_FROM_GPU", "1m", 1);

    /* The driver maps no compressed memory. */
    setenv("NEOReadDebugKeys", "1", 0);
    setenv("RenderCompressedBuffersEnabled", "0", 0);
}

static uct_md_h bench_cpu_open_md(void)
{
    static const char name[]  = "ze_cpy";
    uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
    uct_component_h *components;
    uct_md_config_t *config;
    uct_md_h md = NULL;
    unsigned count;

    bench_require("listing UCX's components",
                  uct_query_components(&components, &count));
    for (unsigned i = 0; i < count; ++i) {
        if ((uct_component_query(components[i], &attr) == UCS_OK) &&
            (strcmp(attr.name, name) == 0)) {
            bench_require(
                    "reading the settings",
                    uct_md_config_read(components[i], NULL, NULL, &config));
            bench_require("opening ze_copy",
                          uct_md_open(components[i], name, config, &md));
            uct_config_release(config);
        }
    }
    uct_release_component_list(components);
    if (md == NULL) {
        bench_fail("UCX has not loaded the plugin; see ucx_ze_info");
    }
    return md;
}

static void bench_cpu_open_iface(bench_cpu_t *cpu)
{
    uct_iface_params_t params = {.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE |
                                               UCT_IFACE_PARAM_FIELD_DEVICE,
                                 .open_mode  = UCT_IFACE_OPEN_MODE_DEVICE};
    uct_tl_resource_desc_t *resources;
    uct_iface_config_t *config;
    unsigned count;

    bench_require("listing ze_copy's devices",
                  uct_md_query_tl_resources(cpu->md, &resources, &count));
    if (count == 0) {
        bench_fail("ze_copy finds no GPU; see ucx_ze_info");
    }

    params.mode.device.tl_name  = resources->tl_name;
    params.mode.device.dev_name = resources->dev_name;
    bench_require("reading the settings",
                  uct_md_iface_config_read(cpu->md, resources->tl_name, NULL,
                                           NULL, &config));
    bench_require(
            "opening ze_copy",
            uct_iface_open(cpu->md, cpu->worker, &params, config, &cpu->iface));
    uct_config_release(config);
    uct_release_tl_resource_list(resources);
}

static void bench_cpu_connect(bench_cpu_t *cpu)
{
    uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE |
                                            UCT_EP_PARAM_FIELD_DEV_ADDR |
                                            UCT_EP_PARAM_FIELD_IFACE_ADDR,
                              .iface      = cpu->iface};
    uct_iface_attr_t attr;
    void *device, *iface;

    bench_require("querying ze_copy", uct_iface_query(cpu->iface, &attr));
    params.dev_addr = device = bench_calloc(1, attr.device_addr_len + 1);
    params.iface_addr = iface = bench_calloc(1, attr.iface_addr_len + 1);
    bench_require("connecting",
                  uct_iface_get_device_address(cpu->iface, device));
    bench_require("connecting", uct_iface_get_address(cpu->iface, iface));
    bench_require("connecting", uct_ep_create(&params, &cpu->ep));
    free(device);
    free(iface);
}

void bench_cpu_open(bench_cpu_t *cpu)
{
    bench_require("starting UCX",
                  ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK,
                                           &cpu->async));
    bench_require("starting UCX",
                  uct_worker_create(cpu->async, UCS_THREAD_MODE_SINGLE,
                                    &cpu->worker));
    cpu->md = bench_cpu_open_md();
    bench_cpu_open_iface(cpu);
    bench_cpu_connect(cpu);
}

void bench_cpu_close(bench_cpu_t *cpu)
{
    uct_ep_destroy(cpu->ep);
    uct_iface_close(cpu->iface);
    uct_md_close(cpu->md);
    uct_worker_destroy(cpu->worker);
    ucs_async_context_destroy(cpu->async);
}

void bench_cpu_read(const bench_cpu_t *cpu, void *host, const void *gpu,
                    size_t length)
{
    bench_require("a short get",
                  uct_ep_get_short(cpu->ep, host, length, (uintptr_t)gpu,
                                   UCT_INVALID_RKEY));
}

void bench_cpu_write(const bench_cpu_t *cpu, void *gpu, const void *host,
                     size_t length)
{
    bench_require("a short put",
                  uct_ep_put_short(cpu->ep, host, length, (uintptr_t)gpu,
                                   UCT_INVALID_RKEY));
}
