# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""A short run of each fuzzer, from a fixed seed."""

import re

import pytest
from helpers import DRIVER, ROOT, run

RUNS = 1500


@pytest.mark.skipif(DRIVER != "host", reason="the fuzzers run on the host driver")
def test_every_parser_survives_its_fuzzer():
    result = run(ROOT / "buildlib/fuzz", 300, "-seed=1", f"-runs={RUNS}")

    sources = (ROOT / "test/fuzz").glob("fuzz_*.c")
    assert dict(re.findall(r"(\w+): (\d+) runs", result.stdout)) == {
        source.stem.removeprefix("fuzz_"): str(RUNS) for source in sources
    }
