# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Compares all that src/abi declares with the installed UCX's debug information."""

import re

import pytest
from dwarf import (
    AGGREGATES,
    Definitions,
    members,
    name_of,
    parameters,
    size_of,
    type_of,
)
from helpers import ROOT, RUNTIME, compile_c

ABI = ROOT / "src/abi"
BINARIES = [*(f"lib/libuc{layer}.so" for layer in "tsmp"), "bin/ucx_perftest"]

# Members that only a build with statistics has, and only UCX 1.23
ABSENT = ("spare_", "v23_")


def declarations(folder, abi):
    """Compiles the declarations, so that they have debug information too."""
    sources = [*sorted(abi.glob("*.h")), abi / "transport.c"]
    text = "".join(path.read_text() for path in sources)
    functions = set(re.findall(r"^\w[\w *]*?\b(uc[stm]_\w+)\(", text, re.MULTILINE))
    functions = {f for f in functions if not f.startswith("uct_ze_")}
    source = "".join(f'#include "{path}"\n' for path in sources)
    source += "".join(f"typedef __typeof__({f}) *prototype_{f};\n" for f in functions)
    flags = ["-shared", "-fPIC", "-g", "-fno-eliminate-unused-debug-types"]
    output = compile_c(source, folder / "abi.so", *flags, f"-I{RUNTIME}/include")
    return Definitions([output], lambda file: str(abi) in file or "source.c" in file)


def compare_prototypes(path, ours, theirs):
    def shape(function):
        return [size_of(type_of(part)) for part in (function, *parameters(function))]

    our_shape, their_shape = shape(ours), shape(theirs)
    # A slot for one of UCX's stubs, and a prototype with room for statistics
    if len(our_shape) == 1 or path == "uct_base_iface_t_init":
        shorter = min(len(our_shape), len(their_shape))
        our_shape, their_shape = our_shape[:shorter], their_shape[:shorter]
    if our_shape != their_shape:
        yield f"{path}: result and parameters are {our_shape}, not {their_shape}"


def compare_members(path, ours, theirs):
    our_members, their_members = members(ours), members(theirs)
    spare = sum(size_of(t) for n, (_, t) in our_members.items() if n.startswith(ABSENT))
    if "unused_rest" not in our_members and size_of(ours) - spare != size_of(theirs):
        yield f"{path}: size is {size_of(ours) - spare}, not {size_of(theirs)}"

    for name, (offset, kind) in our_members.items():
        if name.startswith(("unused_", *ABSENT)):
            continue
        if name not in their_members:
            yield f"{path}.{name}: UCX has no such member"
        elif offset != their_members[name][0]:
            yield f"{path}.{name}: offset is {offset}, not {their_members[name][0]}"
        else:
            yield from compare_types(f"{path}.{name}", kind, their_members[name][1])


def function_behind(kind):
    target = type_of(kind) if kind.tag == "DW_TAG_pointer_type" else None
    is_function = target is not None and target.tag == "DW_TAG_subroutine_type"
    return target if is_function else None


def compare_types(path, ours, theirs):
    if ours.tag in AGGREGATES and name_of(ours) != "ucs_list_link":
        yield from compare_members(path, ours, theirs)
    elif size_of(ours) != size_of(theirs):
        yield f"{path}: size is {size_of(ours)}, not {size_of(theirs)}"
    elif function_behind(ours):
        yield from compare_prototypes(
            path, function_behind(ours), function_behind(theirs)
        )


def differences(ours, ucx):
    for name, value in ours.constants.items():
        if ucx.constants.get(name) != value:
            yield f"{name}: is {value}, not {ucx.constants.get(name)}"

    for name, kind in ours.types.items():
        function = name.removeprefix("prototype_")
        if name.startswith("uct_ze_") or function == "ucs_module_global_init":
            continue
        if function != name and function in ucx.functions:
            yield from compare_prototypes(
                function, function_behind(kind), ucx.functions[function]
            )
        elif name in ucx.types:
            yield from compare_types(name, kind, ucx.types[name])
        else:
            yield f"{function}: UCX does not define it"


@pytest.fixture(scope="module")
def ucx():
    return Definitions([RUNTIME / path for path in BINARIES])


def test_every_declaration_matches_ucx(ucx, tmp_path):
    ours = declarations(tmp_path, ABI)

    assert {"uct_md_ops", "ucx_perf_context_t", "prototype_ucm_reloc_modify"} <= set(
        ours.types
    )
    assert "UCT_MD_FLAG_INVALIDATE_RMA" in ours.constants
    assert list(differences(ours, ucx)) == []


@pytest.mark.parametrize(
    ("file", "right", "wrong", "complaint"),
    [
        ("uct_v2.h", "1 << 11", "1 << 12", "UCT_MD_FLAG_INVALIDATE_RMA: is 4096"),
        ("uct_v2.h", "unused_tail[400]", "unused_tail[392]", "attr_v2_t: size"),
        (
            "uct_v2.h",
            "unused_cost_and_name[32]",
            "unused_cost_and_name[24]",
            "rkey_packed_size: offset",
        ),
        ("uct.h", "(*mem_free)(uct_md_h, ", "(*mem_free)(", "mem_free: result"),
        ("ucs.h", "uint32_t ucs_sys_get_ns", "uint64_t ucs_sys_get_ns", "get_ns: res"),
    ],
)
def test_a_wrong_declaration_is_found(ucx, tmp_path, file, right, wrong, complaint):
    abi = tmp_path / "abi"
    abi.mkdir()
    for path in ABI.glob("*.[ch]"):
        text = path.read_text()
        (abi / path.name).write_text(
            text.replace(right, wrong) if path.name == file else text
        )

    found = differences(declarations(tmp_path, abi), ucx)
    assert any(complaint in line for line in found)
