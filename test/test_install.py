# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Installing from a git URL and from the tarball, and what each leaves behind."""

import json
import os
import re
import shutil
import tarfile

import pytest
from helpers import OBJ, ROOT, RUNTIME, run
from installs import commit_working_tree, shared_folder

MODULE_FILES = {
    f"lib{framework}_ze{ending}"
    for framework in ["uct", "ucm", "ucx_perftest"]
    for ending in [".so", ".so.0", ".so.0.0.0"]
}
SOFTWARE_GPUS = f"ZE_ENABLE_ALT_DRIVERS={OBJ}/.libs/libze_sim_host.so"
QUICK_BUILD = [
    "CFLAGS=-O0",
    "CONFIG_SHELL=/bin/sh",
    "--disable-dependency-tracking",
    "--without-cuda",
    "--without-gtest",
]


def bare(*command, **arguments):
    """Runs with nothing of buildlib/run's environment but the build tools."""
    path = f"PATH={ROOT}/.build/build/bin:/usr/local/bin:/usr/bin:/bin"
    return run("env", "-i", path, *command, **arguments)


def make(tree, *words, **arguments):
    return bare("make", "-C", tree, "-j2", *words, **arguments)


def contents(folder):
    return {
        str(path.relative_to(folder)): (
            os.readlink(path) if path.is_symlink() else path.read_bytes()
        )
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def copy_ucx(prefix):
    """A UCX that we may install into, and that has no Level Zero beside it."""
    for pattern in ["bin/ucx_info", "lib/libuc[mstp].so*", "lib/ucx/libuct_cma.so*"]:
        for path in RUNTIME.glob(pattern):
            target = prefix / path.relative_to(RUNTIME)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target, follow_symlinks=False)
    for name in ["ucm", "ucp", "ucs", "uct"]:
        shutil.copytree(RUNTIME / "include" / name, prefix / "include" / name)


def fetch_libucx(folder):
    """Its .la and .pc files name folders of the machine that built it."""
    options = ["--no-deps", "--no-cache-dir", "--target", folder]
    run(ROOT / "buildlib/nixl", "-m", "pip", "install", *options, "libucx-cu12==1.22.0")
    return folder / "libucx"


def install_from_git(base):
    """Leaves the prefix git, which uses PyPI's UCX, and the tarball."""
    clone = base / "clone"
    run("git", "clone", f"file://{commit_working_tree(base)}", clone)

    bare("./autogen.sh", cwd=clone)
    ucx = fetch_libucx(base / "pypi")
    found_by = f"PKG_CONFIG_PATH={ucx}/lib/pkgconfig:{RUNTIME}/lib/pkgconfig"
    options = ["--with-ze", f"--prefix={base}/git", found_by]
    bare("./configure", *options, *QUICK_BUILD, cwd=clone)
    make(clone, "install")
    built = [*clone.rglob("*.o"), *clone.glob("*.inc")]
    (base / "built").write_text("\n".join(str(p.relative_to(clone)) for p in built))
    make(clone, "dist")

    (base / "status").write_text(run("git", "status", "--short", cwd=clone).stdout)
    (base / "tracked").write_text(run("git", "ls-files", cwd=clone).stdout)
    next(clone.glob("*.tar.gz")).rename(base / "release.tar.gz")
    shutil.rmtree(clone)


def install_from_tarball(base):
    """Leaves the prefix tarball, with the modules in the prefix ucx."""
    run("tar", "-xf", "release.tar.gz", cwd=base)
    (sources,) = base.glob("ucx-ze-*")
    copy_ucx(base / "ucx")

    options = [f"--with-ucx={base}/ucx", f"--with-ze={RUNTIME}", "--enable-beside-ucx"]
    options += [f"--prefix={base}/tarball"]
    bare("./configure", *options, *QUICK_BUILD, cwd=sources)
    make(sources, "install")
    (base / "check.log").write_text(make(sources, "check").stdout)

    # To the install they are as good as deleted, and make still works there.
    sources.rename(base / "tree")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """The folder of both installs."""

    def install(folder):
        install_from_git(folder)
        install_from_tarball(folder)

    return shared_folder(tmp_path_factory, "install", install)


def plugin_folder(prefix):
    search = f"PKG_CONFIG_PATH={prefix}/lib/pkgconfig"
    return bare(search, "pkg-config", "--variable=plugindir", "ucx-ze").stdout.strip()


def assert_transfers(prefix, *variables):
    command = [f"PATH={prefix}/bin", ROOT / "test/smoke.sh", "--json"]
    report = json.loads(bare(SOFTWARE_GPUS, *variables, *command).stdout)

    outcomes = [(row["transport"], row["verified"]) for row in report["results"]]
    assert outcomes == [("ze_ipc", True)] * 8
    assert any(row["gather"] for row in report["results"])


