# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""LMCache's channel over the plugin, with the manual's two files."""

import manual
import numpy as np
from lmcache_rank import CHUNK_BYTES, LmcacheRank, content
from ranks import Ranks, free_port, preload

preload("lmcache_rank")


def test_the_senders_chunks_arrive_direct(tmp_path):
    source, target, port = [9, 2, 14, 5], [0, 7, 3, 12], free_port()

    def start(launch, text):
        file = tmp_path / launch.env["LMCACHE_CONFIG_FILE"]
        file.write_text(text)
        gpus = [launch.env["ZE_AFFINITY_MASK"]]
        return Ranks(gpus, launch.env, LmcacheRank, str(file), port)

    first, second = zip(
        manual.launches("LMCache"), manual.blocks("LMCache")[1:], strict=True
    )
    with start(*first) as prefill, start(*second) as decode:
        prefill.call("fill", 1)
        decode.call("fill", 2)
        prefill.call("write", source, target)

        expected = content(2)
        expected[target] = content(1)[source]
        assert np.array_equal(decode.call("read")[0], expected)
        assert prefill.call("bytes_moved") == [[len(source) * CHUNK_BYTES, 0, 0]]
        assert prefill.call("has_posted_lists") == [True]
