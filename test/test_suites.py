"""Runs each googletest case in the set-ups that it says it needs."""

import re

import pytest
from helpers import DRIVER, GTEST, WITH_COMPILER, list_cases, run

SETUPS = {
    "all_gpus": {},
    "one_gpu_each": {"ZE_TEST_ONE_GPU_EACH": "1"},
    "validated": {
        "ZE_ENABLE_VALIDATION_LAYER": "1",
        "ZE_ENABLE_PARAMETER_VALIDATION": "1",
        "ZEL_ENABLE_BASIC_LEAK_CHECKER": "1",
    },
}

CASES = list_cases()


def setups_of(needs):
    if "one_driver" in needs:
        return [] if DRIVER == "intel" else ["all_gpus"]
    return ["all_gpus"] if "one_setup" in needs else SETUPS


@pytest.mark.parametrize(
    ("setup", "case"),
    [(setup, case) for case, needs in CASES.items() for setup in setups_of(needs)],
)
def test_case(setup, case):
    # UCX's CUDA modules would claim the cuda driver's memory as their own.
    env = {"UCX_MODULES": "^cuda", **SETUPS[setup]}
    wrapper = WITH_COMPILER if DRIVER == "intel" and "compute" in CASES[case] else []

    result = run(*wrapper, GTEST, f"--gtest_filter={case}", env=env)

    skipped = re.search(r": Skipped\n(.*)", result.stdout)
    if skipped:
        pytest.skip(skipped[1])
    assert "[  PASSED  ] 1 test." in result.stdout
    if setup == "validated" and "ends_abruptly" not in CASES[case]:
        assert "Check balance of create/destroy calls" in result.stderr
        # The layer counts the end of a context from zeContextCreateEx, which pins a
        # relay's buffer, but not its start.
        assert "LEAK" not in re.sub(
            r"(zeContextDestroy.*)LEAK = -", r"\1", result.stderr
        )
