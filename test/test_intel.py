"""What only the run on Intel's driver can show."""

import json

import pytest
from helpers import OBJ, ROOT, run

WITH_COMPILER = ["env", "XE_EMULATION_COMPILER=1", ROOT / "buildlib/run"]
BENCH = ["ucx_ze_bench", "--json", "--paths", "ze_ipc", "--sizes", "4k"]
BENCH += ["--blocks", "1000", "--large", "1m", "--seconds", "0"]


@pytest.mark.parametrize("device", ["pvc", "bmg"])
def test_intels_compiler_builds_the_kernel(device, tmp_path):
    ocloc = ["ocloc", "compile", "-spirv_input", "-file", OBJ / "gather.spv"]

    run(*WITH_COMPILER, *ocloc, "-device", device, cwd=tmp_path)

    (binary,) = tmp_path.glob("*.bin")
    assert b".text.uct_ze_gather" in binary.read_bytes()


@pytest.mark.parametrize(
    ("wrapper", "reason"),
    [([], "could not build it"), (WITH_COMPILER, "failed its check")],
    ids=["without_compiler", "with_compiler"],
)
def test_a_kernel_that_cannot_run_leaves_copy_engines_in_charge(wrapper, reason):
    result = run(*wrapper, *BENCH, env={"UCX_ZE_IPC_GATHER": "y"})

    assert result.stderr.count(reason) == 1
    for row in json.loads(result.stdout)["results"]:
        assert row["verified"] and not row["gather"]
        assert row["transport"] == "ze_ipc"


@pytest.mark.parametrize("operation", ["get", "put", "send"])
def test_transfer_tests_fail_when_the_gpu_copies_nothing(operation):
    case = f"--gtest_filter=ucp.{operation}_is_right_at_odd_sizes_and_offsets"

    result = run(OBJ / "ze_gtest", case, env={"XE_EMULATION_NO_COPY": "1"}, status=1)

    assert " is wrong" in result.stdout
