# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""A decode process pulls a prompt's KV cache from a prefill process's GPU.

Run it with: buildlib/run buildlib/nixl examples/kv_transfer.py
"""

import multiprocessing
import time
from multiprocessing.connection import Connection

import numpy as np
from nixl import nixl_agent
from ze_counters import counters
from ze_memory import Gpu, Words

LAYERS, BLOCKS, BLOCK_SIZE = 8, 64, 32 << 10
PREFILL_BLOCKS = [41, 3, 17, 60, 8, 29]  # where each side's allocator put the prompt
DECODE_BLOCKS = [5, 52, 30, 11, 47, 0]


def open_cache(name: str, gpu: Gpu) -> tuple[nixl_agent, list[int]]:
    agent, size = nixl_agent(name), BLOCKS * BLOCK_SIZE
    layers = [gpu.allocate(size) for _ in range(LAYERS)]
    agent.register_memory([(base, size, gpu.ordinal, "") for base in layers], "VRAM")
    return agent, layers


def locate(layers: list[int], blocks: list[int], gpu: Gpu) -> list[tuple[int, ...]]:
    starts = [base + block * BLOCK_SIZE for base in layers for block in blocks]
    return [(start, BLOCK_SIZE, gpu.ordinal) for start in starts]


def keys_and_values(index: int) -> Words:
    return np.random.PCG64(index).random_raw(BLOCK_SIZE // 8)


def prefill(pipe: Connection) -> None:
    gpu = Gpu(0)
    agent, layers = open_cache("prefill", gpu)
    prompt = locate(layers, PREFILL_BLOCKS, gpu)
    for index, (address, _, _) in enumerate(prompt):
        gpu.write(address, keys_and_values(index))
    pipe.send((agent.get_agent_metadata(), prompt))

    while not agent.check_remote_xfer_done("decode", b"request 1"):
        time.sleep(0.001)
    print("prefill: the blocks of request 1 may be reused", flush=True)
    pipe.recv()  # the agent must outlive the transfer on both sides


def decode(pipe: Connection) -> None:
    gpu = Gpu(1)
    agent, layers = open_cache("decode", gpu)
    metadata, theirs = pipe.recv()
    peer = agent.add_remote_agent(metadata)

    ours = locate(layers, DECODE_BLOCKS, gpu)
    local, remote = (agent.get_xfer_descs(side, "VRAM") for side in (ours, theirs))
    request = agent.initialize_xfer("READ", local, remote, peer, b"request 1")
    state = agent.transfer(request)
    while state == "PROC":
        state = agent.check_xfer_state(request)
    request.release()
    pipe.send(state)

    for index, (address, size, _) in enumerate(ours):
        if not np.array_equal(gpu.read(address, size), keys_and_values(index)):
            raise SystemExit(f"decode: block {index} is wrong")
    print(f"decode: ze_ipc moved {sum(counters('bytes'))} bytes, all correct")


if __name__ == "__main__":
    ends = multiprocessing.Pipe()
    spawn = multiprocessing.get_context("spawn")
    process = spawn.Process(target=prefill, args=(ends[0],), daemon=True)
    process.start()
    ends[0].close()
    decode(ends[1])
    process.join()
    raise SystemExit(process.exitcode)
