# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Compares all that src/openmpi declares with the headers of Debian's Open MPI."""

import re

import pytest
from dwarf import Definitions
from helpers import ROOT, RUNTIME, compile_c, has_debian_mirror, run
from test_abi import differences

pytestmark = pytest.mark.skipif(
    not has_debian_mirror(), reason="Open MPI's headers come from a Debian mirror"
)

DECLARATIONS = "".join(
    re.sub(r'#include "abi.*', "", (ROOT / "src/openmpi/base" / name).read_text())
    for name in ["abi.h", "abi_mpi.h", "abi_message.h", "abi_pmix.h"]
)
FUNCTIONS = re.findall(
    r"(?m)^(?!typedef)(?:\w[\w *]*?[ *])?(\w+)\((?!\*)", DECLARATIONS
)
CONSTANTS = re.findall(r"(?m)^ +([A-Z_0-9]+) += ", DECLARATIONS)

PREFIX = ROOT / ".build/openmpi-headers/usr"
LIBDIR = PREFIX / "lib/x86_64-linux-gnu"
FOLDERS = [
    LIBDIR / "openmpi/include",
    LIBDIR / "openmpi/include/openmpi",
    LIBDIR / "pmix2/include",
    RUNTIME / "include",
    PREFIX / "include",
    PREFIX / "include/x86_64-linux-gnu",
]
HEADERS = [
    "ompi_config.h",
    "opal/datatype/opal_convertor.h",
    "opal/datatype/opal_datatype_internal.h",
    "opal/mca/base/mca_base_var.h",
    "ompi/mca/coll/base/coll_tags.h",
    "ompi/mca/pml/pml.h",
    "ompi/request/grequest.h",
    "ompi/op/op.h",
    "ompi/runtime/mpiruntime.h",
    "ompi/win/win.h",
    "ompi/file/file.h",
    "ompi/mca/io/base/base.h",
    "ompi/mca/osc/base/base.h",
    "ompi/mca/osc/base/osc_base_obj_convert.h",
    "ompi/mca/pml/base/pml_base_bsend.h",
    "opal/mca/common/ucx/common_ucx_wpool.h",
]

# Debian leaves out these headers.
MISSING = {
    "ompi/mpi/fortran/base/fint_2_int.h": "#define OMPI_INT_2_FINT(n) (n)",
    "opal/include/opal/constants.h": '#include "opal/constants.h"',
    "opal/mca/threads/pthreads/threads_pthreads_mutex.h": """
        typedef pthread_mutex_t opal_thread_internal_mutex_t;
        typedef pthread_cond_t opal_thread_internal_cond_t;
    """,
    "opal/mca/threads/pthreads/threads_pthreads_tsd.h": """
        typedef pthread_key_t opal_tsd_key_t;
    """,
    "opal/mca/threads/pthreads/threads_pthreads_threads.h": "",
}


def definitions(folder, source, *flags):
    source += "".join(f"typedef __typeof__({f}) *prototype_{f};\n" for f in FUNCTIONS)
    # This version of the debug information has no atomic qualifier.
    flags += ("-gdwarf-4", "-gstrict-dwarf", "-fno-eliminate-unused-debug-types")
    output = compile_c(source, folder / "abi.so", "-shared", "-fPIC", *flags)
    found = Definitions([output], lambda file: not file.startswith("/usr/"))
    # Our own names for types are compared where a structure uses them.
    found.types = {n: t for n, t in found.types.items() if not n.startswith("mca_ze")}
    return found


@pytest.fixture(scope="module")
def open_mpi(tmp_path_factory):
    script = ". build.sh; . mpi.sh; locked fetch_openmpi_headers"
    run("bash", "-ec", script, cwd=ROOT / "buildlib")
    folder = tmp_path_factory.mktemp("open_mpi")
    for name, text in MISSING.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"#include <pthread.h>\n{text}\n")

    source = "".join(f'#include "{name}"\n' for name in HEADERS)
    # Macros leave no debug information, unlike enumerators.
    source += "".join(f"enum {{ value_{name} = {name} }};\n" for name in CONSTANTS)
    flags = [f"-I{path}" for path in [folder, *FOLDERS]]
    # Inline functions call what the missing headers would declare.
    flags.append("-Wno-implicit-function-declaration")
    theirs = definitions(folder, source, *flags)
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
