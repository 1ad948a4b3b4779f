# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""What MPI's datatypes and reductions ask of the GPUs, by Level Zero's own count.

test/clients/mpi_kernels checks the bytes. Each count is a sum over all ranks.
"""

from typing import NamedTuple

import pytest
from helpers import DRIVER, run
from mpi_helpers import (
    ENV,
    KERNELS,
    RUN,
    TRACING,
    build_client,
    complaints,
    mpirun,
    on_host_driver,
)

MIB = 1 << 20
# The CPU's short copies would escape the count.
BY_GPU = {f"UCX_ZE_COPY_CPU_MAX_{way}_GPU": 0 for way in ["TO", "FROM", "GPU_TO"]}
PACKED = ["face", "small_field", "irregular", "overlapping", "odd_length"]
REQUESTS = ["shorter", "freed", "persistent", "matched", "combined"]
WITHOUT_US = ["OMPI_MCA_accelerator=^ucx_ze", "OMPI_MCA_coll=^cuda"]
ON_UCX = ["--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any"]
ON_UCX += ["--mca", "pml_ucx_devices", "any"]
ONE_SIDED = ["put", "get", "accumulate", "accumulate_dynamic"]


class Counts(NamedTuple):
    submissions: int
    launches: int
    copies: int
    host_bytes: int
    direct_bytes: int
    packs: int
    reductions: int


def counts_of(process, cases):
    lines = [line.split() for line in process.stdout.splitlines()]
    found = {name: Counts(*map(int, rest)) for name, *rest in lines if name in cases}

    assert list(found) == list(cases)
    assert "xe emulation" not in process.stderr
    return found


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    return build_client("openmpi", folder, "mpi_kernels/*.c mpi_calls/memory.c")


@pytest.fixture(scope="session")
def launch(client):
    def counts(*cases, memory="device", wrapper=(), env=None, warning=None, **options):
        settings = {**TRACING, **BY_GPU, **KERNELS, **(env or {})}
        options = {"ranks": 2, "env": settings, "compiler": True, **options}
        process = mpirun(*wrapper, client, memory, *cases, **options)

        texts = complaints(process)
        assert [text for text in texts if not (warning and warning in text)] == []
        assert bool(texts) == bool(warning)
        return counts_of(process, cases)

    return counts


@pytest.fixture(scope="session")
def usual(launch):
    """One run of two ranks serves many tests."""
    cases = [*PACKED, *REQUESTS, "truncated", "cancelled", "plane", "pack"]
    cases += ["own_share", *ONE_SIDED, "maxloc_16k", "polled"]
    cases += ["allreduce_4k", "allreduce_1m", "allreduce_16m", "left_over"]
    return launch(*cases)


@pytest.mark.parametrize("case", [*PACKED, *REQUESTS])
def test_a_type_with_gaps_goes_direct_in_a_few_submissions(usual, case):
    assert usual[case].submissions <= 12
    assert usual[case].packs >= 4
    assert usual[case].host_bytes == 0 < usual[case].direct_bytes


@pytest.mark.parametrize("case", ["polled", "left_over"])
def test_a_request_need_not_be_waited_for(usual, case):
    assert usual[case].packs == 4


@on_host_driver
def test_receives_beyond_the_scratch_memory_go_through_the_host(launch):
    (counts,) = launch("beyond_scratch").values()

    assert counts.host_bytes > 0
    assert counts.packs > 0


def test_a_face_moves_only_its_own_bytes(usual):
    assert usual["face"].direct_bytes == 2 * 64 * 64 * 8


@on_host_driver
def test_by_default_the_first_face_waits_for_the_kernel(launch):
    (counts,) = launch("first_face", env={"UCX_ZE_IPC_GATHER": "auto"}).values()

    assert counts.direct_bytes == 2 * 64 * 64 * 8


def test_a_collective_may_start_our_persistent_requests(launch):
    """Open MPI uses those from four ranks on."""
    (counts,) = launch("collective", ranks=4).values()

    assert counts.host_bytes == 0 < counts.direct_bytes


def test_a_type_without_gaps_is_sent_as_it_lies(usual):
    assert usual["plane"].submissions == 2
    assert usual["plane"].direct_bytes == 2 * 66 * 66 * 8


@pytest.mark.parametrize("case", ["pack", "own_share"])
def test_a_rank_packs_and_unpacks_with_a_launch_each(usual, case):
    assert usual[case].submissions == usual[case].packs == 4
    assert usual[case].host_bytes == usual[case].direct_bytes == 0


@pytest.mark.parametrize("case", ONE_SIDED)
def test_one_sided_blocks_reach_the_gpu_in_batches(usual, case):
    """Each rank moves at least 2,000 blocks. The CPU adds for an accumulation."""
    assert usual[case].submissions <= 100
    assert (usual[case].host_bytes > 0) == case.startswith("accumulate")


def test_a_cancelled_receive_unpacks_nothing(usual):
    assert usual["cancelled"].submissions == 0


@pytest.mark.parametrize("mib", [1, 16])
def test_a_large_reduction_sends_no_byte_through_the_host(usual, mib):
    counts = usual[f"allreduce_{mib}m"]

    assert (counts.reductions, counts.host_bytes) == (2, 0)
    assert counts.direct_bytes == 2 * mib * MIB


def test_a_short_reduction_copies_down_once_and_up_once(usual):
    assert usual["allreduce_4k"].submissions == 4
    # The padding of pairs comes down too, so that it stays as it was.
    assert usual["maxloc_16k"].submissions == 6


def test_each_call_and_operation_runs_on_three_gpus(launch):
    """The first case warms up, and so leaves out the plugin's test copies."""
    cases = ["rounding", "each_call", "each_operation", "not_a_number"]

    counts = launch(*cases, "to_the_host", "intercommunicator", ranks=3)

    assert [case for case in cases if counts[case].host_bytes > 0] == []
    assert [case for case in counts if counts[case].reductions == 0] == []


