# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""A worker's KV cache on its GPU, with bytes that a test can tell apart."""

from ctypes import byref, c_size_t, c_void_p

import numpy as np
from stand_ins import HEAD_SIZE, HEADS, LAYERS
from ze_memory import Gpu, call, structure

BLOCKS, TOKENS = 512, 32
HEAD_BYTES = TOKENS * 2 * HEAD_SIZE * 2  # of one block: keys and values in float16
MODEL_BYTES = LAYERS * BLOCKS * HEADS * HEAD_BYTES

PHYSICAL_MEM_DESC, READ_WRITE = 0x20, 1  # from ze_api.h


def content(seed, rank, size):
    """One rank's heads, in the layout that the connector asks for."""
    words = np.random.PCG64(seed).random_raw(MODEL_BYTES // 8)
    whole = words.reshape(LAYERS, BLOCKS, HEADS, -1)
    return np.split(whole, size, axis=2)[rank]


class Cache:
    def __init__(self, size):
        self.gpu, self.size = Gpu(0), size
        self.address = self.allocate()

    def allocate(self):
        return self.gpu.allocate(self.size)

    def write(self, words):
        self.gpu.write(self.address, words)

    def read(self):
        return self.gpu.read(self.address, self.size)


class SleepingCache(Cache):
    """Virtual memory that keeps its address, as from vLLM's allocator for sleep."""

    def allocate(self):
        self.range = c_void_p(), c_size_t(self.size)
        pointer, size = self.range
        call("zeVirtualMemReserve", self.gpu.context, None, size, byref(pointer))
        self.wake()
        return pointer.value

    def wake(self):
        context, self.physical = self.gpu.context, c_void_p()
        what = structure(PHYSICAL_MEM_DESC, 0, 0, self.size)
        call(
            "zePhysicalMemCreate", context, self.gpu.device, what, byref(self.physical)
        )
        whole = self.physical, c_size_t(0), READ_WRITE
        call("zeVirtualMemMap", context, *self.range, *whole)

    def sleep(self):
        call("zeVirtualMemUnmap", self.gpu.context, *self.range)
        call("zePhysicalMemDestroy", self.gpu.context, self.physical)
