"""What only the run on Intel's driver can show."""

import json
from collections import Counter

import pytest
from helpers import GTEST, OBJ, WITH_COMPILER, run

BENCH = ["ucx_ze_bench", "--json", "--paths", "ze_ipc", "--sizes", "4k"]
BENCH += ["--blocks", "1000", "--large", "1m", "--seconds", "0"]
GATHER = {"UCX_ZE_IPC_GATHER": "y", "UCX_ZE_IPC_GATHER_WAIT": "20s"}


@pytest.mark.parametrize("device", ["pvc", "bmg"])
def test_intels_compiler_builds_the_kernel(device, tmp_path):
    ocloc = ["ocloc", "compile", "-spirv_input", "-file", OBJ / "gather.spv"]

    run(*WITH_COMPILER, *ocloc, "-device", device, cwd=tmp_path)

    (binary,) = tmp_path.glob("*.bin")
    assert b".text.uct_ze_gather" in binary.read_bytes()


def test_small_blocks_go_through_the_kernel():
    result = run(*WITH_COMPILER, *BENCH, env=GATHER)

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
    ],
    ids=["without_compiler", "kernel_copies_nothing"],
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
