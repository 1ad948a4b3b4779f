# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The wheel's version, for pyproject.toml."""

import subprocess
from pathlib import Path

SCRIPT = Path(__file__).resolve().parent.parent / "buildlib/version"

__version__ = subprocess.check_output([SCRIPT], text=True).strip()
