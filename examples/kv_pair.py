# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Two NIXL agents in two processes, each with a KV cache whose bytes it can check.

A transfer moves half of each region's blocks, scattered differently on each side.
"""

import multiprocessing
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import numpy as np
from nixl import nixl_agent, nixl_agent_config, nixl_xfer_handle
from numpy.typing import NDArray
from ze_memory import Gpu, Words

INITIATOR, TARGET = 0, 1
NAMES = "initiator", "target"
SOURCE = {"READ": TARGET, "WRITE": INITIATOR}
PATIENCE_SECONDS = 120

Options = TypeVar("Options")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Shape:
    regions: int
    blocks: int  # that a transfer takes from each region
    block_size: int  # a multiple of 8

    @property
    def region_size(self) -> int:
        return 2 * self.blocks * self.block_size

    @property
    def bytes_moved(self) -> int:
        return self.regions * self.blocks * self.block_size

    def chosen(self, role: int, region: int) -> NDArray[np.int64]:
        order = np.random.default_rng([role, region]).permutation(2 * self.blocks)
        return order[: self.blocks]

    def content(self, role: int, region: int, epoch: int) -> Words:
        """A row for each block. No word occurs twice, in any cache or epoch."""
        count = self.region_size // 8
        first = ((2 * epoch + role) * self.regions + region) * count + 1
        words = np.arange(first, first + count, dtype=np.uint64)
        words *= np.uint64(0x9E3779B97F4A7C15)
        return words.reshape(2 * self.blocks, -1)


def wait_until(is_done: Callable[[], object], pause: float) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"NIXL did not finish in {PATIENCE_SECONDS} seconds")
        if pause:
            time.sleep(pause)


class Side:
    """One agent and its registered cache, connected to the other process's."""

    def __init__(
        self,
        role: int,
        pipe: Connection,
        shape: Shape,
        config: nixl_agent_config,
        gpu: Gpu | None = None,
    ) -> None:
        self.role, self.pipe, self.shape = role, pipe, shape
        self.gpu = gpu or Gpu(role)
        self.allocate()
        self.agent = nixl_agent(NAMES[role], config)
        self.connect()

    def allocate(self) -> None:
        size = self.shape.region_size
        self.bases = [self.gpu.allocate(size) for _ in range(self.shape.regions)]

    def connect(self) -> None:
        size = self.shape.region_size
        self.registered = self.agent.register_memory(
            [(base, size, self.gpu.ordinal, "") for base in self.bases], self.gpu.kind
        )

        ours = self.descriptors()
        offer = self.agent.get_agent_metadata(), ours, self.gpu.kind
        metadata, theirs, their_kind = self.exchange(offer)
        if self.role == INITIATOR:
            peer = self.agent.add_remote_agent(metadata)
            self.local = self.agent.prep_xfer_dlist("", ours, self.gpu.kind)
            self.remote = self.agent.prep_xfer_dlist(peer, theirs, their_kind)

    def descriptors(self) -> Words:
        """Every block. Intel's addresses have the top bit set, so not int64."""
        size = self.shape.block_size
        offsets = np.arange(0, self.shape.region_size, size, dtype=np.uint64)
        starts = np.add.outer(np.array(self.bases, np.uint64), offsets).ravel()
        rows = np.empty((len(starts), 3), np.uint64)
        rows[:, 0], rows[:, 1:] = starts, (size, self.gpu.ordinal)
        return rows

    def exchange(self, value: object = None) -> Any:
        """Swaps a value with the other side, which makes it a barrier too."""
        if self.role == INITIATOR:
            self.pipe.send(value)
            return self.pipe.recv()
        theirs = self.pipe.recv()
        self.pipe.send(value)
        return theirs

    def fill(self, epoch: int, regions: Iterable[int]) -> None:
        for region in regions:
            content = self.shape.content(self.role, region, epoch)
            self.gpu.write(self.bases[region], content)

    def wrong_blocks(self, epoch: int, regions: Iterable[int]) -> int:
        """Counts them at the destination of a transfer, unchosen ones included."""
        shape, ours, theirs = self.shape, self.role, 1 - self.role
        wrong = 0
        for region in regions:
            found = self.gpu.read(self.bases[region], shape.region_size)
            expected = shape.content(ours, region, epoch)
            sent = shape.content(theirs, region, epoch)[shape.chosen(theirs, region)]
            expected[shape.chosen(ours, region)] = sent
            wrong += int((found.reshape(expected.shape) != expected).any(axis=1).sum())
        return wrong

    def prepare(
        self, operation: str, regions: range, message: bytes
    ) -> nixl_xfer_handle:
        step = 2 * self.shape.blocks
        local, remote = (
            np.concatenate([self.shape.chosen(role, n) + n * step for n in regions])
            for role in (INITIATOR, TARGET)
        )
        return self.agent.make_prepped_xfer(
            operation, self.local, local, self.remote, remote, message
        )

    def transfer(self, request: nixl_xfer_handle, pause: float = 0) -> None:
        def is_done() -> bool:
            state = self.agent.check_xfer_state(request)
            if state == "ERR":
                raise RuntimeError("NIXL reports that the transfer failed")
            return bool(state == "DONE")

        self.agent.transfer(request)
        wait_until(is_done, pause)

    def serve(self, notified: Callable[[bytes], None], pause: float = 0) -> None:
        """Keeps the target progressing until the initiator calls exchange()."""

        def is_done() -> bool:
            for message in self.agent.get_new_notifs().get(NAMES[INITIATOR], []):
                notified(message)
            return self.pipe.poll()

        # The initiator limits each transfer, and its death shows in the pipe.
        while not is_done():
            if pause:
                time.sleep(pause)

    def close(self) -> None:
        """Frees the cache. The agent stays, and may allocate and connect again."""
        if self.role == INITIATOR:
            self.local.release()
            self.remote.release()
            self.agent.remove_remote_agent(NAMES[TARGET])
        self.exchange()
        self.agent.deregister_memory(self.registered)
        for base in self.bases:
            self.gpu.free(base)


def run_pair(
    main: Callable[[int, Connection, Options], Result], options: Options
) -> Result:
    """Runs main in both roles, and returns what the initiator's returns."""
    ours, theirs = multiprocessing.Pipe()
    spawn = multiprocessing.get_context("spawn")
    target = spawn.Process(target=main, args=(TARGET, theirs, options), daemon=True)
    target.start()
    theirs.close()
    result = main(INITIATOR, ours, options)
    target.join(PATIENCE_SECONDS)
    if target.exitcode != 0:
        raise RuntimeError(f"the target ended with status {target.exitcode}")
    return result
