# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""ucx_ze_info, on the run's driver and on the software driver's machines."""

import json
import os
import re
import shutil

import pytest
from helpers import (
    DRIVER,
    MODULES,
    RUNTIME,
    SOFTWARE_DRIVER,
    UNCOMPRESSED,
    compile_c,
    run,
)

GIB = 1 << 30
BOTH_CARDS = "0000:e0:00.0/0000:e1:00.0"
COPIES = [
    (op, work) for op in ("get", "put") for work in ("small", "scattered", "large")
]
SHARED = ["-shared", "-fPIC", "-D_GNU_SOURCE"]

once = pytest.mark.skipif(DRIVER == "intel", reason="the host driver's run covers it")


@pytest.fixture(autouse=True)
def start_ucx_quickly(monkeypatch):
    """UCX otherwise spins for 0.4 s as it loads, for threads that do not exist yet."""
    monkeypatch.setenv("UCX_MEM_BISTRO_GRACE_DURATION", "0")


def info(*options, env=None, status=0):
    return json.loads(
        run("ucx_ze_info", "--json", *options, env=env, status=status).stdout
    )


def machine(name="arc", **variables):
    return {**SOFTWARE_DRIVER, "ZE_SIM_MACHINE": name, **variables}


def by_pair(entries, *fields):
    return {
        (entry["from"], entry["to"]): " ".join(str(entry[field]) for field in fields)
        for entry in entries
    }


def check(*options, env=None, status=0):
    """The checked pairs, by initiator and target."""
    report = info("--check", *options, env=env, status=status)["check"]

    assert report["passed"] == (status == 0)
    return {(pair["from"], pair["to"]): pair for pair in report["pairs"]}


def results(pairs):
    return {key: pair["result"] for key, pair in pairs.items()}


def masked(pairs):
    """The runs in which each process saw only its own GPU."""
    return {key: pair["masked"] for key, pair in pairs.items()}


def all_direct_but(exceptions):
    return {(a, b): "direct" for a in (0, 1) for b in (0, 1)} | exceptions


def assert_right_bytes(pair, path):
    assert [(copy["op"], copy["work"]) for copy in pair["copies"]] == COPIES
    for copy in pair["copies"]:
        assert (copy["verified"], copy["path"]) == (True, path)
        assert copy["direct"] == (path == "direct")
        assert copy["bytes_per_s"] > 0


def assert_relayed_for_compression(pair):
    assert (pair["result"], pair["cause"]) == ("fallback", "compression")
    assert_right_bytes(pair, "relayed")
    assert "compressed" in pair["reason"]
    assert "PCIe" not in pair["reason"] + pair["remedy"]
    variables = " ".join(f"{name}={value}" for name, value in UNCOMPRESSED.items())
    for remedy in (variables, "virtual memory", "25.48"):
        assert remedy in pair["remedy"]


def test_it_describes_this_machine():
    report = info()

    assert report["ucx"] in run("ucx_info", "-v").stdout
    assert re.fullmatch(r"1\.\d+\.\d+", report["loader"])
    assert re.match(r"\d+\.\d+\.\d+", report["drivers"][0]["version"])
    assert report["plugin"]["loaded"]
    assert report["plugin"]["path"].startswith(f"{MODULES}/libuct_ze.so")
    assert report["simulated"] == (DRIVER != "system")
    assert "check" not in report

    devices = report["devices"]
    assert len({device["uuid"] for device in devices}) == len(devices) > 0
    assert len(report["peers"]) == len(devices) ** 2
    for device in devices:
        assert re.fullmatch(r"\w{4}:\w\w:\w\w\.\d", device["pci"])
        assert {engine["kind"] for engine in device["engines"]} == {"compute", "copy"}
        if DRIVER != "system" or device["free_bytes"] is not None:
            assert 0 < device["free_bytes"] <= device["total_bytes"]


def test_check_copies_directly_between_all_pairs():
    report = info("--check")
    pairs, count = report["check"]["pairs"], len(report["devices"])

    assert by_pair(pairs, "result", "fd_route") == {
        (a, b): "direct socket" for a in range(count) for b in range(count)
    }
    for pair in pairs:
        assert_right_bytes(pair, "direct")
        gathered = [copy["work"] for copy in pair["copies"] if copy["gather"]]
        assert gathered == ([] if DRIVER == "intel" else ["scattered"] * 2)
        if DRIVER in ("host", "intel") and pair["from"] != pair["to"]:
            assert_relayed_for_compression(pair["masked"])
        elif DRIVER != "system":
            assert_right_bytes(pair["masked"], "direct")


