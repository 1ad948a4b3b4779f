# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""One rank of SGLang: its KV manager, with what the scheduler would give it."""

import argparse
import os
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import torch
import transformers  # noqa: F401
from ranks import Rank
from ze_memory import Gpu

# SGLang imports its vision models, and no torchvision suits this PyTorch.
for name in "", ".io", ".transforms", ".transforms.functional":
    sys.modules[f"torchvision{name}"] = MagicMock()
torch.xpu.set_device = lambda _: None

from sglang.srt import runtime_context  # noqa: E402
from sglang.srt.disaggregation.base.conn import KVArgs, KVPoll  # noqa: E402
from sglang.srt.disaggregation.mode import DisaggregationMode  # noqa: E402
from sglang.srt.disaggregation.nixl import conn  # noqa: E402
from sglang.srt.server_args import ServerArgs  # noqa: E402

# SGLang registers the keys and the values of each layer apart.
REGIONS, PAGES, TOKENS, HEADS, HEAD_BYTES = 8, 256, 16, 4, 256
PAGE_BYTES = REGIONS * TOKENS * HEADS * HEAD_BYTES


def content(seed, rank, size):
    words = np.random.PCG64(seed).random_raw(PAGES * PAGE_BYTES // 8)
    return np.split(words.reshape(REGIONS, PAGES, TOKENS, HEADS, -1), size, 3)[rank]


def parse(words):
    """The options that the launch line sets, as SGLang's own parser reads them."""
    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    given = vars(parser.parse_args(words))
    plain = vars(parser.parse_args(["--model-path", given["model_path"]]))
    return {name: value for name, value in given.items() if value != plain[name]}


class SglangRank(Rank):
    def __init__(self, words, port, size, rank):
        os.environ["SGLANG_HOST_IP"] = "127.0.0.1"
        self.place, self.address = (rank, size), f"127.0.0.1:{port}"
        options = parse(words) | {"disaggregation_bootstrap_port": port}
        override = runtime_context.get_context().override_server_args
        server_args = override(**options, tp_size=size).install()
        runtime_context.get_parallel().override_permanently(
            tp_rank=rank,
            attn_tp_rank=rank,
            pp_rank=0,
            attn_cp_rank=0,
            attn_dp_rank=0,
            attn_dcp_rank=0,
            pp_group=SimpleNamespace(world_size=1),
        )

        assert options["disaggregation_transfer_backend"] == "nixl"
        mode = DisaggregationMode(options["disaggregation_mode"])
        if mode == DisaggregationMode.PREFILL and rank == 0:
            self.bootstrap = conn.NixlKVBootstrapServer("127.0.0.1", port)
        self.manager = conn.NixlKVManager(self.allocate(), mode, server_args)

    def allocate(self):
        rank, size = self.place
        self.gpu, self.aux = Gpu(0), np.zeros(8, np.uint64)
        page = PAGE_BYTES // REGIONS // size
        self.length = PAGES * page
        self.regions = [self.gpu.allocate(self.length) for _ in range(REGIONS)]

        cache = KVArgs()
        lists = [name for name in KVArgs.__annotations__ if name.startswith("state_")]
        vars(cache).update(
            {name: [] for name in lists},
            engine_rank=rank,
            kv_data_ptrs=self.regions,
            kv_data_lens=[self.length] * REGIONS,
            kv_item_lens=[page] * REGIONS,
            kv_layer_ids=[],
            kv_cache_dtype_str="float16",
            kv_head_num=HEADS // size,
            total_kv_head_num=HEADS,
            page_size=TOKENS,
            aux_data_ptrs=[self.aux.ctypes.data],
            aux_data_lens=[self.aux.nbytes],
            aux_item_lens=[self.aux.nbytes],
            ib_device=None,
            gpu_id=0,
            pp_rank=0,
            system_dp_rank=0,
            prefill_start_layer=0,
            prefill_end_layer=REGIONS // 2,
        )
        return cache

    def fill(self, seed):
        for address, words in zip(
            self.regions, content(seed, *self.place), strict=True
        ):
            self.gpu.write(address, words)

    def knows_prefill(self):
        return self.manager.try_ensure_parallel_info(self.address)

    def receive(self, room, pages):
        self.request = conn.NixlKVReceiver(self.manager, self.address, room)
        self.request.init(0)
        self.request.send_metadata(np.array(pages, np.int32), 0)

    def open(self, room):
        self.request = conn.NixlKVSender(self.manager, self.address, room)

    def send(self, pages):
        self.request.init(len(pages), 0)
        self.request.send(np.array(pages, np.int32))

    def has_reached(self, state):
        now = self.request.poll()
        if now == KVPoll.Failed:
            self.request.failure_exception()
        return now == getattr(KVPoll, state)

    def count_wrong_words(self, seed, pages, their_seed, their_pages):
        expected = content(seed, *self.place)
        expected[:, pages] = content(their_seed, *self.place)[:, their_pages]
        found = np.stack([self.gpu.read(each, self.length) for each in self.regions])
        return np.count_nonzero(found.reshape(expected.shape) != expected)
