# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""buildlib/export-to-ucx, on a stand-in for a checkout of UCX."""

import os
import re
from pathlib import Path

import pytest
from helpers import OBJ, ROOT, run

EXPORT = ROOT / "buildlib/export-to-ucx"
VERSION = "src/uct/ze/ze_version.h"  # the one source that the export writes
FOLDERS = ["src/uct/ze", "src/ucm/ze", "src/tools/perf/ze"]
NEWEST = {22: "uct_md_mem_query_v2", 23: "uct_ep_get_sgl_zcopy"}
OUR_NAMES = r"\b(?:uct_ze_|UCT_ZE_|ze_tool_|ucx_perf_ze_)\w+"


def git(tree, *arguments):
    user = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return run("git", "-C", tree, *user, *arguments).stdout


def commit(tree):
    git(tree, "add", "--all")
    git(tree, "commit", "--no-gpg-sign", "--no-verify", "--message", "all")


def make_checkout(tree, minor=22, api=None):
    files = {
        "configure.ac": f"define([ucx_ver_major], 1)\ndefine([ucx_ver_minor], {minor})",
        "src/uct/api/v2/uct_v2.h": api or NEWEST.get(minor, ""),
        ".gitignore": "*.o",
        **{f"{folder}/old.c": "" for folder in FOLDERS},
    }
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text + "\n")
    git(tree, "init")
    commit(tree)
    return tree


