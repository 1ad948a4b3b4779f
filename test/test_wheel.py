# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The wheel, in new virtual environments outside the checkout, beside NIXL's."""

import fcntl
import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import DRIVER, NO_KERNEL_ON_INTEL, OBJ, ROOT, RUNTIME, needs_ucx_1_23, run
from installs import commit_working_tree, shared_folder
from test_nixl import on_one_driver

PIP = ROOT / ".build/wheel/bin/pip"
MOVED = f"decode: ze_ipc moved {8 * 6 * 32768} bytes, all correct"
ADVICE = "pip install 'nixl>=1.4.1,<1.6'"

pytestmark = pytest.mark.skipif(
    DRIVER == "cuda", reason="this driver needs UCX_MODULES"
)


def find_wheel():
    """Returns the wheel, unless a file that goes into it is newer."""
    inputs = [ROOT / "pyproject.toml", *ROOT.glob("buildlib/deps/wheel*")]
    inputs += [*ROOT.glob("src/**/*"), *ROOT.glob("python/**/*")]
    changed = max(path.stat().st_mtime for path in inputs)
    wheels = ROOT.glob(".build/packages/ucx_ze-*.whl")
    return next((path for path in wheels if path.stat().st_mtime > changed), None)


@pytest.fixture(scope="module")
def wheel():
    with open(ROOT / ".build/wheel.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if find_wheel() is None:
            as_a_user = ["env", "-u", "LD_LIBRARY_PATH", "-u", "LD_PRELOAD"]
            run(*as_a_user, ROOT / "buildlib/builds.sh", "wheel")
    return find_wheel()


def machine():
    """The variables that stand for a machine's GPU driver, and no others."""
    names = ["ZE_ENABLE_ALT_DRIVERS", "XE_EMULATION_NODES", "NEO_CACHE_PERSISTENT"]
    found = {name: os.environ[name] for name in names if name in os.environ}
    if DRIVER == "intel":
        driver = Path(found["ZE_ENABLE_ALT_DRIVERS"]).parent
        found |= {"LD_PRELOAD": os.environ["LD_PRELOAD"], "LD_LIBRARY_PATH": driver}
    if "libefa.so" in run("/sbin/ldconfig", "-p").stdout:
        found["UCX_MODULES"] = "^efa"  # or NIXL crashes at exit, plugin or not
    return {**found, **NO_KERNEL_ON_INTEL, "UCX_NET_DEVICES": "lo"}


class Venv:
    """The space in its name is one more thing that a user's may have."""

    def __init__(self, folder):
        self.root = folder / "a venv"
        self.site = self.root / "lib/python3.11/site-packages"
        self.modules = self.site / "ucx_ze/lib/ucx"
        self.system = folder / "system"

    def create(self, *packages):
        run(sys.executable, "-m", "venv", "--without-pip", self.root)
        # What the system has once the GPU's driver is installed
        self.system.mkdir()
        for name in ["libze_loader.so.1", "libstdc++.so.6", "libgcc_s.so.1"]:
            (self.system / name).symlink_to(RUNTIME / "lib" / name)
        if packages:
            self.install(*packages)
        return self

    def pip(self, *words, **arguments):
        python = self.root / "bin/python"
        clean = ["env", "-u", "LD_LIBRARY_PATH", "-u", "LD_PRELOAD"]
        return run(*clean, PIP, "--python", python, *words, **arguments)

    def install(self, *packages, **arguments):
        options = ["--no-deps", "--no-cache-dir", "--no-compile"]
        return self.pip("install", *options, *packages, **arguments)

    def run(self, program, *words, env=None, **arguments):
        env = {**machine(), **(env or {})}
        folders = filter(None, [env.get("LD_LIBRARY_PATH"), self.system])
        env["LD_LIBRARY_PATH"] = ":".join(map(str, folders))
        settings = [f"{name}={value}" for name, value in env.items()]
        command = ["env", "-i", *settings, self.root / "bin" / program, *words]
        return run(*command, **{"cwd": self.root, **arguments})

    def info(self, *options, **arguments):
        return json.loads(
            self.run("ucx_ze_info", "--json", *options, **arguments).stdout
        )

    def example(self, tmp_path, **arguments):
        copy = shutil.copytree(ROOT / "examples", tmp_path / "examples")
        return self.run("python", copy / "kv_transfer.py", **arguments)

    def plugin_path(self, **arguments):
        code = "import os; print(os.environ.get('UCX_PLUGIN_PATH'))"
        return self.run("python", "-c", code, **arguments).stdout.strip()

    def files(self):
        return set(self.root.rglob("*"))


def nixl(version, backend="cu13"):
    return [f"nixl=={version}", f"nixl-{backend}=={version}", "numpy==2.4.6"]


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    def create(folder):
        Venv(folder).create(*nixl("1.5.2"), wheel)

    return Venv(shared_folder(tmp_path_factory, "wheel", create))


def assert_checks_direct(report, venv):
    pairs = report["check"]["pairs"]
    assert Path(report["plugin"]["path"]).parent == venv.modules
    assert {pair["result"] for pair in pairs} == {"direct"}
    assert all(copy["verified"] for pair in pairs for copy in pair["copies"])


def test_the_example_goes_over_ze_ipc_with_no_variable_for_the_plugin(venv, tmp_path):
    assert MOVED in venv.example(tmp_path).stdout


def test_info_checks_the_pairs_through_the_ucx_of_nixl(venv):
    # Another UCX is within reach, and with it the libefa that NIXL's crashes on.
    folders = [machine().get("LD_LIBRARY_PATH"), RUNTIME / "lib"]
    env = {"LD_LIBRARY_PATH": ":".join(map(str, filter(None, folders)))}

    report = venv.info("--check", "--gpus", 0, env=env)

    assert (report["nixl"], report["ucx"]) == ("1.5.2", "1.23.0")
    assert_checks_direct(report, venv)


@on_one_driver
def test_the_benchmark_runs_the_gather_kernel(venv):
    options = ["--paths", "ze_ipc", "--sizes", "4k", "--blocks", 64, "--large", "2m"]

    result = venv.run("ucx_ze_bench", *options, "--seconds", 0, "--json")

    rows = json.loads(result.stdout)["results"]
    assert {(row["transport"], row["verified"]) for row in rows} == {("ze_ipc", True)}
    assert any(row["gather"] for row in rows)


@on_one_driver
def test_the_wheel_is_manylinux_and_holds_the_kernel_and_no_path_of_ours(wheel):
    with zipfile.ZipFile(wheel) as archive:
        module = archive.read("ucx_ze/lib/ucx/libuct_ze.so.0.0.0")
        contents = b"".join(map(archive.read, archive.namelist()))

    assert wheel.name.endswith("-py3-none-manylinux_2_28_x86_64.whl")
    assert (OBJ / "gather.spv").read_bytes() in module
    assert bytes(ROOT) not in contents


@on_one_driver
def test_the_wheel_keeps_to_its_own_folders_and_uninstalls_cleanly(wheel, tmp_path):
    venv = Venv(tmp_path).create()
    before = venv.files()

    venv.install(wheel)
    assert venv.plugin_path() == str(venv.modules)
    added = {str(path.relative_to(venv.root)) for path in venv.files() - before}
    venv.pip("uninstall", "--yes", "ucx-ze")

    ours = r"bin/ucx_ze_(info|bench)|lib/python3\.11/site-packages/ucx_ze\b.*"
    assert [name for name in added if not re.fullmatch(ours, name)] == []
    assert venv.files() - {venv.site} == before - {venv.site}  # pip drops it if empty
    assert venv.plugin_path() == "None"


@on_one_driver
def test_python_starts_with_one_more_module_and_no_more_libraries(venv, tmp_path):
    code = "import sys; print(*sys.modules); print(open('/proc/self/maps').read())"
    empty = Venv(tmp_path).create()
    (empty.site / "other.pth").write_text("import os")

    modules, maps = venv.run("python", "-c", code).stdout.split("\n", 1)
    plain = empty.run("python", "-c", code).stdout.split("\n")[0]

    assert set(modules.split()) - set(plain.split()) == {"ucx_ze"}
    assert not re.search("libuc[mpst]|libze", maps)


@on_one_driver
@pytest.mark.parametrize(
    ("own", "expected"),
    [("/a:/b", "/a:/b:{}"), ("", "{}"), ("{}:/a", "{}:/a")],
    ids=["own_first", "empty", "inherited"],
)
def test_a_users_plugin_path_stays_in_front(venv, own, expected):
    env = {"UCX_PLUGIN_PATH": own.format(venv.modules)}

    assert venv.plugin_path(env=env) == expected.format(venv.modules)


@on_one_driver
@pytest.mark.parametrize("source", ["variable", "HOME", "UCX_CONFIG_DIR"])
def test_ucx_loads_the_users_own_plugin_in_place_of_the_wheels(venv, tmp_path, source):
    own = ROOT / ".build/install/lib/ucx"
    (tmp_path / "ucx.conf").write_text(f"# mine\nUCX_PLUGIN_PATH = {own} ; a note\n")
    env = {"UCX_PLUGIN_PATH": own} if source == "variable" else {source: tmp_path}

    assert Path(venv.info(env=env)["plugin"]["path"]).parent == own


@on_one_driver
def test_the_oldest_nixl_that_suits_works(wheel, tmp_path):
    venv = Venv(tmp_path).create(*nixl("1.4.1", "cu12"), wheel)

    report = venv.info("--check", "--gpus", 0)

    assert (report["nixl"], report["ucx"]) == ("1.4.1", "1.22.0")
    assert_checks_direct(report, venv)
    assert MOVED in venv.example(tmp_path).stdout


def pytorch_for(cuda, folder):
    """NIXL chooses between its packages by this file of PyTorch's."""
    (folder / "torch").mkdir(exist_ok=True)
    (folder / "torch/__init__.py").touch()
    (folder / "torch/version.py").write_text(f"cuda = {cuda!r}")
    return {"PYTHONPATH": folder, "PYTHONDONTWRITEBYTECODE": 1}


@on_one_driver
def test_info_follows_nixls_choice_and_says_what_to_install(venv, wheel, tmp_path):
    old = Venv(tmp_path).create("nixl==1.3.2", "nixl-cu12==1.3.2", wheel)
    (old.site / "newer.pth").write_text(str(venv.site))
    # Beside the rdma-core there, that UCX crashes at exit.
    beside_rdma = {"LD_LIBRARY_PATH": RUNTIME / "lib"}

    too_old = old.info(env=pytorch_for("12.8", tmp_path) | beside_rdma, status=1)
    newer = old.info(env=pytorch_for("13.0", tmp_path))
    without_pytorch = old.run("ucx_ze_info", status=1).stderr

    assert (too_old["nixl"], too_old["ucx"]) == ("1.3.2", "1.21.0")
    assert too_old["plugin"]["state"] == "unsupported_ucx"
    assert ADVICE in too_old["plugin"]["remedy"]
    assert (newer["nixl"], newer["ucx"]) == ("1.5.2", "1.23.0")
    assert "NIXL 1.3.2 cannot be imported" in without_pytorch
    assert ADVICE in without_pytorch


@on_one_driver
def test_info_examines_the_libucx_wheel_and_says_if_it_is_old(venv, wheel, tmp_path):
    own = Venv(tmp_path).create("libucx-cu12==1.22.0", wheel)
    suits = own.info("--check", "--gpus", 0)
    own.install("libucx-cu12==1.19.0")
    too_old = own.info(status=1)
    (own.site / "with_nixl.pth").write_text(str(venv.site))
    beside_nixl = own.run("ucx_ze_info")

    assert (suits["libucx"], suits["ucx"]) == ("1.22.0", "1.22.0")
    assert_checks_direct(suits, own)
    assert (too_old["libucx"], too_old["ucx"]) == ("1.19.0", "1.19.0")
    assert too_old["plugin"]["state"] == "unsupported_ucx"
    assert "pip install 'libucx-cu12>=1.22" in too_old["plugin"]["remedy"]
    assert "also has libucx 1.19.0, which is too old" in beside_nixl.stderr


@on_one_driver
@needs_ucx_1_23
def test_a_nixl_on_a_ucx_with_ze_modules_of_its_own_gets_ours(venv, tmp_path):
    """As in vLLM's XPU image, where LD_LIBRARY_PATH leads to that UCX."""
    run(ROOT / "buildlib/run", "--ucx", "1.23", "true")
    ucx = ROOT / ".build/ucx-1.23/usr/lib/x86_64-linux-gnu"
    packaged = venv.site / ".nixl_cu13.mesonpy.libs"
    backend = shutil.copy(packaged / "plugins/libplugin_UCX.so", tmp_path)
    patchelf = PIP.parent / "patchelf"
    run(patchelf, "--set-rpath", packaged, backend)
    for name in run(patchelf, "--print-needed", backend).stdout.split():
        if name.startswith("libuc"):
            run(patchelf, "--replace-needed", name, f"{name[:6]}.so.0", backend)
    env = {"NIXL_PLUGIN_DIR": tmp_path, "LD_LIBRARY_PATH": ucx}

    report = venv.info("--check", "--gpus", 0, env=env)

    assert (ucx / "ucx/libuct_ze.so.0").exists()
    assert report["plugin"]["path"].endswith("libuct_ze.so.0")  # as this UCX's end
    assert_checks_direct(report, venv)
    assert MOVED in venv.example(tmp_path, env=env).stdout


@on_one_driver
def test_without_nixl_the_tools_take_the_systems_ucx_or_say_what_lacks(wheel, tmp_path):
    if re.search("libucp|libze_loader", run("/sbin/ldconfig", "-p").stdout):
        pytest.skip("this machine has a UCX or a Level Zero loader of its own")
    venv = Venv(tmp_path).create(wheel)

    report = venv.info(env={"LD_LIBRARY_PATH": RUNTIME / "lib"})
    no_ucx = venv.run("ucx_ze_info", status=1).stderr
    (venv.system / "libze_loader.so.1").rename(venv.root / "lib/libze_loader.so.1")
    as_under_conda = venv.run("ucx_ze_info", status=1).stderr
    (venv.root / "lib/libze_loader.so.1").unlink()
    no_loader = venv.run("ucx_ze_bench", status=1).stderr

    assert (report["nixl"], report["ucx"]) == (None, "1.22.0")
    assert "has no NIXL" in no_ucx and ADVICE in no_ucx
    assert as_under_conda == no_ucx
    assert "Install the Level Zero loader" in no_loader


@on_one_driver
@pytest.mark.usefixtures("wheel")
def test_pip_installs_from_git_with_a_compiler_and_level_zero_headers(venv, tmp_path):
    url = f"git+file://{commit_working_tree(tmp_path)}"
    target = Venv(tmp_path).create()
    tools, headers = tmp_path / "tools", tmp_path / "include"
    tools.mkdir()
    for tool in ["cc", "as", "ld", "git", "env"]:
        (tools / tool).symlink_to(shutil.which(tool))
    shutil.copytree(RUNTIME / "include/level_zero", headers / "level_zero")
    env = {"PATH": tools, "CFLAGS": "-O0", "ZE_INCLUDE_DIR": headers}

    log = target.install("--verbose", url, env=env).stderr
    (target.site / "with_nixl.pth").write_text(str(venv.site))

    assert "there is no gather kernel" in log
    assert_checks_direct(target.info("--check", "--gpus", 0), target)
    assert MOVED in target.example(tmp_path).stdout


@on_one_driver
@pytest.mark.usefixtures("wheel")
@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"CC": "no-such-cc"}, "install a C compiler"),
        ({"CPPFLAGS": "-nostdinc"}, "install the Level Zero headers"),
    ],
    ids=["compiler", "headers"],
)
def test_a_build_says_what_it_lacks(tmp_path, env, message):
    options = ["--no-build-isolation", "--no-deps", "--no-cache-dir"]

    result = run(PIP, "wheel", *options, ROOT, env=env, cwd=tmp_path, status=1)

    assert f"ucx-ze: {message}" in result.stderr
