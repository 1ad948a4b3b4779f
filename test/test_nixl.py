# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""NIXL's wheel from PyPI, with the UCX inside it, and the programs in examples."""

import json
import math
import os
import re
from itertools import pairwise
from pathlib import Path
from statistics import median

import pytest
from helpers import (
    DRIVER,
    MODULES,
    NO_KERNEL_ON_INTEL,
    ROOT,
    RUNTIME,
    SOFTWARE_DRIVER,
    UNCOMPRESSED,
    WITH_COMPILER,
    run,
)

EXAMPLES = ROOT / "examples"
SHAPE = 8, 512, 1000  # regions, blocks from each, and their size
NOTHING_COPIED = {
    **SOFTWARE_DRIVER,
    "ZE_SIM_IGNORED_COPY_SIZE": SHAPE[2],
    "UCX_ZE_IPC_GATHER": "n",
}

# What vLLM does on XPU
VLLM_OPTIONS = ["--progress-thread", "--num-threads", 4, "--own-gpu", "--telemetry"]
VLLM_SETTINGS = {"UCX_MEMTYPE_CACHE": "n", "UCX_RCACHE_MAX_UNRELEASED": 1024}
VLLM_SETTINGS |= UNCOMPRESSED

on_one_driver = pytest.mark.skipif(
    DRIVER == "intel", reason="it would repeat the host driver's run"
)


def python(*arguments, env=None, wrapper=(), **options):
    quiet = {"NIXL_LOG_LEVEL": "WARN", "OPENBLAS_NUM_THREADS": 1}
    env = {"PYTHONPATH": EXAMPLES, **quiet, **NO_KERNEL_ON_INTEL, **(env or {})}
    return run(*wrapper, ROOT / "buildlib/nixl", *arguments, env=env, **options)


def transfers(*options, shape=SHAPE, **arguments):
    client = ROOT / "test/clients/nixl_transfers.py"
    return python(client, *shape, *options, **arguments)


def bench(*options, **arguments):
    shape = "x".join(map(str, SHAPE))
    script = EXAMPLES / "kv_bench.py"
    return python(script, "--shape", shape, "--repeats", 3, *options, **arguments)


def check_direct(result, posters=1, shape=SHAPE):
    report = json.loads(result.stdout)
    initiator, target = report["initiator"], report["target"]
    assert report["wrong_blocks"] == [0] * 4
    assert report["notifications"] == [list(range(posters))] * 4
    assert sum(initiator["ze_ipc"]) == 4 * math.prod(shape)
    assert sum(initiator["ze_copy"] + target["ze_copy"] + target["ze_ipc"]) == 0
    return report


@pytest.mark.parametrize(
    ("options", "posters"),
    [(["--progress-thread"], 1), ([], 4)],
    ids=["progress_thread", "polled_by_four_threads"],
)
def test_scattered_blocks_arrive_before_their_notification(options, posters):
    check_direct(transfers(*options, "--posters", posters), posters)


@pytest.mark.parametrize(
    ("options", "posters", "env"),
    [(["--num-threads", 4], 1, {}), (VLLM_OPTIONS, 2, VLLM_SETTINGS)],
    ids=["polled", "as_vllm"],
)
def test_a_transfer_split_over_threads_arrives_before_its_notification(
    options, posters, env
):
    report = check_direct(transfers(*options, "--posters", posters, env=env), posters)

    # Each thread has a worker, and the fifth, for unsplit transfers, stays idle.
    workers = report["initiator"]["ze_ipc"]
    assert (len(workers), min(workers)) == (5, 0)


@pytest.mark.parametrize(
    ("options", "env"),
    [(["--progress-thread"], {}), (VLLM_OPTIONS, VLLM_SETTINGS)],
    ids=["both_cards_visible", "one_card_each"],
)
def test_a_kv_cache_goes_through_the_gather_kernel(options, env):
    shape = 8, 512, 4096  # too large for the driver's pools
    always = {"UCX_ZE_IPC_GATHER": "y", "UCX_ZE_IPC_GATHER_WAIT": "20s"}
    wrapper = WITH_COMPILER if DRIVER == "intel" else []

    result = transfers(*options, shape=shape, env=env | always, wrapper=wrapper)

    initiator = check_direct(result, shape=shape)["initiator"]
    assert initiator["kernel_launches"] == initiator["batches"]


@pytest.mark.skipif(DRIVER not in ("host", "intel"), reason="needs two Arc B cards")
def test_with_one_card_each_and_no_remedy_the_bytes_are_relayed():
    result = transfers(
        "--progress-thread",
        "--own-gpu",
        env={"UCX_LOG_FILE": "stderr"},
    )

    report = json.loads(result.stdout)
    assert report["wrong_blocks"] == [0] * 4
    assert sum(report["initiator"]["relayed"]) == 4 * math.prod(SHAPE)
    for side in (report["initiator"], report["target"]):
        assert sum(side["ze_ipc"] + side["ze_copy"]) == 0
    assert "as that memory is compressed" in result.stderr


