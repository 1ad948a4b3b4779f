# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""What only the run on Intel's driver can show."""

import json
from collections import Counter

import pytest
from helpers import GTEST, OBJ, WITH_COMPILER, on_gpus, run
from test_nixl import check_direct, transfers

BENCH = ["ucx_ze_bench", "--json", "--paths", "ze_ipc", "--sizes", "4k"]
BENCH += ["--blocks", "1000", "--large", "1m", "--seconds", "0"]
GATHER = {"UCX_ZE_IPC_GATHER": "y", "UCX_ZE_IPC_GATHER_WAIT": "20s"}
RACES = {"XE_EMULATION_REPORT_RACES": 1}
NO_KERNEL = {"UCX_ZE_IPC_GATHER": "n"}


@pytest.mark.parametrize("device", ["pvc", "bmg"])
@pytest.mark.parametrize("kernel", ["gather", "pack", "reduce"])
def test_intels_compiler_builds_the_kernel(kernel, device, tmp_path):
    ocloc = ["ocloc", "compile", "-spirv_input", "-file", OBJ / f"{kernel}.spv"]

    run(*WITH_COMPILER, *ocloc, "-device", device, cwd=tmp_path)

    (binary,) = tmp_path.glob("*.bin")
    assert f".text.uct_ze_{kernel}".encode() in binary.read_bytes()


@pytest.mark.parametrize(
    ("gpus", "env"),
    [
        ("b580,b580", {}),
        ("max", {"ZE_FLAT_DEVICE_HIERARCHY": "FLAT", **RACES}),
        ("max,max", {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE", **RACES}),
    ],
    ids=["arc_b", "max_flat", "max_composite"],
)
def test_small_blocks_go_through_the_kernel(gpus, env):
    result = run(*on_gpus(gpus), *WITH_COMPILER, *BENCH, env=GATHER | env)

    rows = json.loads(result.stdout)["results"]
    scattered = [row for row in rows if row["work"] == "scattered"]
    assert {row["op"] for row in scattered if row["gather"]} == {"get", "put"}
    assert all(row["verified"] and row["transport"] == "ze_ipc" for row in rows)
    assert "xe emulation" not in result.stderr


@pytest.mark.parametrize(
    ("wrapper", "env", "reason"),
    [
        ([], {}, "could not build it"),
        (WITH_COMPILER, {"XE_EMULATION_NO_GATHER": 1}, "failed its check"),
        ([*on_gpus("a770"), *WITH_COMPILER], {}, "the driver may crash"),
    ],
    ids=["without_compiler", "kernel_copies_nothing", "arc_a"],
)
def test_a_kernel_that_cannot_run_leaves_copy_engines_in_charge(wrapper, env, reason):
    result = run(*wrapper, *BENCH, env={**GATHER, **env})

    assert result.stderr.count(reason) == 1
    for row in json.loads(result.stdout)["results"]:
        assert row["verified"] and not row["gather"]
        assert row["transport"] == "ze_ipc"


@pytest.mark.parametrize("operation", ["get", "put", "send"])
def test_transfer_tests_fail_when_the_gpu_copies_nothing(operation):
    case = f"--gtest_filter=ucp.{operation}_is_right_at_odd_sizes_and_offsets"

    result = run(GTEST, case, env={"XE_EMULATION_NO_COPY": "1"}, status=1)

    assert " is wrong" in result.stdout


@pytest.mark.parametrize(
    ("env", "per_process"),
    [
        ({}, 1),
        ({"ZE_AFFINITY_MASK": 0}, 0),
        ({"NEOReadDebugKeys": 1, "EnableDeferBacking": 0}, 0),
    ],
    ids=["two_cards", "one_card", "backed_at_once"],
)
def test_the_drivers_probe_for_peers_exports_unbound_memory(env, per_process):
    result = run("ucx_ze_info", env={"XE_EMULATION_REPORT_UNBOUND": 1, **env})

    # Each line names its process, and the tool starts several.
    lines = Counter(
        line for line in result.stderr.splitlines() if "never bound" in line
    )
    assert all("export of 65536 bytes" in line for line in lines)
    assert max(lines.values(), default=0) == per_process


def test_the_plugin_binds_a_buffer_before_it_exports_it():
    env = {"XE_EMULATION_REPORT_UNBOUND": 1, "ZE_AFFINITY_MASK": 0}
    case = "--gtest_filter=ipc_md.an_untouched_buffer_can_be_exported"

    result = run(GTEST, case, env=env)

    assert "[  PASSED  ] 1 test." in result.stdout
    assert "never bound" not in result.stderr


def check_pairs(gpus, status=0):
    command = ["ucx_ze_info", "--json", "--check"]
    result = run(*on_gpus(gpus), *command, env=NO_KERNEL, status=status)

    assert "xe emulation" not in result.stderr
    pairs = json.loads(result.stdout)["check"]["pairs"]
    assert all(copy["verified"] for pair in pairs for copy in pair["copies"])
    return {(pair["from"], pair["to"]): pair for pair in pairs}


def test_an_arc_a_card_passes_the_check():
    assert check_pairs("a770")[0, 0]["result"] == "direct"


def test_two_cards_on_linuxs_own_i915_are_relayed():
    pair = check_pairs("a770,a770", status=1)[0, 1]

    assert {copy["path"] for copy in pair["copies"]} == {"relayed"}
    assert "Linux's own i915" in pair["remedy"]


def test_a_card_beside_an_integrated_gpu_passes_the_check():
    pairs = check_pairs("lunar-lake,b580")

    # The driver lists the card first.
    to_card = pairs.pop((1, 0))
    assert {pair["result"] for pair in pairs.values()} == {"direct"}
    assert (to_card["result"], to_card["cause"]) == ("fallback", "compression")
    assert "RenderCompressedBuffersEnabled=0" in to_card["remedy"]
    assert "ZE_AFFINITY_MASK" not in to_card["remedy"]


@pytest.mark.parametrize("gpus", ["a770", "lunar-lake,b580"])
def test_the_benchmark_moves_the_right_bytes_on_other_gpus(gpus):
    result = run(*on_gpus(gpus), *BENCH, env=NO_KERNEL)

    rows = json.loads(result.stdout)["results"]
    assert {row["op"] for row in rows} >= {"get", "put"}
    assert all(row["verified"] and row["transport"] == "ze_ipc" for row in rows)
    assert "xe emulation" not in result.stderr


def test_a_mask_that_names_a_tile_gets_the_hierarchy_as_its_remedy():
    info = [*on_gpus("max"), "ucx_ze_info", "--json"]
    env = {"ZE_AFFINITY_MASK": "0.1"}

    remedy = json.loads(run(*info, env=env, status=1).stdout)["plugin"]["remedy"]
    env["ZE_FLAT_DEVICE_HIERARCHY"] = "COMPOSITE"
    cured = json.loads(run(*info, env=env).stdout)

    assert "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE" in remedy
    assert len(cured["devices"]) == 1


@pytest.mark.parametrize("hierarchy", ["FLAT", "COMPOSITE"])
def test_nixl_moves_a_kv_cache_on_gpu_max(hierarchy):
    shape = 8, 512, 4096
    env = {"ZE_FLAT_DEVICE_HIERARCHY": hierarchy, **GATHER, **RACES}
    wrapper = [*on_gpus("max,max"), *WITH_COMPILER]

    result = transfers("--progress-thread", shape=shape, env=env, wrapper=wrapper)

    initiator = check_direct(result, shape=shape)["initiator"]
    assert initiator["kernel_launches"] == initiator["batches"]
    assert "xe emulation" not in result.stderr
