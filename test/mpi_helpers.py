# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""What the MPI tests share."""

import re

import pytest
from helpers import DRIVER, NO_KERNEL_ON_INTEL, ROOT, RUNTIME, WITH_COMPILER, run

RUN = ROOT / "buildlib/run"
CLIENTS = ROOT / "test/clients"
MANUAL = ROOT / "docs/mpi.md"
TITLES = {"openmpi": "Open MPI", "mpich": "MPICH"}

ENV = {
    **NO_KERNEL_ON_INTEL,
    "MPIEXEC_TIMEOUT": 300,
    # Ranks that spin would keep the others off the cores.
    "OMPI_MCA_mpi_yield_when_idle": 1,
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": 1,
    # The others open the machine's NICs, and one then sleeps for a second.
    "OMPI_MCA_btl": "self,sm",
    # UCX's CUDA modules would claim the cuda driver's memory.
    "UCX_MODULES": "^cuda,gda,gdp",
}

# Each call waits for its kernel to be built, and no launch is given up.
KERNELS = {"UCX_ZE_IPC_GATHER": "y", "UCX_ZE_IPC_GATHER_WAIT": "20s"}

TRACING = {"ZE_ENABLE_TRACING_LAYER": 1}

on_host_driver = pytest.mark.skipif(
    DRIVER != "host", reason="the result does not depend on the driver"
)


def build_client(mpi, folder, patterns, *flags):
    """Compiles the files of test/clients that match into one program."""
    program = folder / f"client_{mpi}"
    common = ROOT / "src/tools/common"
    run(
        *(RUN, "--mpi", mpi, "mpicc", "-O1", "-D_GNU_SOURCE", "-o", program),
        *("-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter"),
        *("-I", ROOT / "src", "-isystem", RUNTIME / "include"),
        *(path for each in patterns.split() for path in CLIENTS.glob(each)),
        *(common / name for name in ["counters.c", "gpu.c", "pattern.c"]),
        *("-L", RUNTIME / "lib", "-lucs", "-lze_loader", *flags),
    )
    return program


def mpirun(*command, ranks=1, env=None, cwd=None, compiler=False, gpus=None):
    """The settings reach only the ranks, so buildlib/run cannot undo them."""
    settings = [f"{name}={value}" for name, value in (env or {}).items()]
    runner = WITH_COMPILER if compiler else [RUN]
    options = ["--gpus", gpus] if gpus else []
    launcher = [*runner, *options, "mpirun", "--bind-to", "none", "-n", ranks]
    return run(*launcher, "env", *settings, *command, env=ENV, cwd=cwd)


def complaints(result):
    return re.findall(r"UCX +(?:WARN|ERROR) +(.*)", result.stdout + result.stderr)
