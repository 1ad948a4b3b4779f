# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""One side of LMCache: its channel, opened as its back end for prefill opens it."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
from lmcache.inprocess.v1.config import LMCacheEngineConfig
from lmcache.inprocess.v1.storage_backend.pd_backend import PDConfig
from lmcache.inprocess.v1.transfer_channel import CreateTransferChannel
from lmcache.v1.memory_management import MemoryObj
from ranks import Rank
from ze_memory import Gpu

CHUNKS, CHUNK_BYTES = 16, 1 << 20


def content(seed):
    words = np.random.PCG64(seed).random_raw(CHUNKS * CHUNK_BYTES // 8)
    return words.reshape(CHUNKS, -1)


class LmcacheRank(Rank):
    """Its buffer is smaller than the file says, and on a port that is free."""

    def __init__(self, file, port, rank):
        config = LMCacheEngineConfig.from_file(file)
        config.validate()
        assert config.enable_pd
        worker = SimpleNamespace(worker_id=rank)
        own = PDConfig.from_cache_engine_config(config, worker, rank)

        self.gpu, self.address = Gpu(0), f"127.0.0.1:{port}"
        self.buffer = self.gpu.allocate(CHUNKS * CHUNK_BYTES)
        self.channel = CreateTransferChannel(
            channel_type=config.transfer_channel,
            async_mode=False,
            role=own.role,
            buffer_ptr=self.buffer,
            buffer_size=CHUNKS * CHUNK_BYTES,
            align_bytes=CHUNK_BYTES,
            tp_rank=rank,
            peer_init_url=self.address if own.role == "receiver" else None,
            backends=config.nixl_backends,
            device=own.buffer_device,
        )

    def fill(self, seed):
        self.gpu.write(self.buffer, content(seed))

    def write(self, chunks, their_chunks):
        self.channel.lazy_init_peer_connection("prefill", "decode", self.address)
        objects = [Mock(MemoryObj, meta=SimpleNamespace(address=n)) for n in chunks]
        where = {"receiver_id": "decode", "remote_indexes": their_chunks}
        self.channel.batched_write(objects, where)

    def read(self):
        return self.gpu.read(self.buffer, CHUNKS * CHUNK_BYTES).reshape(CHUNKS, -1)
