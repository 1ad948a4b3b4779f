"""NIXL on memory from SYCL's allocator, whose frees UCX's memory hooks do not see."""

import pytest
from helpers import DRIVER, ROOT
from test_nixl import VLLM_OPTIONS, VLLM_SETTINGS, check_direct, python

pytestmark = pytest.mark.skipif(DRIVER == "cuda", reason="SYCL has not run on it")

POOLED = 2, 16, 4096  # SYCL and the driver keep small buffers, and reuse them
FREED = 2, 64, 65536


def sycl_transfers(shape, *options, env):
    client = ROOT / "test/clients/nixl_transfers.py"
    result = python("--with", "sycl", client, *shape, "--sycl", *options, env=env)
    return check_direct(result, shape=shape)


@pytest.mark.parametrize("adapter", [0, 1], ids=["first_adapter", "second_adapter"])
def test_each_transfer_reaches_the_new_allocation_after_a_free(adapter):
    env = {"SYCL_UR_USE_LEVEL_ZERO_V2": adapter}

    report = sycl_transfers(FREED, "--progress-thread", env=env)

    for process in report["initiator"], report["target"]:
        assert len(set(process["allocation_ids"])) == 4 * FREED[0]
        assert process["platform"].endswith("V2") == bool(adapter)


def test_a_buffer_that_returns_from_a_pool_goes_direct_under_vllms_settings():
    env = {**VLLM_SETTINGS, "SYCL_UR_USE_LEVEL_ZERO_V2": 1}

    report = sycl_transfers(POOLED, *VLLM_OPTIONS, env=env)

    assert len(set(report["target"]["allocation_ids"])) < 4 * POOLED[0]
