# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Random datatypes with the components, against Open MPI without them.

MPI_RANDOM_SEEDS="FIRST COUNT" tries other seeds.
"""

import os

import pytest
from helpers import DRIVER
from mpi_helpers import KERNELS, TRACING, build_client, complaints, mpirun

RANKS, CALLS = 3, 13
SEEDS = os.environ.get("MPI_RANDOM_SEEDS", "1 30" if DRIVER == "intel" else "1 100")
TRANSPORTS = ["ze_ipc", "ze_copy"]
# Puts and gets go by the gather kernel.
BY_KERNEL = ["send", "send_to_self", "pack", "bcast", "gather", "allgather", "alltoall"]
BY_KERNEL += ["allreduce", "accumulate", "get_accumulate", "write_and_read"]
WITHOUT_US = {
    "OMPI_MCA_accelerator": "^ucx_ze",
    "OMPI_MCA_op": "^ucx_ze",
    "UCX_PLUGIN_PATH": "",
    # It corrupts the heap if a datatype has a lower bound.
    "OMPI_MCA_coll": "^cuda",
}


@pytest.fixture(scope="session")
def launch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    program = build_client(
        "openmpi", folder, "mpi_random/*.c mpi_calls/memory.c mpi_kernels/trace.c"
    )

    def results(memory, env):
        process = mpirun(
            program,
            memory,
            *SEEDS.split(),
            ranks=RANKS,
            env=TRACING | env,
            cwd=folder,
            compiler=True,
        )
        assert complaints(process) == []
        *lines, counters = process.stdout.splitlines()
        pairs = (word.split("=") for word in counters.split())
        return lines, {name: int(number) for name, number in pairs}

    return results


@pytest.fixture(scope="session")
def expected(launch):
    lines, _ = launch("reference", WITHOUT_US)

    assert len(lines) == CALLS * int(SEEDS.split()[1])
    assert [line for line in lines if line.split()[2] == "0"] == []
    return lines


@pytest.mark.parametrize(
    ("memory", "env", "used"),
    [
        ("malloc", {}, []),
        ("device", {"UCX_ZE_IPC_GATHER": "n"}, TRANSPORTS),
        ("device", KERNELS, TRANSPORTS + BY_KERNEL),
    ],
    ids=["host", "block_by_block", "kernels"],
)
def test_random_datatypes_give_what_open_mpi_gives_alone(
    launch, expected, memory, env, used
):
    lines, counters = launch(memory, env)

    assert sorted(set(lines) - set(expected)) == []
    assert len(lines) == len(expected)
    # Only types with more than a few gaps need the kernel.
    least = int(SEEDS.split()[1]) // 5
    assert [name for name in counters if counters[name] > least] == used, counters
    assert [name for name in counters if counters[name] > 0] == used
