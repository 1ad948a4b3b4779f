"""Compares all that src/openmpi declares with the headers of Debian's Open MPI."""

import re

import pytest
from dwarf import Definitions
from helpers import ROOT, compile_c, has_debian_mirror, run
from test_abi import differences

pytestmark = pytest.mark.skipif(
    not has_debian_mirror(), reason="Open MPI's headers come from a Debian mirror"
)

DECLARATIONS = (ROOT / "src/openmpi/base/abi.h").read_text()
FUNCTIONS = re.findall(
    r"(?m)^(?!typedef)(?:\w[\w *]*?[ *])?(\w+)\((?!\*)", DECLARATIONS
)
CONSTANTS = re.findall(r"(?m)^ +([A-Z_]+) += ", DECLARATIONS)

PREFIX = ROOT / ".build/openmpi-headers/usr"
LIBDIR = PREFIX / "lib/x86_64-linux-gnu"
FOLDERS = [
    LIBDIR / "openmpi/include",
    LIBDIR / "openmpi/include/openmpi",
    LIBDIR / "pmix2/include",
    PREFIX / "include",
    PREFIX / "include/x86_64-linux-gnu",
]
HEADERS = [
    "ompi_config.h",
    "opal/datatype/opal_convertor.h",
    "opal/mca/base/mca_base_var.h",
    "ompi/op/op.h",
    "ompi/mca/osc/osc.h",
]

# Debian leaves out the header that has this macro, and one that this other needs.
MISSING = "ompi/mpi/fortran/base/fint_2_int.h", "#define OMPI_INT_2_FINT(n) (n)\n"
STATES = FOLDERS[1] / "ompi/runtime/mpiruntime.h"


def definitions(folder, source, *flags):
    source += "".join(f"typedef __typeof__({f}) *prototype_{f};\n" for f in FUNCTIONS)
    # This version of the debug information has no atomic qualifier.
    flags += ("-gdwarf-4", "-gstrict-dwarf", "-fno-eliminate-unused-debug-types")
    output = compile_c(source, folder / "abi.so", "-shared", "-fPIC", *flags)
    return Definitions([output], lambda file: not file.startswith("/usr/"))


@pytest.fixture(scope="module")
def open_mpi(tmp_path_factory):
    script = ". build.sh; . mpi.sh; locked fetch_openmpi_headers"
    run("bash", "-ec", script, cwd=ROOT / "buildlib")
    folder = tmp_path_factory.mktemp("open_mpi")
    (folder / MISSING[0]).parent.mkdir(parents=True)
    (folder / MISSING[0]).write_text(MISSING[1])

    source = "".join(f'#include "{name}"\n' for name in HEADERS)
    source += re.search(r"(?s)typedef enum.*? ompi_mpi_state_t;", STATES.read_text())[0]
    # Macros leave no debug information, unlike enumerators.
    source += "".join(f"enum {{ value_{name} = {name} }};\n" for name in CONSTANTS)
    theirs = definitions(folder, source, *(f"-I{path}" for path in [folder, *FOLDERS]))
    theirs.constants = {name: theirs.constants[f"value_{name}"] for name in CONSTANTS}
    return theirs


def test_every_declaration_matches_open_mpi(open_mpi, tmp_path):
    ours = definitions(tmp_path, DECLARATIONS)

    assert {"ompi_op_t", "prototype_opal_convertor_pack"} <= set(ours.types)
    assert "CONVERTOR_ACCELERATOR" in ours.constants
    assert list(differences(ours, open_mpi)) == []


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("= 0x400000", "= 0x800000", "CONVERTOR_ACCELERATOR: is 8388608"),
        ("unused_name_and_type[68]", "unused_name_and_type[64]", "o_flags: offset"),
        ("(*mem_release)(int, ", "(*mem_release)(", "mem_release: result"),
        ("int32_t count, char", "size_t count, char", "same_ddt: result"),
    ],
)
def test_a_wrong_declaration_is_found(open_mpi, tmp_path, right, wrong, complaint):
    ours = definitions(tmp_path, DECLARATIONS.replace(right, wrong))

    assert any(complaint in line for line in differences(ours, open_mpi))
