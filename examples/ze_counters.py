# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The plugin's counters, read from whichever UCX this process has loaded."""

import ctypes
import re
from pathlib import Path

ListCallback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)


def ucx_libraries(stem: str) -> list[str]:
    """The mapped files of a library such as libucs, whatever a wheel renamed it to."""
    maps = Path("/proc/self/maps").read_text()
    return sorted(set(re.findall(rf" (/.*/{stem}[-.][^/\n]*)$", maps, re.MULTILINE)))


def ucx_version() -> str:
    version = ctypes.CDLL(ucx_libraries("libucp")[0]).ucp_get_version_string
    version.restype = ctypes.c_char_p
    return str(version().decode())


def read_number(ucs: ctypes.CDLL, path: str) -> int:
    # An empty ucs_string_buffer_t is three zero words; the first points to the text.
    text = (ctypes.c_char_p * 3)()
    if ucs.ucs_vfs_path_read_file(path.encode(), text) & 0xFF:
        raise FileNotFoundError(path)
    number = int(text[0] or b"")
    ucs.ucs_string_buffer_cleanup(text)
    return number


def counters(name: str, transport: str = "ze_ipc") -> list[int]:
    """One value for each of UCX's workers that has the transport."""
    ucs = ctypes.CDLL(ucx_libraries("libucs")[0])
    folder = f"/uct/ze/{transport}"
    workers: list[str] = []
    collect = ListCallback(lambda worker, _: workers.append(worker.decode()))
    ucs.ucs_vfs_path_list_dir(folder.encode(), collect, None)
    return [read_number(ucs, f"{folder}/{worker}/{name}") for worker in workers]
