"""Starts the tools. In the wheel they name no UCX library, and get one preloaded."""

import os
import signal
import sys
from pathlib import Path

from . import nixl

BIN = Path(__file__).parent / "bin"
NO_LOADER = (
    "the dynamic linker finds no libze_loader.so.1. Install the Level Zero loader: "
    "libze1 on Debian and Ubuntu, or level-zero on conda-forge."
)
NO_UCX = f"this Python has no NIXL, and the system has no UCX. {nixl.ADVICE}"


def _append(variable: str, value: object) -> None:
    before = os.environ.get(variable)
    os.environ[variable] = f"{before}:{value}" if before else str(value)


def _require(tool: Path, stem: str, complaint: str) -> None:
    try:
        nixl.linked_library(tool, stem)
    except LookupError as error:
        raise LookupError(complaint) from error


def _preload_ucx(tool: Path) -> None:
    found = nixl.find()
    if found is None:
        _append("LD_PRELOAD", "libucp.so.0")
        _require(tool, "libucp", NO_UCX)
        return

    # For the report, and for the remedy if that UCX does not suit
    os.environ["ZE_INFO_NIXL"] = found.version
    # Beside the system's libefa, this module of NIXL's wheel crashes at exit.
    os.environ.setdefault("UCX_MODULES", "^efa")
    if " " in str(found.libucp):  # LD_PRELOAD splits there
        _append("LD_LIBRARY_PATH", found.libucp.parent)
        _append("LD_PRELOAD", found.libucp.name)
    else:
        _append("LD_PRELOAD", found.libucp)


def _run(name: str) -> None:
    try:
        _require(BIN / name, "libze_loader", NO_LOADER)
        _preload_ucx(BIN / name)
    except LookupError as error:
        sys.exit(f"{name}: {error}")

    # Python ignores these, and the tool would inherit that.
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(BIN / name, [name, *sys.argv[1:]])


def info() -> None:
    _run("ucx_ze_info")


def bench() -> None:
    _run("ucx_ze_bench")