@pytest.mark.skipif(DRIVER not in ("host", "intel"), reason="it needs two Arc cards")
def test_the_debug_log_changes_no_verdict():
    # That level once made UCX wait for its own topology lock.
    pairs = check("--timeout", "30", env={"UCX_LOG_LEVEL": "debug"})
    runs = masked(pairs)

    assert results(pairs) == all_direct_but({})
    assert results(runs) == all_direct_but({(0, 1): "fallback", (1, 0): "fallback"})
    assert_relayed_for_compression(runs[1, 0])


@pytest.mark.skipif(DRIVER != "intel", reason="it needs the emulated kernel")
@pytest.mark.parametrize("decompresses", [0, 1])
def test_the_remedy_for_compression_works(decompresses):
    env = {**UNCOMPRESSED, "XE_EMULATION_DECOMPRESS": decompresses}

    assert results(masked(check(env=env))) == all_direct_but({})


@pytest.mark.skipif(DRIVER != "intel", reason="it needs the emulated kernel")
def test_on_a_linux_that_decompresses_a_second_card_is_no_remedy():
    pair = check(env={"XE_EMULATION_DECOMPRESS": 1}, status=1)[0, 1]

    assert pair["result"] == "fallback"
    assert "RenderCompressedBuffersEnabled=0" in pair["remedy"]
    assert "ZE_AFFINITY_MASK" not in pair["remedy"]


@once
def test_an_old_drivers_compression_is_told_by_the_owner():
    pair = check("--gpus", "1", env=machine(ZE_SIM_HANDLE="opaque-0"))[1, 1]

    assert pair["result"] == "direct"
    assert_relayed_for_compression(pair["masked"])


@once
def test_wrong_bytes_only_under_masks_fail_the_check(tmp_path):
    source = """
        #include <dlfcn.h>
        #include <stdlib.h>
        void *ucp_put_nbx(void *ep, void *from, long size, long to, void *key, void *op)
        {
            __typeof__(&ucp_put_nbx) next = dlsym(RTLD_NEXT, __func__);
            return next(ep, from, size - !!getenv("ZE_AFFINITY_MASK"), to, key, op);
        }"""
    short = compile_c(source, tmp_path / "short.so", *SHARED, "-ldl")

    pair = check("--gpus", "0", env=machine(LD_PRELOAD=short), status=1)[0, 0]

    assert (pair["result"], pair["masked"]["result"]) == ("direct", "corrupt")


@once
def test_one_visible_gpu_needs_no_masked_run():
    assert masked(check(env=machine(ZE_AFFINITY_MASK=1))) == {(0, 0): None}


def test_the_text_has_the_bandwidth_and_the_route_that_was_used():
    env = {"UCX_ZE_IPC_FD_ROUTE": "pidfd", "UCX_TLS": "sm,self,ze"}

    text = run("ucx_ze_info", "--check", "--gpus", "0", env=env).stdout

    assert re.search(
        r"^GPU0 > GPU0 +get( +[\d.]+\*?){3} +pidfd +direct$", text, re.MULTILINE
    )
    assert text.count("simulated") == (0 if DRIVER == "system" else 2)
    assert text.endswith("OK: every pair moved the right bytes.\n")


@pytest.mark.skipif(DRIVER != "intel", reason="it needs the emulated kernel")
def test_a_gpu_that_copies_nothing_does_not_pass():
    pairs = check("--gpus", "0", env={"XE_EMULATION_NO_COPY": 1}, status=1)

    assert results(pairs) == {(0, 0): "corrupt"}


@pytest.mark.skipif(DRIVER != "intel", reason="it needs Intel's sysman")
def test_intels_sysman_answers_where_no_extension_is_listed(tmp_path):
    source = """
        int zeDriverGetExtensionProperties(void *driver, int *count, void *list)
        { return *count = 0; }"""
    older = compile_c(source, tmp_path / "older.so", *SHARED)
    env = {"LD_PRELOAD": f"{os.environ['LD_PRELOAD']}:{older}"}

    devices = info(env=env)["devices"]

    assert [(d["free_bytes"], d["total_bytes"]) for d in devices] == [
        (12 * GIB,) * 2
    ] * 2


