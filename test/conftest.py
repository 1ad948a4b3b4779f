# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""buildlib/test runs these tests inside buildlib/run, which names the driver."""

import pytest
from helpers import DRIVER
from pods import Pods

if DRIVER == "intel":
    # They are the same on every driver.
    collect_ignore = [
        f"test_{name}.py"
        for name in [
            "abi",
            "export",
            "fuzz",
            "install",
            "kernel",
            "layout",
            "links",
            "openmpi_abi",
            "reliability",
            "tracing",
            "ucx_source",
            "version",
        ]
    ]
else:
    # It needs Intel's driver and compiler, which only that run fetches.
    collect_ignore = ["test_intel.py"]


@pytest.fixture
def pods(tmp_path):
    with Pods(tmp_path) as both:
        yield both


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (
        len(stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
    )
    print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
