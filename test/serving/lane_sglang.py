# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""SGLang's KV manager over the plugin, as the manual starts it."""

import manual
import numpy as np
import pytest
from kv_pair import wait_until
from ranks import Ranks, free_port, preload
from sglang_rank import PAGE_BYTES, PAGES, SglangRank

PROMPT_PAGES = 150

preload("sglang_rank")


def start(launch, gpus, port):
    assert launch.words[:3] == ["python", "-m", "sglang.launch_server"]
    return Ranks(gpus, launch.env, SglangRank, launch.words[3:], port, len(gpus))


def until_all(ranks, *call):
    wait_until(lambda: all(ranks.call(*call)), 0.01)


def assert_serves(prefill, decode, room):
    theirs, ours = 2 * room, 2 * room + 1
    source, target = (
        np.random.default_rng(seed).permutation(PAGES)[:PROMPT_PAGES].tolist()
        for seed in (theirs, ours)
    )
    prefill.call("fill", theirs)
    decode.call("fill", ours)

    until_all(decode, "knows_prefill")
    prefill.call("open", room)
    decode.call("receive", room, target)
    until_all(prefill, "has_reached", "WaitingForInput")
    prefill.call("send", source)
    until_all(prefill, "has_reached", "Success")
    until_all(decode, "has_reached", "Success")

    assert not any(decode.call("count_wrong_words", ours, target, theirs, source))


@pytest.mark.parametrize(
    ("prefill_gpus", "decode_gpus"),
    [([0, 1], [1, 0]), ([0, 1], [1]), ([0], [1, 0])],
    ids=["two_to_two", "two_to_one", "one_to_two"],
)
def test_each_rank_gets_its_heads_direct(prefill_gpus, decode_gpus):
    (first, second), port = manual.launches("SGLang"), free_port()

    with (
        start(first, prefill_gpus, port) as prefill,
        start(second, decode_gpus, port) as decode,
    ):
        assert_serves(prefill, decode, 1)
        assert_serves(prefill, decode, 2)

        each = 2 * PROMPT_PAGES * PAGE_BYTES // len(prefill_gpus)
        assert prefill.call("bytes_moved") == [[each, 0, 0]] * len(prefill_gpus)
        assert all(prefill.call("has_posted_lists"))
