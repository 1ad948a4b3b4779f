# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The SPIR-V that is built into the plugin, which no software driver runs."""

import os
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest
from helpers import MODULES, OBJ, run

SPIRV = OBJ / "gather.spv"


@pytest.mark.parametrize("kernel", ["gather", "pack", "reduce"])
def test_the_module_carries_valid_spirv(kernel):
    spirv = OBJ / f"{kernel}.spv"
    validator = Path(sys.executable).with_name("spirv-val")

    run(validator, "--target-env", "opencl1.2", spirv)

    assert spirv.stat().st_size > 0
    assert spirv.read_bytes() in (MODULES / "libuct_ze.so.0").read_bytes()


@pytest.fixture(scope="module")
def launch():
    """On a CPU device, a kernel may use the addresses of host memory."""
    os.environ["POCL_DEVICES"] = "basic"
    (platform,) = (p for p in cl.get_platforms() if "Portable" in p.name)
    context = cl.Context(platform.get_devices(cl.device_type.CPU))
    queue = cl.CommandQueue(context)
    kernel = cl.Program(context, SPIRV.read_bytes()).build().uct_ze_gather

    def run_kernel(table, group_size, columns, rows):
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        buffer = cl.Buffer(context, flags, hostbuf=table)
        grid = (group_size * columns, rows)
        kernel(queue, grid, (group_size, 1), buffer, np.uint32(len(table))).wait()

    return run_kernel


@pytest.mark.parametrize("grid", [(1, 1, 1), (32, 3, 7), (256, 2, 4000)])
def test_the_spirv_copies_any_alignment_and_length(launch, grid):
    random = np.random.default_rng(1)
    source, result = random.integers(0, 256, (2, 8 << 20), dtype=np.uint8)
    expected = result.copy()
    rows, at = [], 0
    for length in (1, 2, 3, 4, 5, 15, 16, 17, 31, 33, 4097, 20001):
        for skew in range(256):
            dst, src = at + skew // 16, at + skew % 16
            rows.append((result.ctypes.data + dst, source.ctypes.data + src, length))
            expected[dst : dst + length] = source[src : src + length]
            at += (length + 47) // 16 * 16

    launch(np.array(rows, dtype=np.uint64), *grid)

    assert np.array_equal(result, expected)
