# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The version of a release, and of a build between two releases."""

import json
import shutil

from helpers import ROOT, run
from packaging.version import Version


def version_of(tree):
    return run(tree / "buildlib/version").stdout.strip()


def test_each_commit_sorts_after_the_one_before_it(tmp_path):
    tree = tmp_path / "tree"
    (tree / "buildlib").mkdir(parents=True)
    shutil.copy(ROOT / "buildlib/version", tree / "buildlib")
    git = ["git", "-C", tree, "-c", "user.name=test", "-c", "user.email="]
    run(*git, "init")

    def commit(release, rest):
        (tree / "configure.ac").write_text(f"AC_INIT([ucx-ze], [{release}])\n{rest}\n")
        run(*git, "add", "--all")
        run(*git, "commit", "-m", "Test")
        return version_of(tree)

    releases = ["1.2.0"] * 3 + ["1.2.1"]
    found = [commit(release, rest) for rest, release in enumerate(releases)]
    run("git", "clone", "--depth=1", f"file://{tree}", tmp_path / "shallow")

    assert [version.partition("+g")[0] for version in found] == [
        "1.2.0",
        "1.2.0.post1",
        "1.2.0.post2",
        "1.2.1",
    ]
    assert sorted(found, key=Version) == found
    assert version_of(tmp_path / "shallow").startswith("1.2.1+g")


def test_the_tools_show_the_version_that_they_were_built_as():
    built = (ROOT / ".build/obj/ze_version.h").read_text().split('"')[1]

    assert Version(built).release == Version(version_of(ROOT)).release
    assert run("ucx_ze_info", "--version").stdout == f"ucx-ze {built}\n"
    assert run("ucx_ze_bench", "--version").stdout == f"ucx-ze {built}\n"
    assert json.loads(run("ucx_ze_info", "--json").stdout)["version"] == built