@once
@pytest.mark.parametrize("hierarchy", ["FLAT", "COMPOSITE", "COMBINED"])
def test_arc_cards_are_alike_in_each_hierarchy(hierarchy):
    report = info(env=machine("arc", ZE_FLAT_DEVICE_HIERARCHY=hierarchy))

    assert report["devices"][1] == {
        "ordinal": 1,
        "driver": 0,
        "name": "GPU1",
        "model": "Software GPU in host memory",
        "uuid": "73696d00-0000-0000-e100-000000000000",
        "pci": "0000:e1:00.0",
        "free_bytes": 24 * GIB,
        "total_bytes": 24 * GIB,
        "engines": [{"kind": "compute", "count": 1}, {"kind": "copy", "count": 1}],
        "subdevices": [],
    }
    assert by_pair(report["peers"], "access", "link", "bytes_per_s") == {
        (0, 0): "True same_device None",
        (0, 1): "True pcie 31507692307",
        (1, 0): "True pcie 31507692307",
        (1, 1): "True same_device None",
    }


@once
@pytest.mark.parametrize("hierarchy", ["FLAT", "COMBINED"])
def test_pvc_tiles_are_root_devices(hierarchy):
    report = info(env=machine("pvc", ZE_FLAT_DEVICE_HIERARCHY=hierarchy))
    devices = report["devices"]
    links = by_pair(report["peers"], "link", "bytes_per_s")

    assert [(d["pci"], d["uuid"][-2:], d["total_bytes"]) for d in devices] == [
        (f"0000:e{card}:00.0", tile, 64 * GIB)
        for card in range(6)
        for tile in ("01", "02")
    ]
    assert [engine["count"] for engine in devices[0]["engines"]] == [1, 1, 7]
    assert [links[2, to] for to in range(1, 5)] == [
        "xe_link 26000000000",
        "same_device None",
        "tiles None",
        "xe_link 26000000000",
    ]


@once
def test_pvc_cards_have_their_tiles_below_them():
    env = machine("pvc", ZE_FLAT_DEVICE_HIERARCHY="COMPOSITE", ZE_SIM_NO_PEER="0>2")
    report = info(env=env)
    tiles = report["devices"][5]["subdevices"]
    text = run("ucx_ze_info", env=env).stdout

    assert [device["total_bytes"] for device in report["devices"]] == [128 * GIB] * 6
    assert [
        (tile["name"], tile["uuid"][-2:], tile["total_bytes"]) for tile in tiles
    ] == [
        ("GPU5.0", "01", 64 * GIB),
        ("GPU5.1", "02", 64 * GIB),
    ]
    assert (
        f"\n  GPU5.1: {tiles[1]['model']}, driver 0\n    UUID     {tiles[1]['uuid']}"
        in text
    )
    assert re.search(r"^GPU0 +self +XeLink 52 +NO +XeLink 52", text, re.MULTILINE)
    assert re.search(r"^GPU2 +PCIe 63 +XeLink 52 +self", text, re.MULTILINE)


@once
@pytest.mark.parametrize(
    ("hierarchy", "users_mask", "masks"),
    [
        ("FLAT", "", {2: "2", 3: "3"}),
        ("COMPOSITE", "", {0: "0", 5: "5"}),
        ("COMBINED", "10,99,1,0", {1: "1", 2: "10"}),
        ("COMPOSITE", "4.0,2.1,4.1", {0: "2.1", 1: "4.0,4.1"}),
    ],
    ids=["tiles_of_one_card", "cards", "tiles_of_two_cards", "tile_and_card"],
)
def test_check_passes_on_pvc_and_masks_the_right_gpus(hierarchy, users_mask, masks):
    env = machine(
        "pvc", ZE_FLAT_DEVICE_HIERARCHY=hierarchy, ZE_AFFINITY_MASK=users_mask
    )

    pairs = check("--gpus", ",".join(map(str, masks)), env=env)

    assert results(pairs) == {(a, b): "direct" for a in masks for b in masks}
    for (a, b), pair in masked(pairs).items():
        assert (pair["from_mask"], pair["to_mask"]) == (masks[a], masks[b])
        assert pair["result"] == "direct"


