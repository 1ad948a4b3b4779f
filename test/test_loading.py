# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""How UCX finds the modules, and what they do in a UCX that they do not know."""

import json
import re

import pytest
from helpers import (
    GTEST,
    MODULES,
    ROOT,
    RUNTIME,
    SOFTWARE_DRIVER,
    compile_c,
    needs_ucx_1_23,
    run,
)

LIBRARIES = [f"-L{RUNTIME}/lib", "-Wl,--no-as-needed", "-lucs"]
NO_DRIVER = {"ZE_ENABLE_ALT_DRIVERS": "/nonexistent"}


def transports(result):
    return re.findall(r"Transport: (\w+)", result.stdout)


def test_ucx_info_lists_each_transport_once():
    result = run("ucx_info", "-d")

    assert transports(result).count("ze_copy") == 1
    assert transports(result).count("ze_ipc") == 1
    assert result.stderr == ""


def test_every_setting_is_in_the_manual():
    settings = re.findall(r"^UCX_ZE_\w+", run("ucx_info", "-c").stdout, re.MULTILINE)
    manual = (ROOT / "docs/settings.md").read_text()
    given_by_ucx = {"ALLOC", "FAILURE", "MAX_NUM_EPS"}

    names = {re.sub("UCX_ZE_(COPY|IPC)_", "", setting) for setting in settings}
    assert "GATHER" in names
    assert {name for name in names if f"{name}`" not in manual} == given_by_ucx


@pytest.mark.parametrize("module", ["uct", "ucm", "ucx_perftest"])
def test_a_module_depends_on_no_ucx_library(module):
    dynamic = run("readelf", "-d", MODULES / f"lib{module}_ze.so.0.0.0").stdout

    assert "[libze_loader.so.1]" in dynamic
    assert not re.search(r"NEEDED.*libuc[mstp]", dynamic)


def test_without_a_gpu_the_plugin_is_silent():
    result = run("ucx_info", "-d", env={**SOFTWARE_DRIVER, "ZE_SIM_GPUS": "0"})

    assert result.stderr == ""
    assert [line for line in result.stdout.splitlines() if line[:1] != "#"] == []
    assert "tcp" in transports(result)


def test_without_a_gpu_no_function_is_redirected(tmp_path):
    source = """
        #include <dlfcn.h>
        #include <level_zero/ze_api.h>
        #include <ucp/api/ucp.h>
        static long in_use(void) { return *(volatile long *)zeMemFree; }
        int main(void) {
            ucp_params_t params = {UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG};
            long original = in_use();
            ucp_context_h context;
            if (ucp_init(&params, NULL, &context) != UCS_OK) return 2;
            ucp_cleanup(context);
            return in_use() != original;
        }"""
    flags = run("pkg-config", "--cflags", "--libs", "ucx", "level-zero").stdout.split()
    program = compile_c(source, tmp_path / "program", "-fPIC", "-pie", *flags)

    run(program, env=NO_DRIVER, status=0)
    run(program, env={**SOFTWARE_DRIVER, "ZE_SIM_GPUS": 1}, status=1)


def later_ucx(tmp_path):
    source = """
        void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release)
        { *major = 1; *minor = 99; *release = 0; }"""
    return compile_c(
        source, tmp_path / "libucp-next.so", "-shared", "-fPIC", *LIBRARIES
    )


@pytest.mark.parametrize("trial", ["", "y", "1.9", "1.991", "1.24"])
def test_another_ucx_version_gets_one_message_and_no_transport(tmp_path, trial):
    ucp = later_ucx(tmp_path)
    env = {**SOFTWARE_DRIVER, "LD_PRELOAD": ucp, "UCX_ZE_TRY_UCX": trial}

    result = run("ucx_info", "-d", "-p", "-w", "-u", "t", env=env)

    assert "tcp" in transports(result)
    assert not {"ze_copy", "ze_ipc"} & set(transports(result))
    assert result.stderr.count("\n") == 1
    assert "this is UCX 1.99, which only UCX_ZE_TRY_UCX=1.99 would" in result.stderr
    assert "The plugin needs UCX 1.22 or 1.23." in result.stderr

    no_gpu = {"LD_PRELOAD": ucp, **NO_DRIVER}
    assert run("ucx_info", "-d", env=no_gpu).stderr == ""


@pytest.mark.parametrize(
    ("exports", "reason"),
    [
        ([], "1.21 or earlier"),
        (["uct_md_mem_query_v2"], "lacks uct_base_ep_t_init"),
        (["uct_md_mem_query_v2", "uct_md_mem_elem_release"], "lacks uct_base_ep_t"),
        (["uct_md_mem_query_v2", "uct_ep_get_sgl_zcopy"], "between two releases"),
    ],
)
def test_a_ucx_without_libucp_is_known_by_its_functions(tmp_path, exports, reason):
    loader = """
        #include <dlfcn.h>
        signed char ucs_load_modules(const char *path) {
            signed char (*init)(void) = dlsym(dlopen(path, RTLD_NOW),
                                              "ucs_module_global_init");
            volatile signed char status = init();
            return status;
        }"""
    program = """
        signed char ucs_load_modules(const char *path);
        int main(int argc, char **argv) { return ucs_load_modules(argv[1]) == 0; }"""
    shared = ["-shared", "-fPIC", "-Wl,--no-as-needed"]
    ucs = compile_c(loader, tmp_path / "libucs-fake.so", *shared, "-ldl")
    functions = "".join(f"void {name}(void) {{}}" for name in ["other", *exports])
    uct = compile_c(functions, tmp_path / "libuct-fake.so", *shared, ucs)
    main = compile_c(program, tmp_path / "main", "-Wl,--no-as-needed", uct, ucs)

    assert reason in run(main, MODULES / "libuct_ze.so.0").stderr


