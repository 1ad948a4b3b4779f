# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Times KV transfers between two NIXL agents, from posting until NIXL says DONE.

Exits with 1 if a byte was wrong, ze_ipc did not carry them all, or NIXL did not
post the scatter lists that were asked for. With --tcp, ze_ipc is to carry none.
"""

import argparse
import json
import os
import re
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from tempfile import TemporaryDirectory
from typing import Any

# Both would log to standard output, and NIXL reads its level as it is imported.
os.environ.setdefault("NIXL_LOG_LEVEL", "WARN")
os.environ.setdefault("UCX_LOG_FILE", "stderr")
os.environ.setdefault("UCX_NET_DEVICES", "lo")

from kv_pair import INITIATOR, SOURCE, Shape, Side, run_pair
from nixl import nixl_agent_config
from ze_counters import counters, ucx_version
from ze_memory import Gpu, Host

# A 4096-token prompt in blocks of 16: 32 layers of 8 KV heads, and 80 layers of 1
SHAPES = [Shape(64, 256, 32 << 10), Shape(160, 256, 4 << 10)]

BOTH = ["READ", "WRITE"]
MAX_WARM_UP = 10  # seconds

Record = dict[str, Any]


def parse_shape(text: str) -> Shape:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2}", text):
        raise argparse.ArgumentTypeError("give three positive numbers, as 64x256x4096")
    shape = Shape(*map(int, text.split("x")))
    if shape.block_size % 8:
        raise argparse.ArgumentTypeError("BYTES must be a multiple of 8")
    return shape


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--shape",
        type=parse_shape,
        action="append",
        metavar="REGIONSxBLOCKSxBYTES",
        help="may be repeated; by default 64x256x32768 and 160x256x4096",
    )
    add("--repeats", type=int, default=20, help="timed transfers a row (20)")
    add("--num-threads", type=int, default=0, help="NIXL's num_threads (0)")
    add("--no-progress-thread", action="store_true")
    add("--sgl", action="store_true", help="repeat each WRITE as a scatter list")
    add("--offload", action="store_true", help="repeat from and to host memory")
    add("--tcp", action="store_true", help="as between nodes, and host memory too")
    add("--json", action="store_true", help="print one object, not a table")
    options = parser.parse_args()
    if options.repeats < 1 or options.num_threads < 0:
        parser.error("--repeats must be positive, and --num-threads not negative")
    if options.tcp and (options.sgl or options.offload):
        parser.error("--tcp excludes --sgl and --offload")
    return options


def time_transfers(side: Side, operation: str, epoch: int, count: int) -> list[float]:
    """Refills both caches, then returns the initiator's times in milliseconds."""
    regions, times = range(side.shape.regions), []
    side.fill(epoch, regions)
    side.exchange()
    if side.role == INITIATOR:
        for _ in range(count):
            request = side.prepare(operation, regions, b"done")
            start = time.perf_counter()
            side.transfer(request)
            times.append((time.perf_counter() - start) * 1e3)
            request.release()
    else:
        side.serve(lambda _: None)
    side.exchange()
    return times


def warm_up(side: Side, operation: str, epoch: int) -> None:
    """Connects, and goes on while copy engines stand in for the gather kernel."""
    end = time.monotonic() + MAX_WARM_UP
    is_early = True
    while is_early:
        before = sum(counters("kernel_not_ready"))
        time_transfers(side, operation, epoch, 1)
        is_early = sum(counters("kernel_not_ready")) > before and time.monotonic() < end
        is_early |= side.exchange(is_early)


def measure(side: Side, operation: str, epoch: int, repeats: int) -> Record:
    shape = side.shape
    warm_up(side, operation, epoch)
    before = {name: sum(counters(name)) for name in ("bytes", "kernel_launches")}
    times = time_transfers(side, operation, epoch + 1, repeats)
    added = {name: sum(counters(name)) - value for name, value in before.items()}

    wrong = 0
    if side.role != SOURCE[operation]:
        wrong = side.wrong_blocks(epoch + 1, range(shape.regions))
    wrong += side.exchange(wrong)
    record: Record = {
        "op": operation,
        "memory": side.gpu.kind,
        "regions": shape.regions,
        "blocks": shape.regions * shape.blocks,
        "block_size": shape.block_size,
        "verified": wrong == 0,
        "direct": added["bytes"] == repeats * shape.bytes_moved,
        "gather": added["kernel_launches"] > 0,
        "sgl": False,
    }
    if times and not wrong:
        median = statistics.median(times)
        record |= {"median_ms": median, "min_ms": min(times), "max_ms": max(times)}
        record["gb_per_s"] = shape.bytes_moved / median / 1e6
    return record