@on_host_driver
def test_a_users_rules_may_leave_a_reduction_to_the_gpus(launch, tmp_path):
    """The one rule is for an allreduce, from two ranks and 1 GiB on."""
    (tmp_path / "rules").write_text("1\n2\n1\n2\n2\n0 0 0 0\n1073741824 4 0 0\n")
    env = {
        "OMPI_MCA_coll_tuned_use_dynamic_rules": 1,
        "OMPI_MCA_coll_tuned_dynamic_rules_filename": tmp_path / "rules",
    }

    (counts,) = launch("allreduce_1m", env=env).values()

    assert (counts.reductions, counts.host_bytes) == (2, 0)


@pytest.mark.skipif(DRIVER not in ("host", "intel"), reason="pods need simulated GPUs")
@pytest.mark.parametrize("ranks", [(2, 2), (3, 1)], ids=["even", "uneven"])
def test_only_each_nodes_result_leaves_it(client, pods, ranks):
    """The ranks alternate, so any other order of a sum would cross more often."""
    cases = ["allreduce_1m", "each_call"]
    results = 2 * MIB + 16 * 513 * 1024
    env = {**ENV, **TRACING, **BY_GPU, **KERNELS}
    env["PRTE_MCA_rmaps_default_mapping_policy"] = "node"
    pods.prefill.move_to_another_node()

    process = pods.mpirun(ranks, client, "device", *cases, env=env)

    assert [text for text in complaints(process) if "SEG_SIZE" not in text] == []
    with_neighbours = sum(count for count in ranks if count > 1)
    assert counts_of(process, cases)["each_call"].reductions == 16 * with_neighbours
    assert max(pod.sent_bytes() for pod in pods.both) < 1.1 * results


@on_host_driver
@pytest.mark.parametrize(
    "env", [[], WITHOUT_US], ids=["host", "without_the_components"]
)
def test_a_rank_of_another_node_may_differ(client, pods, env):
    cases = ["allreduce_1m", "each_call"]
    pods.prefill.move_to_another_node()
    last = f"exec env {' '.join(env)} {client} malloc $@"
    script = f"[ $PMIX_RANK = 3 ] && {last}; exec {client} device $@"

    process = pods.mpirun(
        (2, 2), *ON_UCX, "sh", "-c", script, "sh", *cases, env={**ENV, **TRACING}
    )

    assert counts_of(process, cases)["each_call"].host_bytes > 0


@on_host_driver
def test_a_long_reduction_takes_several_rounds(launch):
    counts = launch("allreduce_16m", "many_rounds")["many_rounds"]

    assert counts.host_bytes == 0