@pytest.fixture(scope="module")
def holder(tmp_path_factory):
    """Runs a command while it holds 1 GiB on the fourth GPU."""
    source = """
        #include <level_zero/ze_api.h>
        #include <stdlib.h>
        int main(int argc, char **argv) {
            ze_context_desc_t plain = {ZE_STRUCTURE_TYPE_CONTEXT_DESC};
            ze_device_mem_alloc_desc_t desc = {ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
            uint32_t one = 1, four = 4;
            ze_driver_handle_t driver;
            ze_device_handle_t gpus[4];
            ze_context_handle_t context;
            void *held;
            return zeInit(0) || zeDriverGet(&one, &driver) ||
                   zeDeviceGet(driver, &four, gpus) ||
                   zeContextCreate(driver, &plain, &context) ||
                   zeMemAllocDevice(context, &desc, 1 << 30, 0, gpus[3], &held) ||
                   system(argv[1]);
        }"""
    flags = run("pkg-config", "--cflags", "--libs", "level-zero").stdout.split()
    return compile_c(source, tmp_path_factory.mktemp("holder") / "holder", *flags)


@once
@pytest.mark.parametrize("mode", ["extension", "sysman"])
@pytest.mark.parametrize(
    ("view", "free_gib"),
    [
        ("ZE_FLAT_DEVICE_HIERARCHY=FLAT", [64, 64, 64, 63, 64, 64]),
        ("ZES_ENABLE_SYSMAN=1", [64, 64, 64, 63, 64, 64]),
        ("ZE_FLAT_DEVICE_HIERARCHY=COMBINED ZE_AFFINITY_MASK=3,4", [63, 64]),
        ("ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE", [128, 64, 64, 127, 64, 63, 128, 64, 64]),
    ],
)
def test_another_process_lowers_free_memory_on_its_tile(
    holder, tmp_path, mode, view, free_gib
):
    env = machine(
        "pvc", ZE_SIM_GPUS=3, ZE_SIM_MEMORY_INFO=mode, ZE_SIM_STATE=tmp_path / "state"
    )

    report = json.loads(run(holder, f"{view} ucx_ze_info --json", env=env).stdout)

    devices = [
        part for root in report["devices"] for part in (root, *root["subdevices"])
    ]
    assert [device["free_bytes"] / GIB for device in devices] == free_gib


@once
@pytest.mark.parametrize("mode", ["denied", "none"])
def test_free_memory_is_unknown_and_never_zero(mode):
    env = machine(ZE_SIM_MEMORY_INFO=mode)

    devices = info(env=env)["devices"]

    assert [(d["free_bytes"], d["total_bytes"]) for d in devices] == [
        (None, 24 * GIB)
    ] * 2
    assert "free unknown, total 24.00 GiB" in run("ucx_ze_info", env=env).stdout


@once
@pytest.mark.parametrize(
    ("function", "field"),
    [
        ("zeDeviceGetMemoryProperties", "total_bytes"),
        ("zesDeviceGetProperties", "free_bytes"),
        ("zesDeviceEnumMemoryModules", "free_bytes"),
        ("zesMemoryGetProperties", "free_bytes"),
        ("zeDevicePciGetPropertiesExt", "pci"),
    ],
)
def test_a_query_that_fails_gives_null(function, field):
    env = machine(
        ZE_SIM_MEMORY_INFO="sysman" if field == "free_bytes" else "extension",
        ZE_SIM_FAIL_FUNCTION=function,
        ZE_SIM_FAIL_CALL=1,
        ZE_SIM_FAIL_LASTING=1,
    )

    assert [device[field] for device in info(env=env)["devices"]] == [None, None]


@once
def test_a_users_own_sysman_setting_keeps_zes_init_away(tmp_path):
    source = "#include <unistd.h>\nint zesInit(int flags) { _exit(7); }"
    trap = compile_c(source, tmp_path / "trap.so", *SHARED)
    env = machine(ZE_SIM_MEMORY_INFO="sysman", LD_PRELOAD=trap)

    assert info(env=env | {"ZES_ENABLE_SYSMAN": 1})["error"] is None
    assert "exited with status 7" in info(env=env, status=1)["error"]


