# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""What UCX's log levels show of the plugin's work."""

import re

from helpers import run

BENCH = ["ucx_ze_bench", "--paths", "ze_ipc", "--sizes", "1000", "--blocks", "3"]
BENCH += ["--large", "1m", "--seconds", "0"]


def log_at(level, tmp_path):
    run(*BENCH, env={"UCX_LOG_LEVEL": level, "UCX_LOG_FILE": tmp_path / "%p"})
    return "".join(path.read_text() for path in tmp_path.iterdir())


def test_the_debug_level_follows_an_object_from_export_to_eviction(tmp_path):
    log = log_at("debug", tmp_path)

    steps = ["exported", "imported", "evicting", "released"]
    objects = [set(re.findall(rf"ze_ipc: {step} object (\d+)", log)) for step in steps]
    assert objects[0] and objects == [objects[0]] * len(steps)
    assert "_ZCOPY of" not in log


def test_the_data_level_shows_each_put_and_get(tmp_path):
    log = log_at("data", tmp_path)

    gets, puts = (log.count(f"{op}_ZCOPY of 1000 bytes") for op in ("GET", "PUT"))
    assert gets == puts >= 3 * (1 + 5)  # the warm-up, and the fewest repeats
