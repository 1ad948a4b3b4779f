# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""An agent adds a peer, reads and removes it, many times; prints JSON.

Each process sees one card, whose memory is compressed and so is relayed.
"""

import contextlib
import ctypes
import json
import os
import resource
import socket
import stat
import sys
from pathlib import Path

from kv_pair import INITIATOR, NAMES, TARGET, Shape, Side, run_pair
from nixl import nixl_agent_config
from ze_counters import counters

SHAPE = Shape(4, 256, 1000)  # enough blocks for NIXL to split them over its threads
PAUSE = 0.0002


class Heap(ctypes.Structure):
    _fields_ = [(f"field{index}", ctypes.c_size_t) for index in range(10)]


def count_descriptors():
    """All but TCP's, of which UCX keeps one for each endpoint that was closed."""
    count = 0
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(fd).st_mode):
                with socket.socket(fileno=os.dup(fd)) as copy:
                    count += copy.family == socket.AF_UNIX
            else:
                count += 1
    return count


def usage():
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Heap
    heap = mallinfo2()
    maps = Path("/proc/self/maps").read_text()
    return {
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": count_descriptors(),
        "our_mappings": maps.count("memfd:ucx-ze"),
        "heap": heap.field4 + heap.field7,  # mapped chunks, and those in use
    }


def read_once(side, metadata, theirs, epoch):
    side.remote.release()
    side.agent.remove_remote_agent(NAMES[TARGET])
    peer = side.agent.add_remote_agent(metadata)
    side.remote = side.agent.prep_xfer_dlist(peer, theirs, "VRAM")
    request = side.prepare("READ", range(SHAPE.regions), b"")
    side.transfer(request, PAUSE)
    request.release()
    return side.wrong_blocks(epoch, range(SHAPE.regions))


def run_side(role, pipe, rounds):
    os.environ["ZE_AFFINITY_MASK"] = str(role)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    side = Side(role, pipe, SHAPE, nixl_agent_config(num_threads=4))
    peer = side.exchange((side.agent.get_agent_metadata(), side.descriptors()))
    report = {"wrong_blocks": 0, "initiator": [], "target": []}

    for epoch in range(rounds):
        side.fill(epoch, range(SHAPE.regions))
        side.exchange()
        if role == INITIATOR:
            report["wrong_blocks"] += read_once(side, *peer, epoch)
        side.exchange()
        if (epoch + 1) % (rounds // 5) == 0:
            report["initiator"].append(usage())
            report["target"].append(side.exchange(usage()))

    report["relayed"] = counters("relayed_bytes")
    side.close()
    return report


if __name__ == "__main__":
    print(json.dumps(run_pair(run_side, int(sys.argv[1]))))
