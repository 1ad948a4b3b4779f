# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""--with-ucx-src, on a stand-in for a UCX tree whose private headers are ours."""

import os
import re
import shutil

import pytest
from helpers import ROOT, RUNTIME, run

ABI = ROOT / "src/abi"
COMPARE = ABI / "check/compare.sh"
PRIVATE_HEADERS = {
    "tools/perf/lib/libperf_int.h": "perftest.h",
    "ucm/bistro/bistro.h": "ucm.h",
    "ucm/bistro/bistro_int.h": "ucm.h",
    "ucm/event/event.h": "ucm.h",
    "ucm/util/reloc.h": "ucm.h",
    "ucp/core/ucp_context.h": "ucp.h",
    "ucp/core/ucp_mm.h": "ucp.h",
    "ucp/core/ucp_request.h": "ucp.h",
    "ucp/proto/proto_am.h": "ucp.h",
    "ucp/rma/rma.h": "ucp.h",
    "ucp/rma/rma_rndv.h": "ucp.h",
    "ucp/wireup/wireup.h": "ucp.h",
    "ucs/sys/sys.h": "ucs.h",
    "uct/base/uct_iface.h": "uct.h",
    "uct/base/uct_md.h": "uct.h",
}


def make_tree(tree, right="", wrong="", stats=False):
    shutil.copytree(RUNTIME / "include", tree / "src", ignore=only_ucx)
    absent = "v23_" if stats else "v23_|spare_"
    for header in ABI.glob("*.h"):
        text = re.sub(rf"(?m)^    .*\b({absent}).*;\n", "", header.read_text())
        (tree / "src" / header.name).write_text(text.replace(right, wrong))
    for name, ours in PRIVATE_HEADERS.items():
        (tree / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / "src" / name).write_text(f"#include <{ours}>\n")
    (tree / "config.h").write_text("#define ENABLE_STATS 1\n" if stats else "")
    (tree / "Makefile").write_text(f"abs_top_srcdir = {tree}\n")
    return tree


def only_ucx(folder, names):
    is_top = folder == str(RUNTIME / "include")
    return [name for name in names if is_top and name not in ("ucm", "ucs", "uct")]


def compare(tree, status):
    return run(COMPARE, tree, "cc", f"-I{RUNTIME}/include", status=status)


@pytest.mark.parametrize("stats", [False, True])
def test_a_tree_that_fits_passes(tmp_path, stats):
    result = compare(make_tree(tmp_path, stats=stats), 0)

    assert "constants match UCX 1.22" in result.stdout


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("1 << 11", "1 << 12", "UCT_MD_FLAG_INVALIDATE_RMA is 4096 in UCX, but 2048"),
        ("name[32]", "name[40]", "offset of uct_md_attr_v2_t.rkey_packed_size is 136"),
        ("state[110]", "state[111]", "size of uct_base_iface_t is 1288"),
        ("(*mem_free)(uct_md_h, ", "(*mem_free)(", "mem_free"),
        ("rkey_packed_size", "renamed", "rkey_packed_size"),
    ],
)
def test_what_differs_is_named(tmp_path, right, wrong, complaint):
    assert complaint in compare(make_tree(tmp_path, right, wrong), 1).stderr


def test_a_folder_that_was_not_configured_is_refused(tmp_path):
    assert "is not a configured UCX tree" in compare(tmp_path, 1).stderr


def test_the_check_covers_all_that_is_declared():
    text = "".join(
        re.sub(r"(?s)/\*.*?\*/", "", (ABI / name).read_text())
        for name in set(PRIVATE_HEADERS.values()) | {"uct_v2.h"}
    )
    members = re.findall(r"(?m)^    \w[\w ]*[ *](?:\(\*)?(\w+)(?:\)\(|\[.*\];|;)", text)
    constants = re.findall(r"(?m)^    (UC\w+) +=", text)
    functions = re.findall(r"(?m)^\w[\w *]*?\b(uc[stm]_(?!ze_)\w+)\(", text)
    checked = set(re.findall(r"\w+", (ABI / "check/layout.c").read_text()))

    names = {name.removeprefix("v23_") for name in members + constants + functions}
    assert {"mem_reg", "dmabuf_fd", "UCX_PERF_CMD_ADD", "ucs_free"} <= names
    assert {name for name in names - checked if "unused_" not in name} == set()


def test_make_stops_at_a_tree_that_differs(tmp_path):
    tree = make_tree(tmp_path / "ucx", "1 << 11", "1 << 12")
    options = [f"--with-{name}={RUNTIME}" for name in ("ucx", "ze")]
    env = {"PATH": f"{ROOT}/.build/build/bin:{os.environ['PATH']}"}
    run(ROOT / "configure", *options, f"--with-ucx-src={tree}", cwd=tmp_path, env=env)

    result = run("make", cwd=tmp_path, env=env, status=2)

    assert "UCT_MD_FLAG_INVALIDATE_RMA is 4096 in UCX" in result.stderr
    assert not (tmp_path / "libuct_ze.la").exists()
