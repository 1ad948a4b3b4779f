# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""One rank of an engine: vLLM's worker-side connector, in a process of its own."""

import numpy as np
import stand_ins
import torch
from kv_cache import BLOCKS, MODEL_BYTES, TOKENS, Cache, SleepingCache, content
from ranks import Rank
from vllm import config as configs
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.worker.utils import allocate_kv_cache


def describe_cache(size):
    heads = stand_ins.HEADS // size
    spec = kv.AttentionSpec(
        TOKENS, num_kv_heads=heads, head_size=stand_ins.HEAD_SIZE, dtype=torch.float16
    )
    layers = [f"model.layers.{index}.attn" for index in range(stand_ins.LAYERS)]
    manager = kv.ManagerConfig(FullAttentionManager, FullAttentionManager.Params())
    group = kv.KVCacheGroup(dict.fromkeys(layers, spec), manager, TOKENS)
    page = spec.page_size_bytes
    tensor = kv.KVCacheTensor(MODEL_BYTES // size, layers, BLOCKS * page, page)
    return kv.KVCacheConfig(BLOCKS, [tensor], [group], global_kv_cache_groups=[group])


def create_connector(config, role):
    cache = describe_cache(config.parallel_config.tensor_parallel_size)
    with configs.set_current_vllm_config(config):
        return KVConnectorFactory.create_connector(config, role, cache)


class Worker(Rank):
    def __init__(self, config, rank):
        self.place = rank, config.parallel_config.tensor_parallel_size
        stand_ins.join_group(*self.place)
        self.connector = create_connector(config, KVConnectorRole.WORKER)

        kind = SleepingCache if config.model_config.enable_sleep_mode else Cache
        self.cache = kind(MODEL_BYTES // self.place[1])
        layers = allocate_kv_cache(
            describe_cache(self.place[1]),
            stand_ins.XpuTensor.device,
            config.cache_config.get_resolved_kv_cache_layout(),
            allocate=lambda size: stand_ins.tensor_at(self.cache.address, size),
        )
        self.connector.register_kv_caches(layers)

    def handshake(self):
        return self.connector.get_handshake_metadata()

    def step(self, metadata):
        """What the model runner does around each forward pass."""
        self.connector.bind_connector_metadata(metadata)
        self.connector.start_load_kv(None)
        results = self.connector.get_transfer_results(set())
        self.connector.clear_connector_metadata()
        return results

    def sleep(self):
        self.connector.unregister_kv_caches()
        self.cache.sleep()

    def wake(self):
        self.cache.wake()
        self.connector.restore_kv_caches()

    def fill(self, seed):
        self.cache.write(content(seed, *self.place))

    def count_wrong_words(self, seed, blocks, their_seed, their_blocks):
        expected = content(seed, *self.place)
        expected[:, blocks] = content(their_seed, *self.place)[:, their_blocks]
        return np.count_nonzero(self.cache.read().reshape(expected.shape) != expected)

    def close(self):
        self.connector.shutdown()
