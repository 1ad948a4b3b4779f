# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Device memory from SYCL's allocator, which is also what PyTorch's comes from."""

import ctypes

import dpctl
import numpy as np
from dpctl.memory import MemoryUSMDevice
from ze_memory import Gpu, call, structure

ALLOCATION_PROPERTIES, ID_FIELD = 0x17, 6  # from ze_api.h


class SyclGpu(Gpu):
    def __init__(self, ordinal):
        super().__init__(ordinal)
        self.queue = dpctl.SyclQueue(f"level_zero:gpu:{self.ordinal}")
        self.buffers = {}
        self.allocation_ids = []  # the driver's, which SYCL's pools may repeat

    def allocate(self, size):
        buffer = MemoryUSMDevice(size, queue=self.queue)
        address = buffer.__sycl_usm_array_interface__["data"][0]
        self.buffers[address] = buffer

        properties = structure(ALLOCATION_PROPERTIES)
        pointer = ctypes.c_void_p(address)
        call("zeMemGetAllocProperties", self.context, pointer, properties, None)
        self.allocation_ids.append(properties[ID_FIELD])
        return address

    def free(self, address):
        del self.buffers[address]

    def write(self, address, words):
        self.buffers[address].copy_from_host(words.ravel().view(np.uint8))

    def read(self, address, size):
        return self.buffers[address].copy_to_host()[:size].view(np.uint64)