@needs_ucx_1_23
def test_a_later_ucx_that_passes_the_checks_can_be_tried(tmp_path):
    preload = f"LD_PRELOAD={later_ucx(tmp_path)}"
    on_1_23 = [ROOT / "buildlib/run", "--ucx", "1.23", "env", preload]
    check = ["ucx_ze_info", "--check", "--gpus", 0, "--json"]
    env = {**SOFTWARE_DRIVER, "UCX_ZE_TRY_UCX": "1.99.0"}

    result = run(*on_1_23, *check, env=env)

    (pair,) = json.loads(result.stdout)["check"]["pairs"]
    assert pair["result"] == "direct"
    assert "unused" not in result.stderr


@needs_ucx_1_23
def test_perftest_gets_no_gpu_memory_in_a_ucx_that_is_being_tried(tmp_path):
    def perftest(memory, *preload, status=0):
        on_1_23 = [ROOT / "buildlib/run", "--ucx", "1.23", "env", *preload]
        command = ["ucx_perftest", "-l", "-t", "tag_lat", "-n", 10, "-m", memory]
        env = {**SOFTWARE_DRIVER, "UCX_ZE_TRY_UCX": "1.99"}
        return run(*on_1_23, *command, env=env, status=status)

    later = f"LD_PRELOAD={later_ucx(tmp_path)}"

    refused = perftest("ze-device", later, status=255)

    assert "Unsupported memory types ze-device" in refused.stdout
    assert "ze_ipc are off" not in refused.stderr
    perftest("host", later)
    perftest("ze-device")


@pytest.mark.parametrize(
    ("source", "shown_by"),
    [
        ("", None),
        (
            "long uct_iface_t_class[8] = {0, sizeof(uct_iface_t) + 8};",
            "uct_iface_ops_t",
        ),
        (
            """ucs_status_t uct_iface_event_arm(uct_iface_h iface, unsigned events)
               { return iface->ops.iface_event_fd_get(iface, 0); }""",
            "uct_iface_event_arm",
        ),
        (
            """char uct_iface_query_v2(uct_iface_h iface)
               { return (*(char (***)(void))(iface + 1))[1](); }""",
            "uct_iface_query_v2",
        ),
        (
            """char uct_md_mem_dereg_v2(char (***md)(void)) { return (*md)[7](); }""",
            "uct_md_mem_dereg_v2",
        ),
    ],
    ids=["unchanged", "longer", "public", "private", "domain"],
)
def test_a_ucx_with_a_slot_in_another_place_is_refused(tmp_path, source, shown_by):
    """A libuct in front of the real one has the change, and passes on the rest."""
    flags = ["-shared", "-fPIC", f"-I{RUNTIME}/include", *LIBRARIES, "-luct"]
    source = f"#include <uct/api/uct.h>\n{source}"
    uct = compile_c(source, tmp_path / "libuct-next.so", *flags)
    program = """
        #include <uct/api/uct.h>
        int main(void) {
            uct_component_h *list;
            unsigned count;
            return uct_query_components(&list, &count);
        }"""
    links = [f"-I{RUNTIME}/include", "-Wl,--no-as-needed", uct, *LIBRARIES, "-luct"]
    main = compile_c(program, tmp_path / "main", *links)

    said = run(main, env=SOFTWARE_DRIVER).stderr

    found = re.findall(r"orders its operations differently, as (\w+) shows", said)
    assert found == ([shown_by] if shown_by else [])


def test_a_ucx_may_fill_longer_structures(tmp_path):
    source = (ROOT / "test/clients/longer_structures.c").read_text()
    flags = ["-shared", "-fPIC", f"-I{ROOT}/src", f"-I{RUNTIME}/include"]
    auditor = compile_c(source, tmp_path / "auditor.so", *flags)
    check = ["ucx_ze_info", "--check", "--gpus", 0, "--json"]

    result = run(*check, env={**SOFTWARE_DRIVER, "LD_AUDIT": auditor})

    assert json.loads(result.stdout)["check"]["pairs"][0]["result"] == "direct"
    assert set(re.findall(r"filled a longer (\w+)", result.stderr)) == {
        "ucs_mpool_t",
        "ucs_mpool_params_t",
        "ucs_pgtable_t",
        "ucs_rcache_params_t",
    }


@pytest.mark.parametrize(
    "case",
    [
        "late_start.buffers_allocated_after_host_traffic_go_direct",
        "exit.without_any_clean_up_is_silent",
    ],
)
def test_a_process_starts_and_exits_under_valgrind(case):
    valgrind = ["valgrind", "--quiet", "--tool=none", "--trace-children=yes"]
    result = run(*valgrind, GTEST, f"--gtest_filter={case}", env=SOFTWARE_DRIVER)

    assert f"[       OK ] {case}" in result.stdout