@pytest.mark.skipif(DRIVER not in ("host", "intel"), reason="needs two Arc B cards")
def test_a_relayed_peer_can_be_added_read_and_removed_for_ever():
    rounds = 1000 if "ZE_TEST_FULL_LOAD" in os.environ else 100
    client = ROOT / "test/clients/nixl_rounds.py"
    engine_size = 650_000  # of each of the owner's threads

    result = python(client, rounds, env={"UCX_LOG_FILE": "stderr"})

    report = json.loads(result.stdout)
    assert report["wrong_blocks"] == 0
    assert sorted(report["relayed"]) == [0] + [rounds * 256 * 1000] * 4
    for samples in (report["initiator"], report["target"]):
        first, *_, last = samples
        # The owner's threads come and go with its load.
        assert last["threads"] <= first["threads"] + 8
        assert last["descriptors"] <= first["descriptors"] + 8
        assert last["our_mappings"] <= first["our_mappings"] + 8
        # UCP keeps the closed endpoints, with their lanes. A leak shows in every
        # interval, and a pool that grows with the load in few.
        heaps = [each["heap"] - each["threads"] * engine_size for each in samples]
        steps = [after - before for before, after in pairwise(heaps)]
        assert median(steps) < (rounds // len(samples)) * 8192


@pytest.mark.skipif(DRIVER == "cuda", reason="this driver needs UCX_MODULES")
def test_the_plugin_path_is_enough_and_loads_no_second_ucx(tmp_path):
    if "libefa.so" in run("/sbin/ldconfig", "-p").stdout:
        pytest.skip("beside this machine's libefa the wheel needs UCX_MODULES")
    # The packaged UCX stays within the dynamic linker's reach.
    for library in (RUNTIME / "lib").glob("lib*.so*"):
        if not library.name.startswith("libefa"):
            (tmp_path / library.name).symlink_to(library)
    search = os.environ["LD_LIBRARY_PATH"].replace(f"{RUNTIME}/lib", str(tmp_path))

    result = transfers(env={"LD_LIBRARY_PATH": search, "UCX_MODULES": "all"})

    report = check_direct(result)
    for process in report["initiator"], report["target"]:
        libraries = [Path(path) for path in process["libraries"]]
        stems = [path.name.split("-")[0] for path in libraries]
        assert stems == ["libucm", "libucp", "libucs", "libuct"]
        assert {path.parent.name for path in libraries} == {"nixl_cu13.libs"}
        assert process["modules"] == [f"{MODULES}/libuct_ze.so.0.0.0"]
        assert process["ucx"] == "1.23.0"


@on_one_driver
def test_without_the_plugin_nixl_refuses_the_memory():
    result = transfers(env={"UCX_PLUGIN_PATH": ""}, status=1)

    assert "VRAM memory is detected as host" in result.stderr


@on_one_driver
def test_the_client_sees_blocks_that_did_not_arrive():
    report = json.loads(transfers(env=NOTHING_COPIED).stdout)

    assert min(report["wrong_blocks"]) > 4000


@on_one_driver
def test_a_lost_gpu_fails_the_transfer():
    env = {**SOFTWARE_DRIVER, "ZE_SIM_FATAL_COPY_SIZE": SHAPE[2]}

    result = transfers(env={**env, "UCX_ZE_IPC_GATHER": "n"}, status=1)

    assert "was lost with copies in flight" in result.stdout
    assert re.search(r"nixl\w+Error: NIXL_ERR_", result.stderr)


def test_the_example_pulls_a_prompt():
    lines = python(EXAMPLES / "kv_transfer.py").stdout.splitlines()

    assert sorted(lines) == [
        f"decode: ze_ipc moved {8 * 6 * 32768} bytes, all correct",
        "prefill: the blocks of request 1 may be reused",
    ]


@on_one_driver
def test_the_benchmark_repeats_each_write_as_a_scatter_list():
    rows = json.loads(bench("--sgl", "--json").stdout)["results"]

    assert [(row["op"], row["sgl"], row.get("sgl_posted")) for row in rows] == [
        ("READ", False, None),
        ("WRITE", False, None),
        ("WRITE", True, True),
    ]
    assert all(row["verified"] and row["direct"] for row in rows)


@on_one_driver
def test_the_benchmark_offloads_to_registered_host_memory():
    rows = json.loads(bench("--offload", "--json").stdout)["results"]

    assert [(row["op"], row["memory"]) for row in rows] == [
        (op, memory) for memory in ("VRAM", "DRAM") for op in ("READ", "WRITE")
    ]
    assert all(row["verified"] and row["direct"] for row in rows)


@on_one_driver
def test_the_benchmark_verifies_each_row():
    report = json.loads(bench("--shape", "2x3x65536", "--json").stdout)

    assert (report["driver"], report["simulated"]) == (DRIVER, DRIVER != "system")
    assert [(row["op"], row["blocks"]) for row in report["results"]] == [
        (op, blocks) for blocks in (4096, 6) for op in ("READ", "WRITE")
    ]
    for row in report["results"]:
        assert row["verified"] and row["direct"]
        assert row["min_ms"] <= row["median_ms"] <= row["max_ms"]


@on_one_driver
def test_the_benchmark_knows_a_simulated_gpu_that_was_set_by_hand():
    env = {**SOFTWARE_DRIVER, "ZE_RUN_DRIVER": "system"}

    assert json.loads(bench("--json", env=env).stdout)["simulated"]


@on_one_driver
@pytest.mark.parametrize(
    ("env", "verdict"),
    [
        (NOTHING_COPIED, ": WRONG BYTES, ze_ipc"),
        ({**SOFTWARE_DRIVER, "ZE_SIM_FAULT": "import"}, "GB/s, NOT direct"),
    ],
    ids=["wrong_bytes", "staged"],
)
def test_the_benchmark_fails_unless_all_went_well(env, verdict):
    assert bench(env=env, status=1).stdout.count(verdict) == 2


@on_one_driver
@pytest.mark.parametrize("option", ["--shape=1x0x8", "--shape=1x1x7", "--repeats=0"])
def test_the_benchmark_refuses_a_bad_option(option):
    assert "error:" in bench(option, status=2).stderr
