# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""READs and WRITEs between two NIXL agents; prints what both saw, as JSON.

The target acts the moment a notification comes. After a WRITE it checks its
bytes. After a READ it overwrites them, as a prefill server reuses the blocks.
"""

import argparse
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from kv_pair import INITIATOR, SOURCE, Shape, Side, run_pair, wait_until
from nixl import nixl_agent_config, nixl_thread_sync_t
from ze_counters import counters, ucx_libraries, ucx_version

OPERATIONS = ["READ", "WRITE", "WRITE", "READ"]
PAUSE = 0.0002


def initiate(side, operation, shares):
    together = threading.Barrier(len(shares))

    def transfer(index):
        request = side.prepare(operation, shares[index], b"%d" % index)
        together.wait(60)
        side.transfer(request, PAUSE)
        request.release()

    with ThreadPoolExecutor(len(shares)) as threads:
        list(threads.map(transfer, range(len(shares))))


def react(side, operation, shares, epoch):
    """Returns the wrong blocks, and the notifications."""
    wrong, seen = [], []
    zeros = np.zeros(side.shape.region_size // 8, np.uint64)

    def notified(message):
        # What was posted last would be the last to arrive.
        regions = reversed(shares[int(message)])
        if operation == "WRITE":
            wrong.append(side.wrong_blocks(epoch, regions))
        else:
            for region in regions:
                side.gpu.write(side.bases[region], zeros)
        seen.append(int(message))

    def all_seen():
        side.serve(notified, PAUSE)
        return len(seen) >= len(shares)

    wait_until(all_seen, PAUSE)
    return sum(wrong), sorted(seen)


def open_sycl(role):
    from sycl_memory import SyclGpu

    return SyclGpu(role)


def run_side(role, pipe, options):
    if options.own_gpu:
        os.environ["ZE_AFFINITY_MASK"] = str(role)
    config = nixl_agent_config(
        enable_prog_thread=options.progress_thread,
        num_threads=options.num_threads,
        capture_telemetry=options.telemetry,
    )
    if options.posters > 1:
        config.sync_mode = nixl_thread_sync_t.NIXL_THREAD_SYNC_RW
    shape = Shape(*options.shape)
    regions = range(shape.regions)
    shares = [regions[index :: options.posters] for index in range(options.posters)]

    side = Side(role, pipe, shape, config, open_sycl(role) if options.sycl else None)
    report = {"wrong_blocks": [], "notifications": []}
    for epoch, operation in enumerate(OPERATIONS):
        if options.sycl and epoch > 0:
            side.close()
            side.allocate()
            side.connect()
        side.fill(epoch, regions)
        side.exchange()
        if role == INITIATOR:
            initiate(side, operation, shares)
            wrong, seen = side.exchange()
            if role != SOURCE[operation]:
                wrong = side.wrong_blocks(epoch, regions)
            report["wrong_blocks"].append(wrong)
            report["notifications"].append(seen)
        else:
            side.exchange(react(side, operation, shares, epoch))

    process = {
        "ucx": ucx_version(),
        "ze_ipc": counters("bytes"),
        "relayed": counters("relayed_bytes"),
        "batches": counters("batches"),
        "kernel_launches": counters("kernel_launches"),
        "ze_copy": counters("bytes", "ze_copy"),
        "nic": counters("bytes", "nic"),
        "libraries": ucx_libraries("libuc[mpst]"),
        "modules": ucx_libraries("libuct_ze"),
    }
    if options.sycl:
        process["allocation_ids"] = side.gpu.allocation_ids
        process["platform"] = side.gpu.queue.sycl_device.sycl_platform.name
    report |= {"initiator": process, "target": side.exchange(process)}
    side.close()
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", type=int, nargs=3)
    parser.add_argument("--num-threads", type=int, default=0)
    parser.add_argument("--posters", type=int, default=1)
    for flag in ["--progress-thread", "--own-gpu", "--telemetry"]:
        parser.add_argument(flag, action="store_true")
    parser.add_argument(
        "--sycl", action="store_true", help="allocate by SYCL, anew for each transfer"
    )
    print(json.dumps(run_pair(run_side, parser.parse_args())))