def test_an_install_from_git_runs_without_its_sources(base):
    assert plugin_folder(base / "git") == f"{base}/git/lib/ucx"
    assert_transfers(base / "git", f"UCX_PLUGIN_PATH={base}/git/lib/ucx")


def test_the_tools_run_on_the_libucx_of_pypi(base):
    libraries = bare("ldd", base / "git/bin/ucx_ze_info").stdout

    assert libraries.count(f"{base}/pypi/libucx/lib/libuc") == 4


def test_make_install_compiles_no_test(base):
    built = (base / "built").read_text().splitlines()

    assert "src/tools/info/main.o" in built
    assert sorted(name for name in built if not name.startswith("src/")) == [
        f"{kernel}.spv.inc" for kernel in ["gather", "pack", "reduce"]
    ]


def test_an_install_beside_ucx_from_the_tarball_needs_no_variable(base):
    assert plugin_folder(base / "tarball") == f"{base}/ucx/lib/ucx"
    assert_transfers(base / "tarball")


def test_make_check_runs_a_transfer(base):
    log = (base / "check.log").read_text()

    assert re.search(r"transport used +ze_ipc", log)
    assert "PASS: test/smoke.sh" in log


def test_a_build_among_the_sources_leaves_git_clean(base):
    assert (base / "status").read_text() == ""


def test_the_tarball_holds_all_that_is_tracked(base):
    with tarfile.open(base / "release.tar.gz") as tarball:
        names = {name.partition("/")[2] for name in tarball.getnames()}

    assert set((base / "tracked").read_text().splitlines()) <= names
    assert {"configure", "test/test_install.py"} <= names
    assert not [name for name in names if name.endswith((".o", ".lo", ".pyc"))]


def test_the_prefix_holds_modules_tools_and_their_pages_only(base):
    tools = os.listdir(base / "git/bin")

    assert "ucx_ze_bench" in tools
    assert set(contents(base / "git")) == {
        "lib/pkgconfig/ucx-ze.pc",
        *(f"lib/ucx/{name}" for name in MODULE_FILES),
        *(f"lib/openmpi/mca_{name}_ucx_ze.so" for name in ["accelerator", "op"]),
        *(f"bin/{tool}" for tool in tools),
        *(f"share/man/man1/{tool}.1" for tool in tools),
    }


def test_each_man_page_has_the_options_of_its_tool(base):
    for tool in (base / "git/bin").iterdir():
        page = (base / f"git/share/man/man1/{tool.name}.1").read_text()
        listed = re.findall(r"^\.TP\n\.B\w? (--[\w-]+)", page.replace("\\", ""), re.M)

        assert set(listed) == set(re.findall(r"--[\w-]+", bare(tool, "--help").stdout))


@pytest.mark.parametrize("module", ["uct", "ucm", "ucx_perftest"])
def test_a_module_finds_the_loader_that_it_was_built_with(base, module):
    libraries = bare("ldd", base / f"git/lib/ucx/lib{module}_ze.so.0").stdout

    assert f"{RUNTIME}/lib/libze_loader.so.1" in libraries


def test_the_tools_find_a_ucx_whose_libraries_have_no_run_path(base):
    for tool in (base / "tarball/bin").iterdir():
        dynamic = run("readelf", "-d", tool).stdout

        assert f"{base}/ucx/lib" in re.search(r"RUNPATH.*", dynamic)[0]
        assert len(re.findall(r"NEEDED.*libuc[mstp]", dynamic)) in (0, 4)


class Stage:
    """A DESTDIR for the build that installs beside UCX."""

    def __init__(self, base, folder):
        self.tree = base / "tree"
        self.root = folder
        self.prefix = folder / (base / "tarball").relative_to("/")
        self.modules = folder / (base / "ucx/lib/ucx").relative_to("/")

    def make(self, *words, **arguments):
        return make(self.tree, f"DESTDIR={self.root}", *words, **arguments)

    def ship_ucx_modules(self, release):
        """Lays files out as a UCX with Level Zero support does."""
        self.modules.mkdir(parents=True, exist_ok=True)
        for name in MODULE_FILES:
            path = self.modules / name
            path.unlink(missing_ok=True)
            if name.endswith(".0.0.0"):
                path.write_text(f"{name} of UCX {release}")
            else:
                path.symlink_to(name.split(".")[0] + ".so.0.0.0")
        (self.modules / "libuct_ze.la").write_text("library_names='libuct_ze.so.0'")
        return contents(self.modules)