def contents(tree):
    files = [p for p in tree.rglob("*") if p.is_file() and ".git" not in p.parts]
    return {str(path.relative_to(tree)): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    tree = make_checkout(tmp_path_factory.mktemp("a checkout").resolve())
    run(EXPORT, tree)
    return tree


def origin_of(name):
    """The file of ours that an exported source is a copy of."""
    name = name.replace("src/tools/perf/ze/tools/", "src/tools/")
    if not name.startswith("src/uct/ze/abi/"):
        return ROOT / name
    second_form = ROOT / "src/abi/tree" / Path(name).name
    return second_form if second_form.exists() else ROOT / "src/abi" / Path(name).name


def sources_of(tree, folder):
    """What the folder's Makefile.am builds its module from."""
    text = (tree / folder / "Makefile.am").read_text()
    text += (tree / folder / "sources.am").read_text()
    lists = re.findall(
        r"(?m)^\w+(?:la_SOURCES|FOLDER_FILES) *=(.*)", text.replace("\\\n", " ")
    )
    names = [word for line in lists for word in line.split() if "$" not in word]
    return [os.path.normpath(f"{folder}/{name}") for name in names]


def symbols_of(sources, option):
    """Those of the plugin's own objects."""
    paths = [origin_of(name).relative_to(ROOT) for name in sources]
    objects = [OBJ / path.parent / f".libs/{path.stem}.o" for path in paths]
    return set(run("nm", "-j", option, *objects).stdout.split())


def test_every_source_is_copied_unchanged_and_built(exported):
    built = {name for folder in FOLDERS for name in sources_of(exported, folder)}
    copied = {name for name in contents(exported) if re.search(r"/ze/.*\.[ch]$", name)}
    ours = [ROOT / folder for folder in [*FOLDERS, "src/abi/tree"]]

    assert built == copied
    assert {origin_of(name) for name in copied} >= {
        path for folder in ours for path in folder.rglob("*.[ch]")
    }
    assert (
        run(ROOT / "buildlib/version").stdout.strip()
        in (exported / VERSION).read_text()
    )
    for name in [*copied - {VERSION}, "src/uct/ze/engine/kernel/gather.cl"]:
        assert (exported / name).read_bytes() == origin_of(name).read_bytes()


def test_whatever_is_included_of_ours_is_there(exported):
    for name, text in contents(exported).items():
        here = (exported / name).parent
        places = [here, exported / "src", exported / "src/uct/ze", exported]
        wanted = []
        if name.endswith((".c", ".h", ".cl")):
            pattern = r'#include (?:"|<(?=abi/|uct/ze/|tools/common/))(.+\.h)[">]'
            wanted = re.findall(pattern, text.decode())
        elif name.endswith((".am", ".m4")):
            wanted = re.findall(r"src/[\w/]+/ze/[\w/]+\.\w+", text.decode())

        for included in set(wanted) - {"config.h"}:
            assert any((p / included).exists() for p in places), (name, included)


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_module_has_all_that_it_calls_of_ours(exported, folder):
    code = [name for name in sources_of(exported, folder) if name.endswith(".c")]
    second = [name for name in code if origin_of(name).parent.name == "tree"]
    shared = [name for name in code if name not in second]
    called, defined = symbols_of(shared, "-u"), symbols_of(shared, "--defined-only")
    for name in second:
        text = (exported / name).read_text()
        defined |= set(re.findall(rf"(?m)^(?:\w[\w *]*)?({OUR_NAMES})\(", text))

    # The plugin's form reaches UCX's variables through uct_ze_abi.
    missing = {symbol for symbol in called - defined if re.match(OUR_NAMES, symbol)}
    assert missing <= {"uct_ze_abi"}
    assert "ucs_module_global_init" in defined
    if folder == "src/ucm/ze":
        # UCX builds it before libucs. The log is libucm's own there.
        assert {s for s in called if s.startswith("ucs_")} <= {"ucs_log_dispatch"}


def test_the_second_form_declares_all_that_the_sources_use(exported):
    declared, used = set(), set()
    for name, text in contents(exported).items():
        code = re.sub(r"(?s)/\*.*?\*/", "", text.decode())
        names = set(re.findall(r"(?i)\buct_ze_abi\w*", code))
        if name.endswith((".c", ".h")):
            (declared if "/abi/" in name else used).update(names)

    assert "UCT_ZE_ABI_MD_STUBS" in used
    assert used <= declared


def test_only_abi_asks_for_ucxs_version_or_options(exported):
    for name, text in contents(exported).items():
        if name.endswith((".c", ".h")) and "/abi/" not in name:
            assert not re.search(rb"(?m)^# *(el)?if\b", text), name


@pytest.mark.parametrize("minor", NEWEST)
def test_it_replaces_the_three_folders_and_nothing_else(tmp_path, exported, minor):
    tree = make_checkout(tmp_path, minor)
    kept = {"src/uct/ze/ignored.o": b"kept", "notes": b"not committed"}
    for name, text in kept.items():
        (tree / name).write_bytes(text)
    before = {name: text for name, text in contents(tree).items() if "old" not in name}
    ours = {name: text for name, text in contents(exported).items() if "/ze/" in name}

    run(EXPORT, tree)

    assert contents(tree) == before | ours
    assert git(tree, "rev-list", "--count", "HEAD") == "1\n"


def test_a_second_export_follows_a_commit_and_changes_nothing(tmp_path):
    tree = make_checkout(tmp_path)
    run(EXPORT, tree)
    commit(tree)

    run(EXPORT, tree)

    assert git(tree, "status", "--porcelain") == ""


def expect_refusal(tree, complaint):
    before = contents(tree)

    assert complaint in run(EXPORT, tree, status=1).stderr
    assert contents(tree) == before


@pytest.mark.parametrize("name", ["src/ucm/ze/old.c", "src/tools/perf/ze/new.c"])
def test_uncommitted_changes_are_refused(tmp_path, name):
    (make_checkout(tmp_path) / name).write_text("work\n")

    expect_refusal(tmp_path, name)


@pytest.mark.parametrize(
    ("minor", "api", "complaint"),
    [
        (21, None, "holds UCX 1.21, and the modules need 1.22 or 1.23"),
        (24, NEWEST[23], "holds UCX 1.24"),
        (23, NEWEST[22], "a snapshot from before UCX 1.23"),
    ],
)
def test_another_version_is_refused(tmp_path, minor, api, complaint):
    expect_refusal(make_checkout(tmp_path, minor, api), complaint)


def test_a_folder_that_is_no_checkout_of_ucx_is_refused(tmp_path):
    expect_refusal(tmp_path, "is not the top folder of UCX's sources")

    git(make_checkout(tmp_path), "rm", "-r", "--cached", ".")
    expect_refusal(tmp_path, "is not a git checkout")


@pytest.mark.parametrize("arguments", [[], [""], ["--force"], ["one", "two"]])
def test_bad_arguments_get_the_usage(arguments):
    assert "Usage: " in run(EXPORT, *arguments, status=2).stderr
