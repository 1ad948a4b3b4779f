# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Reads the recipes of docs/serving.md, so that the tests run what it says."""

import os
import re
import subprocess
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent

# Each program that a recipe starts only prints its arguments and variables.
RECORDERS = r"""
record() { printf '%s\0' "$@"; printf '\1'; env -0; printf '\2'; }
for name in vllm python kubectl; do eval "$name() { record $name \"\$@\"; }"; done
"""
SET_BY_THE_SHELL = {"PWD", "SHLVL", "_"}


class Launch(NamedTuple):
    words: list
    env: dict

    def option(self, name):
        return self.words[self.words.index(name) + 1]


def blocks(heading):
    """The indented blocks between that heading and the next."""
    text = (ROOT / "docs/serving.md").read_text()
    section = re.search(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", text)[1]
    found = re.findall(r"(?m)(?<=\n\n)((?:    .*\n|\n(?=    ))+)", f"\n{section}")
    return [textwrap.dedent(block) for block in found]


def run_script(script):
    bash = ["/bin/bash", "--norc", "-euc", RECORDERS + script]
    output = subprocess.run(bash, env={}, capture_output=True, check=True).stdout
    for record in os.fsdecode(output).split("\2")[:-1]:
        words, variables = (part.split("\0")[:-1] for part in record.split("\1"))
        env = dict(variable.split("=", 1) for variable in variables)
        yield Launch(words, {name: env[name] for name in env.keys() - SET_BY_THE_SHELL})


def launches(heading):
    """What the section's first block starts, after the lines for every server."""
    return list(run_script(blocks("For every server")[0] + blocks(heading)[0]))


def exports(heading):
    """The variables that the section's first block exports."""
    (launch,) = run_script(blocks(heading)[0] + "record none")
    return launch.env
