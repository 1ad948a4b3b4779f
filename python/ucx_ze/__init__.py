# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Adds the plugin's modules to UCX_PLUGIN_PATH, after the user's own folders.

ucx_ze.pth imports this as each Python starts, before any UCX reads its settings.
So it imports nothing that Python has not loaded by then.
"""

import os

MODULE_DIR = os.path.join(os.path.dirname(__file__), "lib", "ucx")

_SETTING = "UCX_PLUGIN_PATH"


def _configured_path() -> str:
    """The setting in the user's ucx.conf files, which the variable will override."""
    path = ""
    folders = os.environ.get("HOME"), os.environ.get("UCX_CONFIG_DIR"), "."
    for folder in filter(None, folders):
        try:
            with open(f"{folder}/ucx.conf", "rb") as file:
                lines = os.fsdecode(file.read()).splitlines()
        except OSError:
            continue
        for line in lines:
            name, _, value = line.partition("=")
            if name.strip() == _SETTING:
                path = value.partition(" ;")[0].strip()
    return path


def _add_modules() -> None:
    path = os.environ[_SETTING] if _SETTING in os.environ else _configured_path()
    if MODULE_DIR not in path.split(":"):
        path = f"{path}:{MODULE_DIR}" if path else MODULE_DIR
    os.environ[_SETTING] = path


_add_modules()
