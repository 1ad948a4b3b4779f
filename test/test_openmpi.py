# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Open MPI's components: their module, their defaults, and when they stay out."""

import io
import os
import re
import struct

import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_RELOC_TYPE_x64
from helpers import ROOT, compile_c, run
from mpi_helpers import RUN, build_client, complaints, mpirun, on_host_driver

LIBMPI = ROOT / ".build/openmpi/lib/libmpi.so.40"
RELATIVE = ENUM_RELOC_TYPE_x64["R_X86_64_RELATIVE"]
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


@on_host_driver
@pytest.mark.parametrize(
    ("env", "chosen"),
    [
        ({"AMD_GPUS": 1}, "rocm"),
        ({"AMD_GPUS": 0}, "ucx_ze"),
        ({"AMD_GPUS": 1, "OMPI_MCA_accelerator": "ucx_ze"}, "ucx_ze"),
    ],
)
def test_the_components_yield_to_another_vendors(host_program, tmp_path, env, chosen):
    """Open MPI aborts if two accelerator components start."""
    source = """
        #include "openmpi/base/abi.h"
        #include <stdlib.h>
        extern opal_accelerator_base_module_t opal_accelerator_null_module;
        int hipGetDeviceCount(int *count)
        { *count = atoi(getenv("AMD_GPUS")); return 0; }
        static opal_accelerator_base_module_t *init(void)
        { return atoi(getenv("AMD_GPUS")) ? &opal_accelerator_null_module : NULL; }
        static void finalize(opal_accelerator_base_module_t *module) {}
        opal_accelerator_base_component_t mca_accelerator_rocm_component = {
            .base_version = {.mca_major_version = 2, .mca_minor_version = 1,
                             .mca_project_name = "opal", .mca_type_name = "accelerator",
                             .mca_type_major_version = 1, .mca_component_name = "rocm"},
            .accelerator_init = init, .accelerator_finalize = finalize};"""
    component = tmp_path / "mca_accelerator_rocm.so"
    compile_c(source, component, "-shared", "-fPIC", f"-I{ROOT}/src")
    path = {"OMPI_MCA_mca_base_component_path": f"SYSTEM_DEFAULT:{tmp_path}"}

    assert choices(host_program, path | env)[0] == chosen


def test_a_rank_may_set_its_mask_after_mpi_init(client):
    env = {"ZE_AFFINITY_MASK": ""}

    assert complaints(mpirun(client, "late_mask", ranks=2, env=env)) == []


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
def test_another_libmpi_on_the_search_path_is_not_taken(host_program, tmp_path):
    """As for a program whose run path avoids its distribution's Open MPI"""
    compile_c("", tmp_path / LIBMPI.name, "-shared")
    path = f"{os.environ['LD_LIBRARY_PATH']}:{tmp_path}"
    env = {"LD_LIBRARY_PATH": path, "LD_PRELOAD": LIBMPI}

    assert choices(host_program, env) == ("ucx_ze", True, "ucx")


def with_changed_libmpi(folder, change):
    """Returns the settings that load a copy, which `change` has edited in place."""
    image = bytearray(LIBMPI.read_bytes())
    change(image)
    (folder / LIBMPI.name).write_bytes(image)
    for path in LIBMPI.parent.glob("*.so.*"):
        if not path.name.startswith("libmpi.so"):
            (folder / path.name).symlink_to(path)
    return {"LD_PRELOAD": folder / LIBMPI.name}


def pose_as_version_6(image):
    """Debian's Open MPI 6.0 has had the soname of 5.0, so only this text differs."""
    image[:] = image.replace(b"Open MPI v%d.%d.%d", b"Open MPI v6.0.0rc2")


def bind_a_function_directly(image):
    """Makes its relocation a relative one, as -Bsymbolic does."""
    elf = ELFFile(io.BytesIO(image))
    symbols = elf.get_section_by_name(".dynsym")
    table = elf.get_section_by_name(".rela.dyn")
    for index, entry in enumerate(table.iter_relocations()):
        symbol = symbols.get_symbol(entry["r_info_sym"])
        if symbol.name == "ompi_osc_base_select":
            place = table["sh_offset"] + index * table["sh_entsize"] + 8
            struct.pack_into("QQ", image, place, RELATIVE, symbol["st_value"])


def lengthen_windows(image):
    elf = ELFFile(io.BytesIO(image))
    [cls] = elf.get_section_by_name(".dynsym").get_symbol_by_name("ompi_win_t_class")
    [place] = elf.address_offsets(cls["st_value"] + cls["st_size"] - 8)
    image[place] += 8


@on_host_driver
def test_the_components_stay_out_of_another_version(host_program, tmp_path):
    env = with_changed_libmpi(tmp_path, pose_as_version_6)

    assert_stays_out_silently(host_program, env)


@on_host_driver
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (bind_a_function_directly, "does not let us redirect ompi_osc_base_select"),
        (lengthen_windows, "has another layout of ompi_win_t"),
    ],
)
def test_the_components_say_why_they_stay_out(host_program, tmp_path, change, reason):
    env = with_changed_libmpi(tmp_path, change)

    [warning] = complaints(mpirun(host_program, env=env))

    assert reason in warning
    assert choices(host_program, env) == ("null", False, "ob1")


def test_the_example_exchanges_a_halo_with_mpi4py_and_dpctl():
    python = ROOT / "buildlib/mpi4py"
    run(python, "-c", "")

    result = mpirun(python, ROOT / "examples/mpi_halo.py", ranks=4)

    assert result.stdout == "1024 of 1024 border cells are right\n"