def test_threads_pack_and_reduce_at_once(launch):
    counts = launch("threads", "two_communicators", env={"THREADS": 1})

    assert [case for case in counts if counts[case].host_bytes > 0] == []


@pytest.mark.skipif(DRIVER not in ("host", "intel"), reason="it needs two Arc B")
def test_ranks_with_one_card_each_pack_and_reduce_compressed_memory(launch):
    """Only the operands, which go from the application's buffer, are relayed."""
    mask = 'ZE_AFFINITY_MASK=$OMPI_COMM_WORLD_LOCAL_RANK exec "$@"'

    wrapper = ["sh", "-c", mask, "sh"]

    counts = launch("small_field", "rounding", wrapper=wrapper, warning="compressed")

    assert (counts["small_field"].packs, counts["small_field"].host_bytes) == (4, 0)
    assert counts["rounding"].reductions == 2
    assert counts["rounding"].host_bytes > 0


@pytest.mark.parametrize("memory", ["virtual", "two_gpus"])
def test_the_kernels_take_other_device_memory(launch, memory):
    counts = launch("face", "rounding", memory=memory, ranks=3)

    assert [case for case in counts if counts[case].host_bytes > 0] == []


def test_a_call_does_not_wait_for_work_that_waits_for_it(launch):
    """A sum has the same bits on the CPU, which the client checks."""
    env = {"UCX_ZE_IPC_GATHER_WAIT": "300ms"}

    counts = launch("small_field", "rounding", memory="busy", ranks=3, env=env)

    assert counts["small_field"].copies > 0
    assert counts["rounding"].host_bytes > 0


def test_without_kernels_the_results_are_the_same(launch):
    cases = ["small_field", "persistent", "own_share", "rounding"]
    cases += ["not_a_number", "denormal"]

    counts = launch(*cases, ranks=3, env={"UCX_ZE_IPC_GATHER": "n"})

    assert [case for case in counts if counts[case].launches > 0] == []


@on_host_driver
@pytest.mark.parametrize(
    ("fault", "warning"),
    [("kernel-wrong", "it failed its check"), ("kernel-build", "could not build")],
)
def test_a_kernel_that_cannot_run_is_never_used(launch, fault, warning):
    env = {"ZE_SIM_FAULT": fault}

    counts = launch("small_field", "rounding", env=env, warning=warning)

    assert [case for case in counts if counts[case].launches > 0] == []


@on_host_driver
def test_gpus_without_doubles_reduce_on_the_cpu_and_still_pack(launch):
    env = {"ZE_SIM_FAULT": "no-doubles"}

    counts = launch("face", "rounding", env=env, warning="has no doubles")

    assert counts["face"].host_bytes == 0 < counts["rounding"].host_bytes


@on_host_driver
def test_gpus_without_peer_access_are_right(launch):
    env = {"UCX_ZE_STAGE_PAIRS": "all"}

    counts = launch("face", "allreduce_1m", env=env)

    assert counts["allreduce_1m"].host_bytes >= 2 * MIB


@pytest.mark.parametrize(
    ("memory", "env"),
    [
        ("malloc", []),
        ("managed", []),
        ("malloc", WITHOUT_US),
    ],
    ids=["host", "managed", "without_the_components"],
)
def test_one_rank_may_differ(client, memory, env):
    cases = ["small_field", "allreduce_1m"]

    process = run(
        *(RUN, "mpirun", "--bind-to", "none", *ON_UCX),
        *("-n", 2, client, "device", *cases, ":"),
        *("-n", 1, "env", *env, client, memory, *cases),
        env={**ENV, **TRACING},
    )

    assert complaints(process) == []
    assert counts_of(process, cases)["allreduce_1m"].host_bytes > 0


@pytest.mark.skipif(DRIVER != "intel", reason="only that driver emulates GPU Max")
@pytest.mark.parametrize("hierarchy", ["FLAT", "COMPOSITE"])
def test_the_kernels_run_on_gpu_max(launch, hierarchy):
    env = {"ZE_FLAT_DEVICE_HIERARCHY": hierarchy, "XE_EMULATION_REPORT_RACES": 1}

    counts = launch("irregular", "rounding", env=env, gpus="max,max")

    assert [case for case in counts if counts[case].host_bytes > 0] == []
