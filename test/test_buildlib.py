"""buildlib/run and configure."""

import os
import shutil

import pytest
from helpers import DRIVER, OBJ, ROOT, RUNTIME, compile_c, run

RUN = ROOT / "buildlib/run"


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


def test_configure_fails_without_level_zero(tmp_path):
    options = [f"--with-ucx={RUNTIME}", f"--with-ze={tmp_path}"]
    env = {"PATH": f"{ROOT}/.build/build/bin:{os.environ['PATH']}"}

    result = run(ROOT / "configure", *options, cwd=tmp_path, env=env, status=1)

    assert "Level Zero 1.18 or later was not found" in result.stderr
    assert "#define HAVE_ZE 1" in (OBJ / "config.h").read_text()
