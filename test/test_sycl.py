# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Memory from SYCL's allocator, under NIXL and beside a NIC."""

import json
import math

import pytest
from helpers import DRIVER, ROOT
from test_nixl import VLLM_OPTIONS, VLLM_SETTINGS, check_direct, python

pytestmark = pytest.mark.skipif(DRIVER == "cuda", reason="SYCL has not run on it")

POOLED = 2, 16, 4096  # SYCL and the driver keep small buffers, and reuse them
FREED = 2, 64, 65536


BESIDE_NIC = [ROOT / "buildlib/run", "--nic"]

each_adapter = pytest.mark.parametrize(
    "adapter", [0, 1], ids=["first_adapter", "second_adapter"]
)
needs_simulated_gpu = pytest.mark.skipif(
    DRIVER == "system", reason="the NIC's stand-in reads only simulated dma-bufs"
)


def run_client(shape, *options, **arguments):
    client = ROOT / "test/clients/nixl_transfers.py"
    return python("--with", "sycl", client, *shape, "--sycl", *options, **arguments)


def sycl_transfers(shape, *options, **arguments):
    return check_direct(run_client(shape, *options, **arguments), shape=shape)


@each_adapter
@pytest.mark.parametrize("order", ["sycl_first", "ucx_first"])
def test_the_hooks_see_sycl_allocate_and_free(adapter, order):
    client = ROOT / "test/clients/sycl_events.py"
    env = {"SYCL_UR_USE_LEVEL_ZERO_V2": adapter}

    report = json.loads(python("--with", "sycl", client, order, env=env).stdout)

    address = report["address"]
    assert report["events"] == [["allocated", address], ["freed", address]]


@needs_simulated_gpu
def test_within_a_node_a_nic_takes_no_byte():
    report = sycl_transfers(FREED, "--progress-thread", wrapper=BESIDE_NIC)

    assert len(set(report["target"]["allocation_ids"])) == 4 * FREED[0]
    assert report["initiator"]["nic"] + report["target"]["nic"] == [0, 0]


@needs_simulated_gpu
def test_as_between_nodes_a_nic_reaches_each_new_allocation():
    env = {"UCX_TLS": "tcp,nic,ze_copy", "UCX_LOG_FILE": "stderr"}

    result = run_client(FREED, "--progress-thread", wrapper=BESIDE_NIC, env=env)

    report = json.loads(result.stdout)
    assert report["wrong_blocks"] == [0] * 4
    assert len(set(report["target"]["allocation_ids"])) == 4 * FREED[0]
    assert report["initiator"]["nic"] == [4 * math.prod(FREED)]


@each_adapter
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
