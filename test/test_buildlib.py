# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""buildlib/run, buildlib/builds.sh and configure."""

import os
import re
import shutil

import pytest
from helpers import DRIVER, ROOT, RUNTIME, compile_c, run

RUN = ROOT / "buildlib/run"
BUILDS = ROOT / "buildlib/builds.sh"

once = pytest.mark.skipif(
    DRIVER == "intel", reason="configuring is the same on every driver"
)


def test_run_keeps_directory_output_and_status(tmp_path):
    script = 'pwd; echo "$1"; exit 7'

    result = run(RUN, "sh", "-c", script, "sh", "two  words", cwd=tmp_path, status=7)

    assert result.stdout == f"{tmp_path}\ntwo  words\n"
    assert ("no figure here is an Intel GPU's" in result.stderr) == (DRIVER != "system")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage:"),
        (["--driver"], "Usage:"),
        (["--driver", "x", "true"], "no driver"),
        (["--driver", "intel", "--gpus", "b580,x", "true"], "no GPUs 'b580,x'"),
        (["--driver", "intel", "--gpus", "", "true"], "no GPUs ''"),
        (["--driver", "host", "--gpus", "max", "true"], "needs --driver intel"),
    ],
)
def test_run_refuses_bad_arguments(arguments, message):
    result = run(RUN, *arguments, status=None)

    assert result.returncode != 0
    assert message in result.stderr


def test_a_program_built_with_pkg_config_runs(tmp_path):
    source = """
        #include <level_zero/ze_api.h>
        #include <ucp/api/ucp.h>
        int main(void) { return zeInit(0) || (puts(ucp_get_version_string()) < 0); }"""
    flags = run("pkg-config", "--cflags", "--libs", "ucx", "level-zero").stdout.split()

    program = compile_c(source, tmp_path / "program", *flags)

    assert run(program).stdout == "1.22.0\n"


def test_without_conda_one_sentence_says_how_to_get_it(tmp_path):
    shutil.copytree(ROOT / "buildlib", tmp_path / "buildlib")
    (tmp_path / "bin").mkdir()
    for tool in ["bash", "dirname", "readlink", "grep", "head", "mkdir", "flock", "cc"]:
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    env = {"PATH": tmp_path / "bin", "MAMBA_EXE": "", "CONDA_EXE": ""}

    result = run(tmp_path / "buildlib/run", "true", env=env, status=1)

    assert result.stderr.count("\n") == 1
    assert "install micromamba, mamba or conda" in result.stderr


@pytest.mark.parametrize("arguments", [[], ["ze", "cuda"]])
def test_builds_refuses_a_missing_or_unknown_job(arguments):
    assert run(BUILDS, *arguments, status=2).stderr.startswith("Usage:")


@once
@pytest.mark.parametrize("header", [None, "int zeInit(int);"], ids=["none", "too_old"])
def test_the_ze_job_fails_without_level_zero(tmp_path, header):
    if header:
        (tmp_path / "level_zero").mkdir()
        (tmp_path / "level_zero/ze_api.h").write_text(header)

    result = run(BUILDS, "ze", env={"ZE_INCLUDE_DIR": tmp_path}, status=1)

    assert "Level Zero 1.18 or later was not found" in result.stderr
    assert "building" not in result.stderr
    shutil.rmtree(re.search(r"the whole log is (.*)/step.log", result.stderr)[1])


@once
def test_configure_takes_the_headers_of_ucx_1_22_and_1_23_only(tmp_path):
    ucx = tmp_path / "ucx"
    shutil.copytree(RUNTIME / "include/ucp", ucx / "include/ucp")
    (ucx / "lib").symlink_to(RUNTIME / "lib")
    for name in ["ucs", "uct"]:
        (ucx / "include" / name).symlink_to(RUNTIME / "include" / name)
    header = ucx / "include/ucp/api/ucp_version.h"
    options = ["-C", "--no-create", f"--with-ucx={ucx}", f"--with-ze={RUNTIME}"]
    env = {"PATH": f"{ROOT}/.build/build/bin:{os.environ['PATH']}"}

    for minor, status in [(21, 1), (23, 0), (24, 1)]:
        text = re.sub(
            r"(define UCP_API_MINOR +)\d+", rf"\g<1>{minor}", header.read_text()
        )
        header.write_text(text)

        result = run(
            ROOT / "configure",
            *options,
            "--without-gtest",
            cwd=tmp_path,
            env=env,
            status=status,
        )

        assert ("UCX 1.22 or 1.23 was not found" in result.stderr) == bool(status)
