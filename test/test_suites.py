"""Runs each googletest case in the set-ups that tell something new."""

import re

import pytest
from helpers import DRIVER, OBJ, WITH_COMPILER, run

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

# No process of these reaches a normal exit, where the leak check reports.
END_ABRUPTLY = {
    "contract.a_gpu_fault_shows_in_the_device_and_never_in_the_event",
    "fallback.a_failed_staging_copy_never_passes_for_data",
}

# These choose the software driver themselves, so another driver adds nothing.
ONE_DRIVER = re.compile(r"once_|software_driver\.|large\..*_several_engines")

# These choose their own GPUs or way out, or their size is their point.
ONE_SETUP = re.compile(
    r"(compression|containers|exit|fork|host_only|large|model|peers|residency|threads|topology)\."
    r"|.*(gib|thousand_(gets|pieces)|4096_pieces)"
)


# On Intel's driver, these need its compiler.
COMPUTE = re.compile(r"(gather|guest|kernel_contract)\.")


def setups_of(case):
    if ONE_DRIVER.match(case):
        return [] if DRIVER == "intel" else ["all_gpus"]
    return ["all_gpus"] if ONE_SETUP.match(case) else SETUPS


def list_cases():
    suite = ""
    for line in run(GTEST, "--gtest_list_tests").stdout.splitlines():
        if re.fullmatch(r"\w+\.", line):
            suite = line
        elif line.startswith("  "):
            yield suite + line.strip()


@pytest.mark.parametrize(
    ("setup", "case"),
    [(setup, case) for case in list_cases() for setup in setups_of(case)],
)
def test_case(setup, case):
    # UCX's CUDA modules would claim the cuda driver's memory as their own.
    env = {"UCX_MODULES": "^cuda", **SETUPS[setup]}

    wrapper = WITH_COMPILER if DRIVER == "intel" and COMPUTE.match(case) else []

    result = run(*wrapper, GTEST, f"--gtest_filter={case}", env=env)

    skipped = re.search(r": Skipped\n(.*)", result.stdout)
    if skipped:
        pytest.skip(skipped[1])
    assert "[  PASSED  ] 1 test." in result.stdout
    if setup == "validated" and case not in END_ABRUPTLY:
        assert "Check balance of create/destroy calls" in result.stderr
        assert "LEAK" not in result.stderr
