# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The same binaries on Debian's UCX 1.23, which ships ze modules of its own."""

import json
import re
import sys

import pytest
from helpers import GTEST, MODULES, ROOT, list_cases, needs_ucx_1_23, run

pytestmark = needs_ucx_1_23

ON_1_23 = [ROOT / "buildlib/run", "--ucx", "1.23"]
BENCH = ["ucx_ze_bench", "--json", "--paths", "ze_ipc", "--sizes", "4k"]
BENCH += ["--blocks", "1000", "--large", "4m", "--seconds", "0"]


def test_our_modules_take_the_place_of_ucxs_own():
    env = {"LD_DEBUG": "files"}

    result = run(*ON_1_23, "ucx_info", "-v", "-d", "-w", "-u", "t", env=env)

    loaded = re.findall(r"calling init: (\S+_ze\.so\.0)", result.stderr)
    assert "Library version: 1.23." in result.stdout
    assert len(list(ROOT.glob(".build/ucx-1.23/**/lib*_ze.so.0"))) == 3
    assert sorted(loaded) == [f"{MODULES}/lib{n}_ze.so.0" for n in ("ucm", "uct")]
    for name in ["Transport: ze_copy", "Transport: ze_ipc", "Component: ze_cpy"]:
        assert result.stdout.count(name) == 1


def test_the_benchmark_goes_direct():
    report = json.loads(run(*ON_1_23, *BENCH, "--sgl").stdout)

    assert [row["op"] for row in report["results"] if row["sgl"]] == ["put"]
    assert report["ucx"].startswith("1.23.")
    assert {(row["transport"], row["verified"]) for row in report["results"]} == {
        ("ze_ipc", True)
    }


def test_the_benchmark_fails_if_ucp_takes_a_scatter_list_apart():
    options = ["--sgl", "--ops", "put"]
    env = {"UCX_PROTOS": "^put/sgl/offload"}

    result = run(*ON_1_23, *BENCH, *options, env=env, status=1)

    rows = json.loads(result.stdout)["results"]
    assert [row["transport"] for row in rows[:2]] == ["ze_ipc", "mixed"]


@pytest.mark.parametrize(
    "suite",
    ["ucp", "fallback", "ipc_ep", "events", "host_only", "uct_api", "nic"]
    + ["lifetime", "deregistration", "staged"],
)
def test_suite(suite):
    large = [case for case, needs in list_cases().items() if "gibibytes" in needs]
    cases = f"--gtest_filter={suite}.*:-{':'.join(large)}"

    result = run(*ON_1_23, GTEST, cases, env={"UCX_MODULES": "^cuda"})

    assert re.search(r"\[  PASSED  \] [1-9]", result.stdout)


@pytest.mark.parametrize("ucx", ["1.22", "1.23"])
@pytest.mark.parametrize("hooks", ["bistro", "none"])
def test_staging_works_whether_or_not_ucps_registration_cache_starts(ucx, hooks):
    cases = "fallback.every_pair_of_memory_types_gives_*:fallback.a_bad_get_from_*"
    command = [GTEST, f"--gtest_filter={cases}:host_only.*itself"]
    env = {"UCX_MODULES": "^cuda", "UCX_MEM_MMAP_HOOK_MODE": hooks}

    result = run(ROOT / "buildlib/run", "--ucx", ucx, *command, env=env)

    assert "[  PASSED  ] 3 tests." in result.stdout


def test_memory_on_which_its_assertions_would_abort_is_refused():
    perftest = ["ucx_perftest", "-l", "-t", "tag_bw", "-n", "10", "-m", "ze-host"]

    result = run(*ON_1_23, *perftest, status=255)

    assert "this UCX has assertions, and would abort" in result.stdout


def test_perftest():
    """Debian's has assertions, which move what a UCT test gives our allocator."""
    pytest = [sys.executable, "-m", "pytest", "-q", ROOT / "test/test_perftest.py"]

    result = run(*ON_1_23, *pytest, "-k", "over_ze_ipc or uct")

    assert re.search(r"(?m)^\d\d passed, 0 failed, 0 skipped", result.stdout)
