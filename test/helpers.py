# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
OBJ = ROOT / ".build/obj"
GTEST = OBJ / "ze_gtest"
RUNTIME = ROOT / ".build/runtime"
MODULES = ROOT / ".build/install/lib/ucx"
DRIVER = os.environ["ZE_RUN_DRIVER"]
HAS_OTHER_GPUS = os.environ["ZE_RUN_GPUS"] != "b580,b580"

# For a test that needs the software driver's settings, whichever driver is on
SOFTWARE_DRIVER = {
    "ZE_ENABLE_ALT_DRIVERS": OBJ / ".libs/libze_sim_host.so",
    "ZE_RUN_DRIVER": "host",
}

# What the manual sets where each process sees one card
UNCOMPRESSED = {"NEOReadDebugKeys": 1, "RenderCompressedBuffersEnabled": 0}

# Runs a command on Intel's driver with its compiler, and so with the kernel
WITH_COMPILER = ["env", "XE_EMULATION_COMPILER=1", ROOT / "buildlib/run"]

# Without it, small blocks get a warning that the kernel cannot be built.
NO_KERNEL_ON_INTEL = {"UCX_ZE_IPC_GATHER": "n"} if DRIVER == "intel" else {}


def on_gpus(models):
    """Runs a command on Intel's driver with those cards."""
    return [ROOT / "buildlib/run", "--gpus", models]


def environment(changes=None):
    # The grace that UCX gives other threads, as it patches each function, is
    # most of a short test's time.
    fixed = {"UCX_NET_DEVICES": "lo", "UCX_MEM_BISTRO_GRACE_DURATION": 0}
    # Tests prove ze_ipc from one byte on, also where eager sends are faster.
    fixed["UCX_ZE_COPY_CPU_COPIES"] = "n"
    merged = {**os.environ, **fixed, **(changes or {})}
    return {name: str(value) for name, value in merged.items()}


def run(*command, env=None, status=0, cwd=None):
    """Runs a command to its end. A status of None accepts any."""
    result = subprocess.run(
        [str(word) for word in command],
        env=environment(env),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert status in (None, result.returncode), result.stdout + result.stderr
    return result


def list_cases():
    """Returns each googletest case with its needs; see gtest/common/needs.h."""
    lines = run(GTEST, "--list-needs").stdout.splitlines()
    return {case: set(needs) for case, *needs in map(str.split, lines)}


def has_debian_mirror():
    if shutil.which("apt-get") is None:
        return False
    options = ["--no-release-info", "--format", "$(REPO_URI)"]
    mirrors = run("apt-get", "indextargets", *options, status=None).stdout
    return re.search(r"/debian/?$", mirrors, re.MULTILINE) is not None


needs_ucx_1_23 = pytest.mark.skipif(
    not has_debian_mirror(), reason="UCX 1.23 comes from a Debian mirror"
)


def compile_c(source, output, *flags):
    path = output.parent / "source.c"
    path.write_text(source)
    run(os.environ.get("CC", "cc"), path, "-o", output, *flags)
    return output
