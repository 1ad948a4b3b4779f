"""Stands in for vLLM's engine: it drives the scheduler-side connector and workers."""

import multiprocessing
import os
import socket
import uuid
from types import SimpleNamespace

import worker
from kv_cache import BLOCKS, TOKENS
from kv_pair import PATIENCE_SECONDS
from vllm import config as configs
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.v1.request import RequestStatus

# vLLM takes long to import, so the workers come from a process that has it.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["stand_ins", "worker"])


def configure(model, role, size, can_sleep):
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
        kv_transfer_config=configs.KVTransferConfig(
            kv_connector="NixlConnector",
            kv_role=role,
            kv_buffer_device="xpu",
            kv_connector_extra_config={"kv_lease_duration": PATIENCE_SECONDS},
        ),
    )
    config.cache_config.kv_cache_layout = "LBHNC"
    config.cache_config.num_gpu_blocks = BLOCKS
    return config


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def new_request(blocks, parameters):
    return SimpleNamespace(
        request_id=str(uuid.uuid4()),
        kv_transfer_params=parameters,
        status=RequestStatus.FINISHED_LENGTH_CAPPED,
        num_computed_tokens=len(blocks) * TOKENS,
    )


class Engine:
    """Each of its workers sees one of the GPUs."""

    def __init__(self, model, role, gpus, can_sleep):
        config = configure(model, role, len(gpus), can_sleep)
        os.environ["VLLM_NIXL_SIDE_CHANNEL_PORT"] = str(free_port())
        self.scheduler = worker.create_connector(config, KVConnectorRole.SCHEDULER)
        self.pipes, self.workers = [], []
        for rank, gpu in enumerate(gpus):
            ours, theirs = processes.Pipe()
            arguments = theirs, config, rank, gpu
            process = processes.Process(target=worker.serve, args=arguments)
            process.start()
            theirs.close()
            self.pipes.append(ours)
            self.workers.append(process)

    def call(self, method, *parameters):
        """Calls a method of each Worker, and returns their results."""
        results = []
        for pipe in self.pipes:
            pipe.send((method, parameters))
        for pipe in self.pipes:
            assert pipe.poll(PATIENCE_SECONDS), f"a worker hangs in {method}"
            result, failure = pipe.recv()
            assert failure is None, failure
            results.append(result)
        return results

    def publish(self):
        ranks = {(0, rank): each for rank, each in enumerate(self.call("handshake"))}
        self.scheduler.set_xfer_handshake_metadata_pp_aware(ranks)

    def step(self):
        return self.call("step", self.scheduler.build_connector_meta(None))

    def prefill(self, blocks):
        """Finishes a request, and returns what a proxy hands to the decoder."""
        request = new_request(blocks, {"do_remote_decode": True})
        self.scheduler.update_state_after_alloc(request, None, 0)
        _, parameters = self.scheduler.request_finished(request, blocks)
        self.step()
        return parameters

    def decode(self, blocks, parameters):
        request = new_request(blocks, parameters)
        allocated = SimpleNamespace(
            blocks=[[]], get_unhashed_block_ids_all_groups=lambda: [blocks]
        )
        tokens = request.num_computed_tokens
        self.scheduler.update_state_after_alloc(request, allocated, tokens)

    def close(self):
        """Returns the workers' exit statuses."""
        self.call("close")
        for process in self.workers:
            process.join(PATIENCE_SECONDS)
        return [process.exitcode for process in self.workers]

    def kill(self):
        for process in self.workers:
            process.kill()
            process.join()
        self.scheduler.shutdown()
