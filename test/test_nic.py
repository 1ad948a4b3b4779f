# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Beside the NIC's stand-in, what the googletest program cannot arrange."""

import pytest
from helpers import DRIVER, MODULES, OBJ, compile_c, run


@pytest.mark.skipif(DRIVER not in ("host", "intel"), reason="needs a simulated GPU")
def test_ucp_may_be_loaded_after_ze_copy_was_opened(tmp_path):
    source = """
        #include <dlfcn.h>
        #include <string.h>
        #include <ucp/api/ucp.h>
        #include <uct/api/uct.h>
        #define UCP(name) ((__typeof__(name) *)dlsym(ucp, #name))
        static ucs_status_t open_and_close(uct_component_h component) {
            uct_component_attr_t attr = {UCT_COMPONENT_ATTR_FIELD_NAME};
            uct_md_config_t *config;
            uct_md_h md;
            if (uct_component_query(component, &attr) || strcmp(attr.name, "ze_cpy") ||
                uct_md_config_read(component, NULL, NULL, &config) ||
                uct_md_open(component, "ze_cpy", config, &md)) return UCS_ERR_NO_ELEM;
            uct_md_close(md);
            return UCS_OK;
        }
        int main(void) {
            ucp_params_t params = {UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_RMA};
            ucp_mem_map_params_t map = {
                .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                              UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                              UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                .length = 1 << 20,
                .flags = UCP_MEM_MAP_ALLOCATE,
                .memory_type = UCS_MEMORY_TYPE_ZE_DEVICE};
            uct_component_h *components;
            ucp_context_h context;
            ucp_mem_h memh;
            unsigned count;
            void *ucp;
            if (uct_query_components(&components, &count) ||
                open_and_close(components[0])) return 2;
            if (dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD)) return 3;
            ucp = dlopen("libucp.so.0", RTLD_NOW);
            if (!ucp || UCP(ucp_init_version)(UCP_API_MAJOR, UCP_API_MINOR, &params,
                                              NULL, &context)) return 4;
            if (UCP(ucp_mem_map)(context, &map, &memh)) return 1;
            UCP(ucp_mem_unmap)(context, memh);
            UCP(ucp_cleanup)(context);
            return 0;
        }"""
    flags = run("pkg-config", "--cflags", "--libs-only-L", "ucx").stdout.split()
    program = compile_c(source, tmp_path / "program", *flags, "-luct", "-lucs", "-ldl")
    folders = f"{OBJ}/test/nic/.libs:{MODULES}"

    run(program, env={"UCX_PLUGIN_PATH": folders, "NIC_STAND_IN": "no-dmabuf"})
