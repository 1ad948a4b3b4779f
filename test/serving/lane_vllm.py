# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""vLLM's NixlConnector over the plugin, as the manual and the manifest start it."""

import contextlib
import itertools
import os
import time
from pathlib import Path

import stand_ins  # isort: skip
import manifest
import manual
import numpy as np
import pytest
from engine import Engine
from kv_cache import BLOCKS, MODEL_BYTES
from kv_pair import wait_until

PROMPT_BLOCKS = 300  # in all layers, enough for NIXL to split a read over threads
PROMPT_BYTES = MODEL_BYTES // BLOCKS * PROMPT_BLOCKS

PREFILL, DECODE = manual.launches("vLLM")

seeds = itertools.count()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    stand_ins.write_model(folder)
    return folder


@pytest.fixture
def start(model):
    with contextlib.ExitStack() as cleanup:

        def start(launch, gpus, can_sleep=False):
            engine = Engine(model, launch, gpus, can_sleep)
            cleanup.callback(engine.kill)
            engine.publish()
            return engine

        yield start


def await_request(prefill, decode):
    """Steps both until each rank has reported the request as done."""
    sending, receiving = (set(range(len(e.workers))) for e in (prefill, decode))

    def is_done():
        for rank, results in enumerate(decode.step()):
            assert not results.failed_recving
            if results.finished_recving:
                receiving.remove(rank)
        for rank, results in enumerate(prefill.step()):
            if results.finished_sending:
                sending.remove(rank)
        return not sending and not receiving

    wait_until(is_done, 0.005)


def assert_serves(prefill, decode):
    """One prompt, of new bytes in scattered blocks, goes direct and arrives right."""
    theirs, ours = next(seeds), next(seeds)
    source, target = (
        np.random.default_rng(seed).permutation(BLOCKS)[:PROMPT_BLOCKS].tolist()
        for seed in (theirs, ours)
    )
    prefill.call("fill", theirs)
    decode.call("fill", ours)
    copier = prefill if prefill.pushes else decode
    before = np.array(copier.call("bytes_moved"))

    decode.decode(target, prefill.prefill(source))
    await_request(prefill, decode)

    ranks, moved = len(copier.workers), copier.call("bytes_moved") - before
    assert not any(decode.call("count_wrong_words", ours, target, theirs, source))
    assert moved.tolist() == [[PROMPT_BYTES // ranks, 0, 0]] * ranks


def large_files(engine):
    """The inodes that its one worker keeps alive. Simulated GPU memory is a file."""
    process, inodes = Path(f"/proc/{engine.workers[0].pid}"), set()
    for line in (process / "maps").read_text().splitlines():
        span, access, _, _, inode = line.split()[:5]
        start, end = (int(bound, 16) for bound in span.split("-"))
        if access.endswith("s") and end - start >= MODEL_BYTES:
            inodes.add(int(inode))
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(descriptor)
            if status.st_size >= MODEL_BYTES:
                inodes.add(status.st_ino)
    return inodes


@contextlib.contextmanager
def memory_comes_back(prefill, decode):
    """The decoder lets go of the prefill's cache, though it takes no further step."""
    cache = large_files(prefill) & large_files(decode)
    assert cache
    yield
    since = time.monotonic()
    wait_until(lambda: not cache & large_files(decode), 0.01)
    print(f"the decoder let go after {time.monotonic() - since:.2f} s")


@pytest.mark.parametrize(
    ("prefill_gpus", "decode_gpus"),
    [([0], [1, 0]), ([0, 1], [1])],
    ids=["one_to_two", "two_to_one"],
)
@pytest.mark.parametrize("recipe", ["vLLM", "Push mode"])
def test_each_rank_gets_its_heads(start, recipe, prefill_gpus, decode_gpus):
    prefill, decode = map(start, manual.launches(recipe), [prefill_gpus, decode_gpus])

    assert_serves(prefill, decode)
    assert_serves(prefill, decode)

    assert set(prefill.call("has_posted_lists")) == {recipe == "Push mode"}
    assert decode.close() + prefill.close() == [0] * 3


def test_dynamos_workers_go_direct(start):
    assert_serves(*map(start, manual.launches("Dynamo"), [[0], [1]]))


def test_the_manifests_servers_go_direct(start):
    servers = [pod["spec"]["containers"][0] for pod in manifest.pods().values()]
    launches = [manifest.launch(server, "127.0.0.1") for server in servers]
    for launch in launches:
        del launch.env["UCX_ZE_IPC_SOCKET_DIR"]  # test_pods.py mounts it

    assert_serves(*map(start, launches, [[0], [1]]))


def test_a_prefill_sleeps_without_its_memory_and_both_wake(start):
    prefill = start(PREFILL, [0], can_sleep=True)
    decode = start(DECODE, [1], can_sleep=True)
    assert_serves(prefill, decode)

    with memory_comes_back(prefill, decode):
        prefill.call("sleep")
    prefill.call("wake")
    prefill.publish()
    assert_serves(prefill, decode)

    decode.call("sleep")
    decode.call("wake")
    assert_serves(prefill, decode)

    assert decode.close() + prefill.close() == [0] * 2


def test_a_killed_prefills_memory_comes_back_for_its_successor(start):
    prefill = start(PREFILL, [0])
    decode = start(DECODE, [1])
    assert_serves(prefill, decode)

    with memory_comes_back(prefill, decode):
        prefill.kill()
    successor = start(PREFILL, [0])
    assert_serves(successor, decode)

    assert decode.close() + successor.close() == [0] * 2
