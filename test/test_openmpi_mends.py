# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Correct programs that Open MPI gets wrong on UCX or on GPU memory, if unmended."""

import pytest
from mpi_helpers import build_client, complaints, mpirun

# Each case of test/clients/mpi_mends, and the transport that its GPU bytes take
TRANSPORTS = {
    "polling": "ze_ipc",
    "message_under_lock": "ze_ipc",
    "threads_that_end": "ze_ipc",
    "many_attachments": "ze_ipc",
    "attachments_that_share_pages": "ze_ipc",
    "pairs": "ze_ipc",
    "single_elements": "ze_ipc",
    "communicators_from_groups": "ze_ipc",
    "long_read": "ze_copy",
    "portable_file": "ze_copy",
    "mixed_memory": "ze_copy",
    "mixed_operands": "ze_copy",
}
ON_ANY_MEMORY = [case for case in TRANSPORTS if not case.startswith("mixed")]


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mends")
    return build_client("openmpi", folder, "mpi_mends/*.c mpi_calls/memory.c")


def bytes_moved(client, memory, case):
    process = mpirun("timeout", 100, client, memory, case, ranks=2, cwd=client.parent)

    assert complaints(process) == []
    numbers = map(int, process.stdout.split())
    return dict(zip(["ze_ipc", "ze_copy"], numbers, strict=True))


@pytest.mark.parametrize("case", ON_ANY_MEMORY)
def test_a_host_program_is_right(client, case):
    assert bytes_moved(client, "malloc", case) == {"ze_ipc": 0, "ze_copy": 0}


@pytest.mark.parametrize(
    ("memory", "case"),
    [
        *(("device", case) for case in [*ON_ANY_MEMORY, "mixed_memory"]),
        ("virtual", "mixed_memory"),
        ("virtual", "mixed_operands"),
    ],
)
def test_a_gpu_program_is_right(client, memory, case):
    assert bytes_moved(client, memory, case)[TRANSPORTS[case]] > 0


def test_a_local_reduction_that_no_host_buffer_can_span_returns_an_error(client):
    case = "mixed_operands_far_apart"

    process = mpirun("timeout", 100, client, "device", case, ranks=2)

    assert process.stdout.count("refused") == 2
    assert all("no room for their datatype" in text for text in complaints(process))
