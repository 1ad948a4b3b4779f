# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Each row of the table in docs/mpi.md, against the same calls on host memory."""

import functools
import os
import re
from typing import NamedTuple

import pytest
from helpers import DRIVER, OBJ, SOFTWARE_DRIVER, run
from mpi_helpers import ENV, MANUAL, RUN, TITLES, build_client, complaints

KIB, MIB = 1 << 10, 1 << 20

MODE = r"(\+nonblocking|\+persistent)?"

# The start of each row, and the cases of test/clients/mpi_calls that it stands
# for. A case belongs to the first row that matches.
ROWS = {
    "MPI-IO": "file.*",
    "`MPI_Pack`": "pack.*",
    "`MPI_Reduce_local`": "reduce_local.*",
    "A datatype from `MPI_BOTTOM`": "(bcast_)?bottom.*",
    "A put or get with gaps": r"put_get.*\+gaps",
    "A put or get from a rank to itself": "put_get_self",
    "`MPI_Put`": "put_get.*",
    "`MPI_Accumulate`": "(get_)?accumulate.*",
    "`MPI_Fetch_and_op`": "fetch_and_op.*|compare_and_swap",
    "A window in host": "host_window",
    "A window in shared": "shared_window",
    "A datatype with gaps": r".*\+gaps|vector|subarray|struct",
    "`MPI_Send`": f"([sr]?send|sendrecv|mrecv|contiguous){MODE}",
    "Partitioned": "partitioned",
    "A send from a rank to itself": "self.*",
    "`MPI_Bsend`": "bsend.*|sendrecv_replace",
    "`MPI_Bcast`": f"(bcast|neighbor_.*){MODE}",
    "`MPI_Allgather` with `MPI_IN_PLACE`": r"allgather\+in_place",
    "`MPI_Gather`": r"((all)?gatherv?|scatterv?|alltoall[vw]?)(\+.*)?",
    "`MPI_Reduce`": r"((all)?reduce|reduce_scatter.*|(ex)?scan|each_op)(\+.*)?",
}

# The usual algorithm overruns its own buffer if a datatype has a lower bound, on
# host memory too.
CALLS_ENV = {**ENV, "OMPI_MCA_coll_libnbc_ireduce_algorithm": "binomial"}


class Result(NamedTuple):
    case: str
    size: int
    changed: int
    different: int
    ze_ipc: int
    ze_copy: int
    relayed: int

    def is_right(self):
        return self.changed > 0 and self.different == 0

    def took(self, path):
        return {
            "direct": self.ze_ipc > 0,
            "relayed": self.relayed > 0,
            "staged": self.ze_ipc + self.relayed == 0 and self.ze_copy > 0,
            "local": self.ze_ipc + self.relayed == 0,
            "either": self.ze_ipc + self.ze_copy + self.relayed > 0,
        }[path]


def documented():
    """Maps each row's start to what the manual says of each MPI."""
    section = MANUAL.read_text().partition("## What takes device pointers")[2]
    section = section.partition("\n## ")[0]
    table = {}
    for calls, *cells in re.findall(r"(?m)^\| (.*) \| (\w+) \| (\w+) \|$", section):
        start = next(start for start in ROWS if calls.startswith(start))
        table[start] = dict(zip(TITLES, cells, strict=True))
    return table


def row_of(case):
    return next(row for row, pattern in ROWS.items() if re.fullmatch(pattern, case))


def promise(mpi, case):
    return TABLE[row_of(case)][mpi]


TABLE = documented()


class Client:
    def __init__(self, mpi, folder):
        self.mpi, self.folder = mpi, folder
        self.program = build_client(mpi, folder, "mpi_calls/*.c")
        self.cases = run(RUN, "--mpi", mpi, self.program).stdout.split()
        self.working = [case for case in self.cases if promise(mpi, case) != "fails"]

    def launch(self, cases, size, memory="device", env=None):
        """Starts it with no flag for MPI, and the settings for the ranks alone."""
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        result = run(
            *(RUN, "--mpi", self.mpi, "mpirun", "-n", 4, "env", *settings),
            *(self.program, memory, size, *cases),
            env=CALLS_ENV,
            cwd=self.folder,
        )
        lines = re.findall(r"(?m)^(\S+)((?: \d+){6})$", result.stdout)
        return result, [Result(case, *map(int, rest.split())) for case, rest in lines]

    def check(self, cases, size, warning=None, **options):
        process, results = self.launch(cases, size, **options)

        assert [
            text for text in complaints(process) if not (warning and warning in text)
        ] == []
        assert bool(warning) == bool(complaints(process))
        assert cases
        assert [result.case for result in results] == cases
        assert [result for result in results if not result.is_right()] == []
        return results