def measure_agent(
    role: int,
    pipe: Connection,
    shape: Shape,
    options: argparse.Namespace,
    operations: list[str],
    gpu: Gpu | None = None,
) -> tuple[list[Record], Record]:
    """Returns a row for each operation, and a description of the machine.

    The agent ends here, or its progress thread would compete with the next one's.
    """
    config = nixl_agent_config(
        enable_prog_thread=not options.no_progress_thread,
        num_threads=options.num_threads,
    )
    side = Side(role, pipe, shape, config, gpu)
    rows = [
        measure(side, operation, 2 * number, options.repeats)
        for number, operation in enumerate(operations)
    ]
    driver = os.environ.get("ZE_RUN_DRIVER", "system")
    machine = {
        "ucx": ucx_version(),
        "driver": driver,
        "simulated": side.gpu.is_simulated,
        "gpus": [side.gpu.name, side.exchange(side.gpu.name)],
    }
    side.close()
    return rows, machine


@contextmanager
def environment(**values: str) -> Iterator[None]:
    saved = dict(os.environ)
    os.environ.update(values)
    yield
    os.environ.clear()
    os.environ.update(saved)


def measure_lists(
    role: int, pipe: Connection, shape: Shape, options: argparse.Namespace
) -> Record:
    """A NIXL that lacks scatter lists would post block by block.

    Nothing counts lists, but UCX can write a file as it chooses their protocol.
    """
    with (
        TemporaryDirectory() as folder,
        environment(
            NIXL_UCX_SGL_ENABLE="y", UCX_PROTO_INFO="* sgl*", UCX_PROTO_INFO_DIR=folder
        ),
    ):
        (row,), _ = measure_agent(role, pipe, shape, options, ["WRITE"])
        return row | {"sgl": True, "sgl_posted": bool(os.listdir(folder))}


def run_side(role: int, pipe: Connection, options: argparse.Namespace) -> Record:
    if options.sgl:
        os.environ["NIXL_UCX_SGL_ENABLE"] = "n"  # for the rows to compare with
    if options.tcp:
        os.environ["UCX_TLS"] = "^ze_ipc,sm,ib"
    results = []
    for shape in options.shape or SHAPES:
        rows, machine = measure_agent(role, pipe, shape, options, BOTH)
        results += rows
        if options.tcp:
            results += measure_agent(role, pipe, shape, options, BOTH, Host())[0]
        if options.offload:
            near = Host() if role == INITIATOR else None
            results += measure_agent(role, pipe, shape, options, BOTH, near)[0]
        if options.sgl:
            results.append(measure_lists(role, pipe, shape, options))

    return machine | {
        "progress_thread": not options.no_progress_thread,
        "num_threads": options.num_threads,
        "repeats": options.repeats,
        "tcp": options.tcp,
        "results": results,
    }


def print_table(report: Record) -> None:
    print("NIXL over UCX {ucx}, {driver} driver, {gpus[0]}".format(**report))
    if report["simulated"]:
        print("These are not the figures of an Intel GPU.")
    for row in report["results"]:
        work = "{op:5} {blocks:6} x {block_size:6} B in {regions:3} regions:"
        figure = "{median_ms:8.2f} ms ({min_ms:.2f} to {max_ms:.2f}), "
        figure += "{gb_per_s:.2f} GB/s"
        path = "ze_ipc" if row["direct"] else "NOT direct"
        if report["tcp"]:
            path = "{memory} over TCP"
        elif row["memory"] == Host.kind:
            path += ", with the initiator's host memory"
        if row["sgl"]:
            path += ", scatter list" if row["sgl_posted"] else ", NOT a scatter list"
        line = f"{work} {figure if row['verified'] else 'WRONG BYTES'}, {path}"
        print(line.format(**row))


def has_passed(row: Record, tcp: bool) -> bool:
    took_its_path = row["direct"] != tcp and row.get("sgl_posted", True)
    return bool(row["verified"] and took_its_path)


def main() -> int:
    options = parse_options()
    report = run_pair(run_side, options)
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        print_table(report)
    return int(not all(has_passed(row, options.tcp) for row in report["results"]))


if __name__ == "__main__":
    raise SystemExit(main())