@pytest.fixture
def stage(base, tmp_path):
    return Stage(base, tmp_path)


def test_destdir_takes_it_all_and_uninstall_leaves_nothing(base, stage):
    stage.make("install", "INSTALL_PROGRAM=install -s")
    stage.make("install")

    assert set(contents(stage.modules)) == MODULE_FILES
    assert contents(stage.prefix) == contents(base / "tarball")

    stage.make("uninstall")

    assert contents(stage.root) == {}


def test_ucx_modules_stop_the_install_and_survive_uninstall(stage):
    shipped = stage.ship_ucx_modules("1.23.0")

    refusal = stage.make("install", status=2).stderr
    assert "libuct_ze.so.0.0.0" in refusal
    assert "REPLACE_UCX_MODULES=yes" in refusal
    assert contents(stage.modules) == shipped

    stage.make("uninstall")
    assert contents(stage.modules) == shipped


def test_replaced_ucx_modules_come_back_after_two_installs(base, stage):
    shipped = stage.ship_ucx_modules("1.23.0")

    notice = stage.make("install", "REPLACE_UCX_MODULES=yes").stderr
    stage.make("install", "REPLACE_UCX_MODULES=yes")

    assert notice.count("moved UCX's") == len(MODULE_FILES)
    for name in MODULE_FILES:
        ours = base / "ucx/lib/ucx" / name
        assert (stage.modules / name).read_bytes() == ours.read_bytes()

    stage.make("uninstall")
    assert contents(stage.modules) == shipped
    assert not (stage.modules / "replaced-by-ucx-ze").exists()


def test_uninstall_after_an_upgrade_of_ucx_keeps_both_releases(stage):
    earlier = stage.ship_ucx_modules("1.23.0")
    stage.make("install", "REPLACE_UCX_MODULES=yes")
    upgraded = stage.ship_ucx_modules("1.23.1")

    stage.make("uninstall")

    assert contents(stage.modules) == upgraded
    saved = contents(stage.modules / "replaced-by-ucx-ze")
    assert saved == {name: earlier[name] for name in MODULE_FILES}


def describe_ucx(ucx, *variables, launcher=()):
    """What UCX says of its devices, its settings and an endpoint, less figures."""
    options = ["-d", "-c", "-p", "-w", "-e", "-u", "tr", "-P", "self"]
    command = [*launcher, ucx / "bin/ucx_info", *options]
    result = bare("UCX_NET_DEVICES=lo", *variables, *command)

    assert result.stderr == ""
    lines = re.sub(r"0x[0-9a-f]+|\d+", "N", result.stdout).splitlines()
    return [line for line in lines if not line.startswith("UCX_PLUGIN_PATH=")]


def test_without_a_gpu_ucx_loses_nothing_and_gains_only_our_transports(base, tmp_path):
    machine = ["ZE_ENABLE_ALT_DRIVERS=/nonexistent"]
    copy_ucx(tmp_path)

    alone = describe_ucx(tmp_path, *machine)
    lines = describe_ucx(tmp_path, *machine, f"UCX_PLUGIN_PATH={base}/git/lib/ucx")

    # They are there to reach a peer's GPU.
    added = "\n".join(line for line in lines if line not in alone)
    rest = iter(lines)
    assert all(line in rest for line in alone)
    assert re.findall(r"Transport: (\w+)", added) == ["ze_copy", "ze_ipc"]
    assert "UCX_ZE_IPC_GATHER=auto" in lines
    assert re.findall(r"(?m)^UCX_(?!ZE_).*", added) == []
    assert re.findall(r"lane.*ze_ipc", added) == []


def test_without_the_loader_ucx_is_as_it_was(base, tmp_path):
    if "libze_loader" in run("/sbin/ldconfig", "-p").stdout:
        pytest.skip("this machine has a Level Zero loader of its own")
    copy_ucx(tmp_path)
    folder = base / "git/lib/ucx"
    plugin = f"UCX_PLUGIN_PATH={folder}"
    # Only the modules' run path leads to a loader.
    modules = ":".join(str(folder / name) for name in MODULE_FILES)
    launcher = ["/lib64/ld-linux-x86-64.so.2", "--inhibit-rpath", modules]

    alone = describe_ucx(tmp_path, SOFTWARE_GPUS)
    lines = describe_ucx(tmp_path, SOFTWARE_GPUS, plugin, launcher=launcher)
    verbose = ["UCX_LOG_LEVEL=debug", "UCX_MODULE_LOG_LEVEL=debug"]
    log = describe_ucx(tmp_path, plugin, *verbose, launcher=launcher)

    assert lines == alone
    assert any("libze_loader.so.N: cannot open" in line for line in log)
