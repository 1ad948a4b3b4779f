# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""What the tests of the ways to install have in common."""

import fcntl
import os

from helpers import ROOT, run


def commit_working_tree(folder):
    """Returns a repository of the working tree, so that edits are tested too."""
    origin = folder / "origin.git"
    git = ["git", f"--git-dir={origin}", f"--work-tree={ROOT}"]
    run("git", "init", "--bare", origin)
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Test")
    return origin


def shared_folder(tmp_path_factory, name, fill):
    """A folder that the first of the parallel workers fills for all."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    folder, filled = (shared / name).resolve(), shared / f"{name}.filled"

    with open(shared / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            folder.mkdir()
            fill(folder)
            filled.touch()
    assert filled.exists(), "another worker failed to install"
    return folder
