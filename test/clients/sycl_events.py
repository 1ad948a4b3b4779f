# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Prints the memory events that UCX gets for an allocation and a free by SYCL."""

import ctypes
import json
import sys

import dpctl
from dpctl.memory import MemoryUSMDevice

KINDS = {1 << 20: "allocated", 1 << 21: "freed"}  # from ucm.h
SIZE = 64 << 20  # SYCL keeps smaller ones

events = []


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_size_t), ctypes.c_void_p)
def note(kind, event, _):
    if event[1] == SIZE:
        events.append([KINDS[kind], event[0]])


def use_sycl():
    buffer = MemoryUSMDevice(SIZE, queue=dpctl.SyclQueue("level_zero:gpu:0"))
    return buffer.__sycl_usm_array_interface__["data"][0]


if sys.argv[1] == "sycl_first":
    use_sycl()
ucx = ctypes.CDLL("libucs.so.0", ctypes.RTLD_GLOBAL)
assert ucx.ucm_set_event_handler(sum(KINDS), 0, note, None) & 0xFF == 0
address = use_sycl()
ucx.ucm_unset_event_handler(sum(KINDS), note, None)
print(json.dumps({"address": address, "events": events}))