@once
def test_a_corrupting_pair_is_named_and_its_remedy_works():
    env = machine(ZE_SIM_CORRUPT="1>0")

    text = run("ucx_ze_info", "--check", env=env, status=1).stdout

    assert re.search(
        r"^GPU1 > GPU0 +get( +[\d.]+\*?){3} +socket +corrupt \(relayed\)$",
        text,
        re.MULTILINE,
    )
    assert "direct copies delivered wrong bytes in the plugin's test" in text
    assert re.findall(r"^GPU. > GPU. +get .*  (.+)$", text, re.MULTILINE) == [
        *("direct", "direct", "corrupt (relayed)", "direct"),
        *("direct", "fallback (relayed)", "corrupt (relayed)", "direct"),
    ]
    assert "compression keeps 1 of 4 pairs from being direct" in text
    assert "GPU1 (0000:e1:00.0) > GPU0 (0000:e0:00.0): corrupt" in text
    assert f"\nUCX_ZE_STAGE_PAIRS={BOTH_CARDS}\n" in text
    assert text.endswith("FAILED: 1 of 4 pairs.\n")

    pairs = check(env=env | {"UCX_ZE_STAGE_PAIRS": BOTH_CARDS})

    assert results(pairs) == all_direct_but({(0, 1): "staged", (1, 0): "staged"})
    assert_right_bytes(pairs[1, 0], "relayed")


@once
def test_a_pair_that_corrupts_only_under_the_kernel_is_named_at_any_log_level():
    env = machine(ZE_SIM_CORRUPT="1>0", ZE_SIM_CORRUPT_ONLY="kernel", **UNCOMPRESSED)

    pairs = check(env=env | {"UCX_LOG_LEVEL": "error"}, status=1)
    bad = pairs[1, 0]

    assert results(pairs) == all_direct_but({(1, 0): "corrupt"})
    assert results(masked(pairs)) == results(pairs)
    assert (bad["cause"], bad["remedy"]) == ("kernel_test_copy", "UCX_ZE_IPC_GATHER=n")
    assert_right_bytes(bad, "direct")
    assert not any(copy["gather"] for copy in bad["copies"])


@once
@pytest.mark.parametrize("value", ["all", "0:E1:0.0/0:E0:0.0"])
def test_staging_may_be_asked_for_in_a_file(tmp_path, value):
    (tmp_path / "ucx.conf").write_text(f"UCX_ZE_STAGE_PAIRS={value}\n")

    pairs = check(env=machine(UCX_CONFIG_DIR=tmp_path))

    assert results(pairs) == all_direct_but({(0, 1): "staged", (1, 0): "staged"})


@once
def test_the_remedy_keeps_the_pairs_that_are_staged_already():
    staged = "0000:e2:00.0/0000:e0:00.0"
    env = machine(ZE_SIM_GPUS=3, ZE_SIM_CORRUPT="0>1,1>0", UCX_ZE_STAGE_PAIRS=staged)

    report = info("--check", "--gpus", "0,1", env=env, status=1)["check"]

    assert report["setting"] == f"UCX_ZE_STAGE_PAIRS={staged},{BOTH_CARDS}"
    for pair in report["pairs"][1:3]:
        assert (pair["result"], pair["cause"]) == ("corrupt", "test_copy")
        assert pair["remedy"] == f"UCX_ZE_STAGE_PAIRS={BOTH_CARDS}"
        assert_right_bytes(pair, "relayed")


@once
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("ZE_SIM_NO_PEER", "no peer access"), ("ZE_SIM_NO_IMPORT", "refused the import")],
)
def test_a_pair_that_falls_back_is_named_and_the_others_stay_direct(fault, cause):
    pairs = check(env=machine(**{fault: "0>1"}), status=1)
    bad = pairs[0, 1]

    assert results(pairs) == all_direct_but({(0, 1): "fallback"})
    assert_right_bytes(bad, "relayed")
    assert cause in bad["reason"]
    assert ("IOMMU" in bad["remedy"]) == (fault == "ZE_SIM_NO_PEER")
    assert bad["remedy"].endswith(f"UCX_ZE_STAGE_PAIRS={BOTH_CARDS}")


@once
def test_wrong_bytes_that_the_plugins_test_misses_are_found():
    # The gather kernel later moves blocks of this size rightly.
    env = machine(ZE_SIM_IGNORED_COPY_SIZE=2048)

    pairs = check(env=env, status=1)

    for pair in pairs.values():
        assert (pair["result"], pair["cause"]) == ("corrupt", None)
        assert pair["reason"] == "direct copies delivered wrong bytes"
    assert pairs[0, 1]["remedy"] == f"UCX_ZE_STAGE_PAIRS={BOTH_CARDS}"


