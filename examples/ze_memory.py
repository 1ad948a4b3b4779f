# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Level Zero device memory through ctypes, in place of PyTorch's XPU tensors."""

import ctypes
import os
from ctypes import byref, c_size_t, c_uint32, c_void_p

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]

# From ze_api.h
DEVICE_PROPERTIES, GROUP_PROPERTIES = 0x3, 0x6
CONTEXT_DESC, QUEUE_DESC, DEVICE_MEM_ALLOC_DESC = 0xD, 0xE, 0x15
GPU_ONLY, GROUP_COMPUTE, GROUP_COPY, MODE_SYNCHRONOUS = 1, 1, 2, 1
NAME_OFFSET, GROUP_FIELDS = 112, 10
VENDOR_FIELD, VENDOR_INTEL = 5, 0x8086

loader = ctypes.CDLL("libze_loader.so.1")


def call(function: str, *arguments: object) -> None:
    if result := loader[function](*arguments):
        raise RuntimeError(f"{function} failed with {result:#x}")


def structure(stype: int, *fields: int) -> ctypes.Array[c_uint32]:
    """A structure with no extension, and 32-bit fields that default to 0."""
    return (c_uint32 * 128)(stype, 0, 0, 0, *fields)


def handles(function: str, *owner: c_void_p) -> list[c_void_p]:
    count = c_uint32(0)
    call(function, *owner, byref(count), None)
    found = (c_void_p * count.value)()
    call(function, *owner, byref(count), found)
    return [c_void_p(handle) for handle in found]


def copy_group(device: c_void_p) -> int:
    """The ordinal of a copy engine's queue group, or 0 without one."""
    count = c_uint32(16)
    groups = np.zeros((count.value, GROUP_FIELDS), np.uint32)
    groups[:, 0] = GROUP_PROPERTIES
    call("zeDeviceGetCommandQueueGroupProperties", device, byref(count), groups.ctypes)
    flags = groups[: count.value, 4] & (GROUP_COMPUTE | GROUP_COPY)
    return int(np.argmax(flags == GROUP_COPY))


class Gpu:
    """One GPU, for one thread at a time. Ordinals wrap around the GPUs there are."""

    kind = "VRAM"  # NIXL's name for its memory

    def __init__(self, ordinal: int) -> None:
        call("zeInit", GPU_ONLY)
        gpus = [
            (driver, device)
            for driver in handles("zeDriverGet")
            for device in handles("zeDeviceGet", driver)
        ]
        if not gpus:
            raise RuntimeError("Level Zero finds no GPU")
        self.ordinal = ordinal % len(gpus)
        driver, self.device = gpus[self.ordinal]

        properties = structure(DEVICE_PROPERTIES)
        call("zeDeviceGetProperties", self.device, properties)
        self.name = bytes(properties)[NAME_OFFSET:].partition(b"\0")[0].decode()
        # Over an emulated kernel, Intel's driver looks as it does on hardware.
        is_intel = properties[VENDOR_FIELD] == VENDOR_INTEL
        self.is_simulated = not is_intel or "XE_EMULATION_NODES" in os.environ

        self.context, self.list = c_void_p(), c_void_p()
        call("zeContextCreate", driver, structure(CONTEXT_DESC), byref(self.context))
        queue = structure(QUEUE_DESC, copy_group(self.device), 0, 0, MODE_SYNCHRONOUS)
        where = self.context, self.device
        call("zeCommandListCreateImmediate", *where, queue, byref(self.list))

    def allocate(self, size: int) -> int:
        address = c_void_p()
        what = structure(DEVICE_MEM_ALLOC_DESC), c_size_t(size), c_size_t(0)
        call("zeMemAllocDevice", self.context, *what, self.device, byref(address))
        return address.value or 0

    def free(self, address: int) -> None:
        call("zeMemFree", self.context, c_void_p(address))

    def copy(self, to: int, source: int, size: int) -> None:
        what = c_void_p(to), c_void_p(source), c_size_t(size)
        call("zeCommandListAppendMemoryCopy", self.list, *what, None, 0, None)

    def write(self, address: int, words: Words) -> None:
        words = np.ascontiguousarray(words)
        self.copy(address, words.ctypes.data, words.nbytes)

    def read(self, address: int, size: int) -> Words:
        words = np.empty(size // 8, np.uint64)
        self.copy(words.ctypes.data, address, words.nbytes)
        return words


class Host(Gpu):
    """The same with host memory, to compare with."""

    kind = "DRAM"

    def __init__(self) -> None:
        super().__init__(0)
        self.buffers: dict[int, NDArray[np.uint8]] = {}

    def allocate(self, size: int) -> int:
        buffer = np.zeros(size, np.uint8)
        self.buffers[buffer.ctypes.data] = buffer
        return buffer.ctypes.data

    def free(self, address: int) -> None:
        del self.buffers[address]

    def copy(self, to: int, source: int, size: int) -> None:
        ctypes.memmove(to, source, size)
