# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Stands in for vLLM's engine: it drives the scheduler-side connector and workers."""

import json
import os
import uuid
from types import SimpleNamespace

import worker
from kv_cache import BLOCKS, TOKENS
from kv_pair import PATIENCE_SECONDS
from ranks import Ranks, free_port, preload
from vllm import config as configs
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.v1.request import RequestStatus

preload("stand_ins", "worker")

NO_WORK = SimpleNamespace(kv_checksums_to_send=None)


def configure(model, launch, size, can_sleep):
    transfer = json.loads(launch.option("--kv-transfer-config"))
    extra = transfer.setdefault("kv_connector_extra_config", {})
    extra["kv_lease_duration"] = PATIENCE_SECONDS
    config = configs.VllmConfig(
        model_config=configs.ModelConfig(
            str(model),
            dtype="float16",
            skip_tokenizer_init=True,
            enforce_eager=True,
            enable_sleep_mode=can_sleep,
        ),
        cache_config=configs.CacheConfig(block_size=TOKENS),
        parallel_config=configs.ParallelConfig(
            tensor_parallel_size=size, distributed_executor_backend="mp"
        ),
        kv_transfer_config=configs.KVTransferConfig(**transfer),
    )
    config.cache_config.kv_cache_layout = "LBHNC"
    config.cache_config.num_gpu_blocks = BLOCKS
    return config


def new_request(blocks, parameters):
    return SimpleNamespace(
        request_id=str(uuid.uuid4()),
        kv_transfer_params=parameters,
        status=RequestStatus.FINISHED_LENGTH_CAPPED,
        num_computed_tokens=len(blocks) * TOKENS,
    )


class Engine(Ranks):
    def __init__(self, model, launch, gpus, can_sleep):
        config = configure(model, launch, len(gpus), can_sleep)
        os.environ["VLLM_NIXL_SIDE_CHANNEL_PORT"] = str(free_port())
        self.scheduler = worker.create_connector(config, KVConnectorRole.SCHEDULER)
        extra = config.kv_transfer_config.kv_connector_extra_config
        self.pushes = extra.get("transfer_mode") == "push"
        super().__init__(gpus, launch.env, worker.Worker, config)

    def publish(self):
        ranks = {(0, rank): each for rank, each in enumerate(self.call("handshake"))}
        self.scheduler.set_xfer_handshake_metadata_pp_aware(ranks)

    def step(self):
        return self.call("step", self.scheduler.build_connector_meta(NO_WORK))

    def prefill(self, blocks):
        """Finishes a request, and returns what a proxy hands to the decoder."""
        routed = {"transfer_id": str(uuid.uuid4())} if self.pushes else {}
        request = new_request(blocks, {"do_remote_decode": True, **routed})
        self.scheduler.update_state_after_alloc(request, None, 0)
        _, parameters = self.scheduler.request_finished(request, blocks)
        self.step()
        return parameters | routed

    def decode(self, blocks, parameters):
        request = new_request(blocks, parameters)
        allocated = SimpleNamespace(
            blocks=[[]], get_unhashed_block_ids_all_groups=lambda: [blocks]
        )
        tokens = request.num_computed_tokens
        self.scheduler.update_state_after_alloc(request, allocated, tokens)

    def kill(self):
        super().kill()
        self.scheduler.shutdown()