@once
def test_a_copy_that_does_nothing_is_found():
    env = machine(ZE_SIM_IGNORED_COPY_SIZE=4096)

    pair = check("--gpus", "0", env=env, status=1)[0, 0]
    text = run("ucx_ze_info", "--check", "--gpus", "0", env=env, status=1).stdout

    assert pair["result"] == "corrupt"
    assert [
        (c["work"], c["bytes_per_s"]) for c in pair["copies"] if not c["verified"]
    ] == [("small", None)] * 2
    assert pair["remedy"].startswith("UCX_ZE_STAGE_PAIRS cannot help")
    assert re.search(r"^GPU0 > GPU0 +get +WRONG .* corrupt$", text, re.MULTILINE)


@once
def test_stray_bytes_beside_gathered_blocks_blame_the_kernel(tmp_path):
    source = """
        #include <dlfcn.h>
        void *ucp_put_nbx(void *ep, void *from, long size, long to, void *key, void *op)
        {
            __typeof__(&ucp_put_nbx) next = dlsym(RTLD_NEXT, __func__);
            return next(ep, from, size + 8 * (size == 2048), to, key, op);
        }"""
    overrun = compile_c(source, tmp_path / "overrun.so", *SHARED, "-ldl")

    pair = check("--gpus", "0", env=machine(LD_PRELOAD=overrun), status=1)[0, 0]

    assert [copy["verified"] for copy in pair["copies"]] == [True] * 4 + [False, True]
    assert (pair["result"], pair["remedy"]) == ("corrupt", "UCX_ZE_IPC_GATHER=n")


@once
def test_a_lost_gpu_fails_each_pair_by_itself():
    pairs = check(env=machine(ZE_SIM_FATAL_COPY_SIZE=4096), status=1)

    assert list(results(pairs).values()) == ["failed"] * 4
    assert all("during a get of 4 KiB" in pair["reason"] for pair in pairs.values())
    assert "dmesg" in pairs[1, 1]["remedy"]


@once
def test_a_crash_hides_no_other_pair(tmp_path):
    source = f"""
        #include <dlfcn.h>
        #include <signal.h>
        #include <sys/stat.h>
        signed char ucp_ep_rkey_unpack(void *ep, void *key, void *rkey) {{
            __typeof__(&ucp_ep_rkey_unpack) next = dlsym(RTLD_NEXT, __func__);
            if (mkdir("{tmp_path}/crashed", 0700) == 0) raise(SIGKILL);
            return next(ep, key, rkey);
        }}"""
    crash = compile_c(source, tmp_path / "crash.so", *SHARED, "-ldl")

    pairs = check(env=machine(LD_PRELOAD=crash), status=1)

    assert results(pairs) == all_direct_but({(0, 0): "failed"})
    assert "exchange of the key, a process died of signal 9" in pairs[0, 0]["reason"]


@once
def test_a_pair_that_hangs_is_ended(tmp_path):
    source = "#include <unistd.h>\nvoid ucp_mem_map(void) { for (;;) pause(); }"
    hang = compile_c(source, tmp_path / "hang.so", *SHARED)

    pairs = check("--timeout", "0.1", env=machine(LD_PRELOAD=hang), status=1)

    assert list(results(pairs).values()) == ["hung"] * 4
    assert "--timeout" in pairs[0, 1]["remedy"]
    assert set(masked(pairs).values()) == {None}


def assert_not_loaded(env, state, reason, remedy):
    report = info("--check", env=machine(**env), status=1)
    plugin = report["plugin"]

    assert (plugin["loaded"], plugin["state"]) == (False, state)
    assert reason in plugin["reason"]
    assert remedy in plugin["remedy"]
    assert report["check"] == dict(passed=False, setting=None, notes=[], pairs=[])
    assert len(report["devices"]) == (0 if state == "no_gpu" else 2)


