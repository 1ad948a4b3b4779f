"""Open MPI's components: their module, their defaults, and when they stay out."""

import re

import pytest
from helpers import ROOT, run
from mpi_helpers import ENV, RUN, build_client, complaints, on_host_driver

LIBRARIES = ROOT / ".build/openmpi/lib"
VERBOSE = {f"OMPI_MCA_{name}_base_verbose": 10 for name in ["accelerator", "op", "pml"]}

HOST_PROGRAM = """
    #include <mpi.h>
    int main(void) {
        int one = 1, sum = 2;
        MPI_Init(0, 0);
        MPI_Reduce_local(&one, &sum, 1, MPI_INT, MPI_SUM);
        return MPI_Finalize() || sum != 3;
    }
"""


def mpirun(*command, ranks=1, env=None):
    """The settings reach only the ranks, so buildlib/run cannot undo them."""
    settings = [f"{name}={value}" for name, value in (env or {}).items()]
    launcher = [RUN, "mpirun", "--bind-to", "none", "-n", ranks]
    return run(*launcher, "env", *settings, *command, env=ENV)


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerator")
    libraries = ["-lopen-pal", "-lmpi_mpifh"]
    return build_client("openmpi", folder, "mpi_accelerator.c", *libraries)


@pytest.fixture(scope="session")
def host_program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host_program")
    (folder / "host.c").write_text(HOST_PROGRAM)
    run(RUN, "mpicc", "host.c", "-o", "host", cwd=folder)
    return folder / "host"


def choices(program, env):
    """The accelerator, whether our op component runs, and the pml."""
    log = mpirun(program, env={**VERBOSE, **env}).stderr
    return (
        re.search(r"\] selected (\w+)\n", log)[1],
        "component available: ucx_ze" in log,
        re.search(r"select: component (\w+) selected", log)[1],
    )


def assert_stays_out_silently(program, env):
    result = mpirun(program, env=env)

    assert re.sub(r"(?m)^ucx-ze: .*\n", "", result.stdout + result.stderr) == ""
    assert choices(program, env) == ("null", False, "ob1")


@pytest.mark.parametrize(
    "case",
    ["pointers", "devices", "overlapping_moves", "streams", "threads", "fortran_op"],
)
def test_the_components_handle(client, case):
    assert complaints(mpirun(client, case)) == []


def test_a_program_of_sessions_keeps_a_pml_that_has_them(client):
    assert complaints(mpirun(client, "one_session", ranks=2)) == []


def test_a_second_session_takes_device_pointers_too(client):
    """Open MPI's own pml/ucx crashes if it is opened twice."""
    result = mpirun(client, "two_sessions", ranks=2, env={"OMPI_MCA_pml": "ob1"})

    assert complaints(result) == []


def test_a_bad_copy_returns_an_error_and_the_next_works(client):
    freed, overrun, null = complaints(mpirun(client, "bad_copies"))

    assert "no buffer is allocated at 0xff" in freed
    assert "overrun the allocation" in overrun
    assert null.endswith("no buffer is allocated at 0x0")


@on_host_driver
def test_a_lost_gpu_fails_its_copies_and_spares_the_other(client):
    result = mpirun(client, "lost_gpu", env={"ZE_SIM_FATAL_COPY_SIZE": 1001})

    assert "GPU0 was lost" in complaints(result)[0]


@on_host_driver
def test_operations_past_the_limit_warn_once_and_work_on_the_host(client):
    [warning] = complaints(mpirun(client, "too_many_ops"))

    assert "256 user operations exist" in warning


def test_with_a_gpu_open_mpi_chooses_the_components_and_ucx(host_program):
    assert choices(host_program, {}) == ("ucx_ze", True, "ucx")


@on_host_driver
@pytest.mark.parametrize(
    "name", ["pml", "pml_ucx_tls", "osc_ucx_devices", "opal_common_ucx_tls"]
)
def test_a_users_setting_wins(host_program, name):
    assert choices(host_program, {f"OMPI_MCA_{name}": "ob1"})[2] == "ob1"


@on_host_driver
def test_a_users_setting_in_a_file_wins(host_program, tmp_path):
    (tmp_path / "settings").write_text("pml_ucx_tls = rc_verbs\n")
    env = {"OMPI_MCA_mca_base_param_files": tmp_path / "settings"}

    assert choices(host_program, env) == ("ucx_ze", True, "ob1")


@on_host_driver
@pytest.mark.parametrize(
    "env",
    [
        {"ZE_ENABLE_ALT_DRIVERS": "/nonexistent"},
        {"UCX_PLUGIN_PATH": ""},
        {"OMPI_MCA_accelerator": "^ucx_ze"},
    ],
    ids=["no_driver", "no_plugin", "turned_off"],
)
def test_the_components_stay_out_silently(host_program, env):
    assert_stays_out_silently(host_program, env)


@on_host_driver
def test_the_components_stay_out_of_another_version(host_program, tmp_path):
    """Debian's Open MPI 6.0 has had the soname of 5.0, so only this text differs."""
    library = (LIBRARIES / "libmpi.so.40").read_bytes()
    own, other = b"Open MPI v%d.%d.%d", b"Open MPI v6.0.0rc2"
    (tmp_path / "libmpi.so.40").write_bytes(library.replace(own, other))
    for path in LIBRARIES.glob("*.so.*"):
        if not path.name.startswith("libmpi.so"):
            (tmp_path / path.name).symlink_to(path)

    assert_stays_out_silently(host_program, {"LD_PRELOAD": tmp_path / "libmpi.so.40"})


def test_the_example_exchanges_a_halo_with_mpi4py_and_dpctl():
    python = ROOT / "buildlib/mpi4py"
    run(python, "-c", "")

    result = mpirun(python, ROOT / "examples/mpi_halo.py", ranks=4)

    assert result.stdout == "1024 of 1024 border cells are right\n"
