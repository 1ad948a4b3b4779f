# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Runs each googletest case in the set-ups that it says it needs."""

import re

import pytest
from helpers import (
    DRIVER,
    GTEST,
    HAS_OTHER_GPUS,
    WITH_COMPILER,
    list_cases,
    on_gpus,
    run,
)

SETUPS = {
    "all_gpus": {},
    "one_gpu_each": {"ZE_TEST_ONE_GPU_EACH": "1"},
    "validated": {
        "ZE_ENABLE_VALIDATION_LAYER": "1",
        "ZE_ENABLE_PARAMETER_VALIDATION": "1",
        "ZEL_ENABLE_BASIC_LEAK_CHECKER": "1",
    },
}

# On Intel's driver, the transfer suites also run on two GPU Max cards.
MAX_SETUPS = {
    "max_flat": {"ZE_FLAT_DEVICE_HIERARCHY": "FLAT"},
    "max_composite": {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"},
}
TRANSFER_SUITES = {
    "atomics",
    "copy_ep",
    "engine",
    "fallback",
    "gather",
    "guest",
    "ipc_cache",
    "ipc_ep",
    "model",
    "offsets",
    "one_process",
    "relay_kinds",
    "threads",
    "ucp",
    "virtual_memory",
}

CASES = list_cases()


def setups_of(case, needs):
    if "gpu_max" in needs:
        return ["max_composite" if DRIVER == "intel" else "all_gpus"]
    if "one_driver" in needs:
        return [] if DRIVER == "intel" else ["all_gpus"]

    setups = ["all_gpus"] if "one_setup" in needs else list(SETUPS)
    is_transfer = case.partition(".")[0] in TRANSFER_SUITES
    if DRIVER == "intel" and is_transfer and not needs & {"arc_b", "gibibytes"}:
        setups += MAX_SETUPS
    return setups


@pytest.mark.parametrize(
    ("setup", "case"),
    [
        (setup, case)
        for case, needs in CASES.items()
        for setup in setups_of(case, needs)
    ],
)
def test_case(setup, case):
    if "arc_b" in CASES[case] and HAS_OTHER_GPUS:
        pytest.skip("asserts the behaviour of two Arc B cards")
    # UCX's CUDA modules would claim the cuda driver's memory as their own.
    env = {"UCX_MODULES": "^cuda,gda,gdp", **(SETUPS | MAX_SETUPS)[setup]}
    wrapper = on_gpus("max,max") if setup in MAX_SETUPS else []
    if DRIVER == "intel" and "compute" in CASES[case]:
        wrapper += WITH_COMPILER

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