@pytest.fixture(scope="session")
def client_of(tmp_path_factory):
    return functools.cache(lambda mpi: Client(mpi, tmp_path_factory.mktemp(mpi)))


def is_worth_a_mib(case):
    """All variants run at the smaller sizes. At this one they would take minutes.

    Persistent calls share the code of non-blocking ones. On Intel's driver, each
    copy waits for a core on which the ranks spin. A view has a block for each
    number.
    """
    if case.startswith("file_view"):
        return False
    if DRIVER == "intel":
        return "+" not in case or re.fullmatch(r"(send|allreduce|put_get)\+\w+", case)
    return case.count("+") < 2 or "persistent" not in case


def test_the_manual_has_each_row_and_each_row_has_cases(client_of):
    assert set(TABLE) == set(ROWS) == set(map(row_of, client_of("openmpi").cases))


@pytest.mark.parametrize("size", [16, 16 * KIB, MIB])
@pytest.mark.parametrize("mpi", TITLES)
def test_calls_give_the_hosts_result_by_the_documented_path(client_of, mpi, size):
    cases = client_of(mpi).working
    if size == MIB:
        cases = list(filter(is_worth_a_mib, cases))

    results = client_of(mpi).check(cases, size)

    assert [each for each in results if not each.took(promise(mpi, each.case))] == []


@pytest.mark.parametrize("memory", ["managed", "virtual", "two_gpus"])
def test_other_memory_gives_the_hosts_result(client_of, memory):
    cases = ["send", "self", "vector", "struct", "bottom_mixed+gaps", "pack+gaps"]
    cases += ["alltoall", "allreduce", "scan+nonblocking+user_op+gaps", "put_get"]
    cases += ["accumulate", "fetch_and_op", "compare_and_swap", "file", "file_all"]

    client_of("openmpi").check(cases, 16 * KIB, memory=memory)


FCOLLS = ["dynamic", "dynamic_gen2", "individual", "vulcan"]


@pytest.mark.parametrize(
    ("setting", "value", "rows"),
    [
        *(("fcoll", name, "MPI-IO") for name in FCOLLS),
        ("io", "romio341", "MPI-IO"),
        ("osc_ucx_acc_single_intrinsic", 1, "`MPI_(Accumulate|Fetch)|A window in host"),
        ("osc_ucx_enable_nonblocking_accumulate", 1, "`MPI_Accumulate"),
    ],
)
def test_another_component_or_hint_gives_the_hosts_result(
    client_of, setting, value, rows
):
    client = client_of("openmpi")
    cases = [case for case in client.working if re.match(rows, row_of(case))]
    if value == "romio341":
        # With gaps it leaves garbage past the end, so the host is no reference.
        cases = [case for case in cases if not re.match("file_end.*gaps", case)]

    results = client.check(cases, 4 * KIB, env={f"OMPI_MCA_{setting}": value})

    assert [each for each in results if not each.took("either")] == []


def test_ucc_gives_the_hosts_result(client_of):
    client = client_of("openmpi")
    rows = "`MPI_(Bcast|Allgather|Gather|Reduce)`"
    cases = [case for case in client.working if re.match(rows, row_of(case))]
    cases = [case for case in cases if not re.search("persistent|user_op|neigh", case)]
    env = {"OMPI_MCA_coll_ucc_enable": 1, "OMPI_MCA_coll_ucc_priority": 100}

    results = {each.case: each for each in client.check(cases, 4 * KIB, env=env)}

    # Open MPI's own broadcast is direct, so this tells that UCC carried it.
    assert results["bcast"].took("staged")
    assert results["bcast+nonblocking"].took("staged")


@pytest.mark.skipif(DRIVER != "intel", reason="it pairs Intel's driver with ours")
def test_buffers_may_belong_to_two_drivers_of_a_process(client_of):
    drivers = f"{os.environ['ZE_ENABLE_ALT_DRIVERS']},{OBJ}/.libs/libze_sim_host.so"
    # Data Center GPU Max has other addresses than Arc B.
    env = {"ZE_ENABLE_ALT_DRIVERS": drivers, "ZE_SIM_MACHINE": "pvc", "ZE_SIM_TILES": 1}
    cases = ["self", "vector", "pack+gaps", "reduce_local", "reduce_local+user_op"]

    client_of("openmpi").check(
        cases, 16 * KIB, "different drivers", memory="two_gpus", env=env
    )


def test_the_client_sees_a_copy_that_did_not_happen(client_of):
    env = {**SOFTWARE_DRIVER, "ZE_SIM_IGNORED_COPY_SIZE": 1008}

    _, [result] = client_of("openmpi").launch(["pack"], 1008, env=env)

    assert result.different > 7000
