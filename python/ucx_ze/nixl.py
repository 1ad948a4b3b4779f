# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Finds the UCX that this environment's NIXL will load, and loads neither."""

import importlib
import importlib.metadata
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ADVICE = "The plugin works with NIXL 1.4.1 to 1.5: pip install 'nixl>=1.4.1,<1.6'"
LINKER = "/lib64/ld-linux-x86-64.so.2"


class Nixl(NamedTuple):
    version: str
    libucp: Path


class _Chosen(BaseException):
    """Ends the import of NIXL, with the folder of the package that it chose."""


class _StopAtApi:
    """The module _api would load NIXL's libraries, and in some releases PyTorch."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> None:
        if path and re.fullmatch(r"nixl\w*\._api", name):
            raise _Chosen(path[0])


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "of unknown version"


def _chosen_package() -> Path | None:
    """The package nixl picks one such as nixl_cu12, by the CUDA of PyTorch."""
    stop = _StopAtApi()
    sys.meta_path.insert(0, stop)
    try:
        importlib.import_module("nixl._api")
    except _Chosen as chosen:
        return Path(chosen.args[0])
    except ImportError as error:
        if error.name != "nixl":
            problem = f"NIXL {_version('nixl')} cannot be imported: {error}"
            raise LookupError(f"{problem}. {ADVICE}") from error
    finally:
        sys.meta_path.remove(stop)
    return None


def linked_library(file: Path, stem: str) -> Path:
    """Where the dynamic linker finds a library of FILE. A wheel renames it."""
    if not file.is_file():
        raise LookupError(f"there is no {file}")
    listing = subprocess.run(
        [LINKER, file],
        env={**os.environ, "LD_TRACE_LOADED_OBJECTS": "1"},
        capture_output=True,
    ).stdout
    found = re.search(
        rf"^\t(?:{stem}[-.]\S+ => )?(.*/{stem}[-.][^/]+) \(0x\w+\)$",
        os.fsdecode(listing),
        re.MULTILINE,
    )
    if found is None:
        raise LookupError(f"the dynamic linker finds no {stem} for {file}")
    return Path(found[1])


def find() -> Nixl | None:
    """Returns None without NIXL, and raises LookupError for one that is broken."""
    package = _chosen_package()
    if package is None:
        return None

    folder = os.environ.get("NIXL_PLUGIN_DIR")
    if folder is None:
        bindings = next(package.glob("_bindings*.so"), package / "_bindings.so")
        folder = str(linked_library(bindings, "libnixl").parent / "plugins")
    libucp = linked_library(Path(folder, "libplugin_UCX.so"), "libucp")
    return Nixl(_version(package.name), libucp)
