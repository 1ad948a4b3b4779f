"""Runs each googletest case in each set-up."""

import re

import pytest
from helpers import OBJ, run

GTEST = OBJ / "ze_gtest"

SETUPS = {
    "all_gpus": {},
    "one_gpu_each": {"ZE_TEST_ONE_GPU_EACH": "1"},
    "validated": {
        "ZE_ENABLE_VALIDATION_LAYER": "1",
        "ZE_ENABLE_PARAMETER_VALIDATION": "1",
        "ZEL_ENABLE_BASIC_LEAK_CHECKER": "1",
    },
}


def list_cases():
    suite = ""
    for line in run(GTEST, "--gtest_list_tests").stdout.splitlines():
        if re.fullmatch(r"\w+\.", line):
            suite = line
        elif line.startswith("  "):
            yield suite + line.strip()


@pytest.mark.parametrize("case", list(list_cases()))
@pytest.mark.parametrize("setup", SETUPS)
def test_case(setup, case):
    result = run(GTEST, f"--gtest_filter={case}", env=SETUPS[setup])

    skipped = re.search(r": Skipped\n(.*)", result.stdout)
    if skipped:
        pytest.skip(skipped[1])
    assert "[  PASSED  ] 1 test." in result.stdout
    if setup == "validated":
        assert "Check balance of create/destroy calls" in result.stderr
        assert "LEAK" not in result.stderr