@once
@pytest.mark.parametrize(
    ("variable", "state", "reason", "remedy"),
    [
        ("UCX_PLUGIN_PATH=", "not_found", "is not set", "Set UCX_PLUGIN_PATH"),
        ('UCX_PLUGIN_PATH=/"é\t\\', "not_found", '=/"é\t\\', "Set UCX_PLUGIN_PATH"),
        ("UCX_MODULES=^ze", "ruled_out", "UCX_MODULES=^ze", "Unset UCX_MODULES"),
        ("UCX_MODULES=cma", "ruled_out", "UCX_MODULES=cma", "Unset UCX_MODULES"),
        ("UCX_TLS=tcp", "ruled_out", "UCX_TLS=tcp leaves out ze_copy", "Unset UCX_TLS"),
        ("UCX_TLS=^ze_ipc", "ruled_out", "leaves out ze_ipc", "Unset UCX_TLS"),
        ("UCX_ZE_IPC_BATCH_SIZE=0", "failed", "BATCH_SIZE", "Correct the setting"),
        ("UCX_ZE_IPC_FD_ROUTE=sock", "failed", "IPC_FD_ROUTE must", "Correct the"),
        ("UCX_ZE_STAGE_PAIRS=0/1", "failed", "STAGE_PAIRS", "Correct the setting"),
        ("ZE_SIM_GPUS=0", "no_gpu", "finds no GPU", "libze_intel_gpu"),
        ("ZE_AFFINITY_MASK=7", "no_gpu", "MASK=7", "Unset ZE_AFFINITY_MASK"),
    ],
)
def test_it_names_the_variable_that_keeps_the_plugin_away(
    variable, state, reason, remedy
):
    assert_not_loaded(dict([variable.split("=")]), state, reason, remedy)


@once
def test_the_check_blames_ucps_old_protocols_and_not_the_gpu():
    pair = check("--gpus", "0", env=machine(UCX_PROTO_ENABLE="n"), status=1)[0, 0]

    for one_run in (pair, pair["masked"]):
        assert one_run["result"] == "failed"
        assert "UCX_PROTO_ENABLE=n" in one_run["reason"]
        assert one_run["remedy"] == "Unset UCX_PROTO_ENABLE."


@once
def test_a_module_that_lacks_a_library(tmp_path):
    library = compile_c("int gone;", tmp_path / "libgone.so", *SHARED)
    links = ["-Wl,--no-as-needed", f"-L{tmp_path}", "-lgone"]
    compile_c("int unused;", tmp_path / "libuct_ze.so.0", *SHARED, *links)
    library.unlink()

    env = {"UCX_PLUGIN_PATH": tmp_path}
    assert_not_loaded(env, "dlopen_failed", "libgone.so", "LD_LIBRARY_PATH")


@once
def test_a_module_with_the_wrong_ending(tmp_path):
    shutil.copy(MODULES / "libuct_ze.so", tmp_path)

    env = {"UCX_PLUGIN_PATH": tmp_path}
    assert_not_loaded(env, "not_found", "no libuct_ze.so.0 in", "UCX_PLUGIN_PATH")


@once
def test_ucxs_own_module_in_our_place(tmp_path):
    links = ["-Wl,--no-as-needed", f"-L{RUNTIME}/lib", "-lucs"]
    other = compile_c("int unused;", tmp_path / "libuct_ze.so.0", *SHARED, *links)

    env = {"UCX_PLUGIN_PATH": f"{tmp_path}:{MODULES}"}
    assert_not_loaded(env, "other_module", str(other), "must come first")


@once
def test_an_unsupported_ucx(tmp_path):
    source = """
        void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release)
        { *major = 1; *minor = 99; *release = 0; }"""
    links = ["-Wl,--no-as-needed", f"-L{RUNTIME}/lib", "-lucs"]
    ucp = compile_c(source, tmp_path / "libucp-next.so", *SHARED, *links)

    assert_not_loaded({"LD_PRELOAD": ucp}, "unsupported_ucx", "UCX 1.99", "UCX 1.22")


@once
def test_the_text_says_why_nothing_was_checked():
    text = run("ucx_ze_info", "--check", env=machine(UCX_TLS="tcp"), status=1).stdout

    assert (
        "NOT WORKING: UCX_TLS=tcp leaves out ze_copy\nRemedy    Unset UCX_TLS" in text
    )
    assert "FAILED: no pair was checked" in text


@once
@pytest.mark.parametrize(
    "options",
    [
        "--nonsense",
        "word",
        "--json=1",
        "--gpus 0",
        "--check --gpus",
        "--check --gpus=",
        "--check --gpus 0,",
        "--check --gpus -1",
        "--check --gpus 2",
        "--check --gpus 64",
        "--timeout 0",
        "--timeout nan",
        "--timeout 1s",
        "--pid 0",
        "--pid 1x",
        "--pid 1 --check",
        "--pid 1 --watch=0",
        "--pid 1 --json --prometheus",
        "--watch",
        "--prometheus",
    ],
)
def test_a_bad_option_gives_the_usage(options):
    result = run("ucx_ze_info", *options.split(), env=machine(), status=2)

    assert result.stdout == ""
    assert "Usage: ucx_ze_info" in result.stderr
