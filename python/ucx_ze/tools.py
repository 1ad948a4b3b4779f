# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Starts the tools. In the wheel they name no UCX library, and get one preloaded."""

import importlib.metadata
import os
import re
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
LIBUCX = r"libucx([-_]cu\d+)?"
OLD_LIBUCX = (
    "this is about NIXL's UCX. This Python also has libucx {}, which is too old to "
    "load the plugin, so do not give GPU memory to ucxx."
)


def _append(variable: str, value: object) -> None:
    before = os.environ.get(variable)
    os.environ[variable] = f"{before}:{value}" if before else str(value)


def _require(tool: Path, stem: str, complaint: str) -> None:
    try:
        nixl.linked_library(tool, stem)
    except LookupError as error:
        raise LookupError(complaint) from error


def _find_libucx() -> importlib.metadata.Distribution | None:
    """The wheel that ucxx loads, which has a name for each release of CUDA."""
    wheels = importlib.metadata.distributions()
    return next((w for w in wheels if re.fullmatch(LIBUCX, w.name or "")), None)


def _is_too_old(libucx: importlib.metadata.Distribution) -> bool:
    return [int(number) for number in re.findall(r"\d+", libucx.version)] < [1, 22]


def _preload(libucp: Path) -> None:
    if " " in str(libucp):  # LD_PRELOAD splits there
        _append("LD_LIBRARY_PATH", libucp.parent)
        _append("LD_PRELOAD", libucp.name)
    else:
        _append("LD_PRELOAD", libucp)


def _preload_ucx(tool: Path) -> None:
    """The variables are for the report, and for the remedy if UCX does not suit."""
    found, libucx = nixl.find(), _find_libucx()
    if found is None and libucx is not None:
        os.environ["ZE_INFO_LIBUCX"] = libucx.version
        _preload(Path(str(libucx.locate_file("libucx/lib/libucp.so.0"))))
        return
    if found is None:
        _append("LD_PRELOAD", "libucp.so.0")
        _require(tool, "libucp", NO_UCX)
        return

    if libucx is not None and _is_too_old(libucx):
        print(f"{tool.name}: {OLD_LIBUCX.format(libucx.version)}", file=sys.stderr)
    os.environ["ZE_INFO_NIXL"] = found.version
    # Beside the system's libefa, this module of NIXL's wheel crashes at exit.
    os.environ.setdefault("UCX_MODULES", "^efa")
    _preload(found.libucp)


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
