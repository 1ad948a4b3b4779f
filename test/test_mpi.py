# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Open MPI and MPICH, launched as docs/mpi.md says."""

import functools
import itertools
import re
from typing import NamedTuple

import pytest
from helpers import DRIVER, SOFTWARE_DRIVER, UNCOMPRESSED, needs_ucx_1_23, run
from mpi_helpers import ENV, MANUAL, RUN, TITLES, build_client, complaints

KIB, MIB = 1 << 10, 1 << 20
MIXES = [("device", "device"), ("device", "host"), ("host", "device")]

# What buildlib/run sets, and a documented line must do without
RUN_SETTINGS = ["MPIR_CVAR_CH4_NETMOD", "MPIR_CVAR_NOLOCAL"]

each_mpi = pytest.mark.parametrize("mpi", TITLES)


class Case(NamedTuple):
    operation: str
    source: str
    destination: str
    size: int
    buffers: str

    def __str__(self):
        return ":".join(map(str, self))


def grid(operations, sizes, mixes=MIXES, buffers=("fresh", "reused")):
    return [
        Case(operation, *mix, size, use)
        for operation, mix, size, use in itertools.product(
            operations, mixes, sizes, buffers
        )
    ]


def transport(case):
    """The path that docs/mpi.md gives."""
    if case.operation.endswith("put"):
        direct = case.destination == "device"
    elif case.operation.endswith("get") or case.source == "device":
        direct = case.source == "device"
    else:
        return "ze_ipc" if case.size >= 256 * KIB else "ze_copy"
    return "ze_ipc" if direct else "relayed"


def expected_report(case, ranks):
    messages = {"isend": 64, "ring": ranks}.get(case.operation, 1)
    total = case.size * messages * (1 if case.buffers == "once" else 3)
    report = {"arrived": total, "wrong": 0, "ze_ipc": 0, "ze_copy": 0, "relayed": 0}
    return {**report, transport(case): total}


def documented_launcher(mpi):
    page = MANUAL.read_text()
    section = page.partition(f"### {TITLES[mpi]}\n")[2]
    line = re.search(r"^ +(mpirun .*) -n 2 \./app$", section, re.MULTILINE)
    return ["env", *(f"--unset={name}" for name in RUN_SETTINGS), *line[1].split()]


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    @functools.cache
    def build(mpi):
        return build_client(mpi, tmp_path_factory.mktemp(mpi), "mpi_client.c")

    return build


@pytest.fixture
def launch(client, mpi):
    def reports(cases, ranks=2, launcher=None, wrapper=(), env=None):
        result = run(
            *(RUN, "--mpi", mpi, *(launcher or documented_launcher(mpi))),
            *("-n", ranks, *wrapper, client(mpi), *cases),
            env={**ENV, **(env or {})},
        )
        assert complaints(result) == []
        fields = ["arrived", "wrong", "ze_ipc", "ze_copy", "relayed"]
        return {
            name: dict(zip(fields, map(int, numbers), strict=True))
            for name, *numbers in map(str.split, result.stdout.splitlines())
        }

    return reports


@pytest.fixture
def check(launch):
    def check_cases(cases, ranks=2, **options):
        assert launch(cases, ranks, **options) == {
            str(case): expected_report(case, ranks) for case in cases
        }

    return check_cases


@each_mpi
def test_send_and_receive(check):
    check(grid(["send"], [1, 7, 4 * KIB, 256 * KIB, 3 * MIB + 1]))


@each_mpi
def test_256_mib_in_one_message(check):
    check([Case("send", "device", "device", 256 * MIB, "once")])


@each_mpi
def test_windows_of_64_messages(check):
    check(
        grid(["isend"], [1, 4 * KIB]) + grid(["isend"], [256 * KIB], buffers=["once"])
    )


@each_mpi
def test_a_ring_of_four_ranks(check):
    check(grid(["ring"], [1, 4 * KIB, MIB + 1]), ranks=4)


@each_mpi
def test_put_and_get(check):
    check(grid(["put", "get", "lock_put", "lock_get"], [1, 4 * KIB, MIB + 1]))


@each_mpi
def test_ranks_that_see_one_gpu_each(check):
    """The driver then pools allocations, and reuses what was freed."""
    rank = "${OMPI_COMM_WORLD_LOCAL_RANK:-$MPI_LOCALRANKID}"
    gpu = "0" if DRIVER == "system" else rank
    wrapper = ["env", *(f"{name}={value}" for name, value in UNCOMPRESSED.items())]
    wrapper += ["sh", "-c", f'ZE_AFFINITY_MASK={gpu} exec "$@"', "sh"]

    cases = grid(["send", "isend", "put", "get"], [4 * KIB], MIXES[:1], ["fresh"])
    check(cases, wrapper=wrapper)


@pytest.mark.skipif(DRIVER != "intel", reason="needs the emulated GPU Max")
@pytest.mark.parametrize("mpi", ["openmpi"])
@pytest.mark.parametrize(
    "mask", ["", "$OMPI_COMM_WORLD_LOCAL_RANK"], ids=["all", "own"]
)
def test_four_ranks_with_a_tile_of_gpu_max_each(check, mask):
    wrapper = ["sh", "-c", f'ZE_AFFINITY_MASK={mask} exec "$@"', "sh"]
    cases = grid(["ring"], [1, 4 * KIB, MIB + 1], MIXES[:1])

    check(cases, ranks=4, wrapper=wrapper, env={"ZE_RUN_GPUS": "max,max"})


@each_mpi
@pytest.mark.parametrize("ucx", ["1.22", pytest.param("1.23", marks=needs_ucx_1_23)])
def test_a_bare_mpirun_under_run_uses_the_plugin_on_that_ucx(check, ucx, tmp_path):
    cases = grid(["send", "put"], [4 * KIB], MIXES[:1], ["fresh"])
    wrapper = ["env", "LD_DEBUG=files", f"LD_DEBUG_OUTPUT={tmp_path}/loader"]

    check(cases, launcher=["mpirun"], wrapper=wrapper, env={"ZE_RUN_UCX": ucx})

    logs = "".join(path.read_text() for path in tmp_path.iterdir())
    folders = re.findall(r"calling init: \S*/\.build/([^/]+)/\S*/libucp\.so", logs)
    assert folders == 2 * [{"1.22": "runtime", "1.23": "ucx-1.23"}[ucx]]


@pytest.mark.parametrize("mpi", ["openmpi"])
@pytest.mark.parametrize("accelerator", ["ucx_ze", "null"])
def test_the_line_for_contiguous_buffers_needs_no_component(check, accelerator):
    line = re.search(r"(mpirun --mca pml ucx --mca pml_.*) -n 2", MANUAL.read_text())
    cases = grid(["send", "put"], [4 * KIB], MIXES[:1], ["fresh"])

    check(cases, launcher=line[1].split(), env={"OMPI_MCA_accelerator": accelerator})


@pytest.mark.parametrize("mpi", ["openmpi"])
def test_the_client_sees_a_copy_that_did_not_happen(launch):
    case = Case("send", "device", "device", 1001, "once")
    env = {**SOFTWARE_DRIVER, "ZE_SIM_IGNORED_COPY_SIZE": 1001}
    wrapper = ["env", *(f"{name}={value}" for name, value in env.items())]

    report = launch([case], wrapper=wrapper)[str(case)]

    assert report["wrong"] > 950
