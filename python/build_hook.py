# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Compiles the modules and the tools for the wheel.

Those who install from a git URL may have no autotools and no make, so this calls
the compiler itself. It has no list of sources or flags of its own, and takes
automake's from the files in LISTS.
"""

import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
LISTS = "src/Makefile.am", "src/tools/Makefile.am", "src/uct/ze/engine/kernel/kernel.am"
LOADER = "libze_loader.so.1"
LOADER_HEADERS = "ze_api.h", "ze_ddi.h", "zes_api.h", "loader/ze_loader.h"
UCX_LIBRARIES = "libucp.so.0", "libuct.so.0", "libucs.so.0", "libucm.so.0"

# UCX looks for the ending of its own file name, and a wheel holds no links.
MODULE_ENDINGS = ".so", ".so.0", ".so.0.0.0"


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, cwd=ROOT)


def setting(name: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(name, default))


class Makefile:
    """The variables of LISTS. What configure would fill in is empty."""

    def __init__(self) -> None:
        self.variables = {"srcdir": ".", "top_srcdir": "."}
        for file in LISTS:
            for line in (ROOT / file).read_text().replace("\\\n", " ").splitlines():
                if line.startswith(("if ", "include ")):
                    raise SystemExit(f"ucx-ze: {file} must not have '{line}'.")
                left, equals, value = line.partition("=")
                name = left.rstrip(" +")
                if equals and name.isidentifier():
                    before = self.variables.get(name, "")
                    self.variables[name] = f"{before} {value}".strip()

    def expand(self, name: str) -> str:
        text, *references = self.variables.get(name, "").split("$(")
        for reference in references:
            inner, _, rest = reference.partition(")")
            text += self.expand(inner) + rest
        return text

    def words(self, name: str) -> list[str]:
        """Paths are relative to ROOT."""
        return self.expand(name.replace(".", "_")).split()

    def inputs(self, target: str) -> list[str]:
        """Its C files and -l options, with those of its convenience libraries."""
        inputs = []
        for kind in "SOURCES", "LIBADD", "LDADD":
            for word in self.words(f"{target}_{kind}"):
                if word.endswith(".la"):
                    inputs += self.inputs(word)
                elif word.endswith(".c") or word.startswith("-l"):
                    inputs.append(word)
        return list(dict.fromkeys(inputs))


class Build:
    """Compiles in a folder, and leaves the wheel's files in its subfolder out."""

    def __init__(self, folder: Path, version: str) -> None:
        self.folder, self.out = folder, folder / "out"
        self.makefile = Makefile()
        self.ucx = Path(
            str(importlib.metadata.distribution("libucx-cu12").locate_file("libucx"))
        )
        self.cc = [*setting("CC", "cc"), *self.makefile.words("AM_CFLAGS"), "-fPIC"]
        self.cc += ["-isystem", str(self.ucx / "include"), f"-I{folder}"]
        self.cc += [f"-fmacro-prefix-map={path}/=" for path in (ROOT, self.ucx)]
        if os.environ.get("ZE_INCLUDE_DIR"):
            self.cc += ["-idirafter", os.environ["ZE_INCLUDE_DIR"]]
        self.cc += [*setting("CPPFLAGS"), *setting("CFLAGS", "-O2")]
        if shutil.which(self.cc[0]) is None:
            raise SystemExit(f"ucx-ze: install a C compiler; there is no {self.cc[0]}.")

        (folder / "ze_version.h").write_text(f'#define UCT_ZE_VERSION "{version}"\n')

    def write_loader(self) -> None:
        """An empty loader to link with, so that the headers alone are enough."""
        includes = "".join(f"#include <level_zero/{name}>\n" for name in LOADER_HEADERS)
        headers = subprocess.run(
            [*self.cc, "-E", "-"], input=includes, capture_output=True, text=True
        )
        names = set(re.findall(r"\b(ze[sl]?[A-Z]\w*)\s*\(", headers.stdout))
        if headers.returncode != 0 or "zeInitDrivers" not in names:
            raise SystemExit(
                f"{headers.stderr}ucx-ze: install the Level Zero headers, 1.18 or "
                "later (libze-dev or level-zero-devel), or set ZE_INCLUDE_DIR to the "
                "folder that holds level_zero/ze_api.h."
            )

        source = self.folder / "loader.c"
        source.write_text("".join(f"void {name}(void) {{}}\n" for name in names))
        options = "-shared", "-O0", "-fvisibility=default", f"-Wl,-soname,{LOADER}"
        run(*self.cc, *options, source, "-o", self.folder / "libze_loader.so")

    def write_kernels(self) -> bool:
        """As in kernel.am. Without the tools, the kernels are empty."""
        tools = find_kernel_tools()
        options = [*self.makefile.words("KERNEL_COMPILE"), "-target", "spir64"]
        for name in self.makefile.words("KERNEL_SPIRV"):
            spirv = self.folder / name
            bitcode = spirv.with_suffix(".bc")
            source = f"{self.makefile.expand('KERNEL_FOLDER')}/{spirv.stem}.cl"
            code = b""
            if tools is not None:
                run(tools[0], *options, "-emit-llvm", "-c", source, "-o", bitcode)
                run(tools[1], "--spirv-max-version=1.0", bitcode, "-o", spirv)
                code = spirv.read_bytes()
            (self.folder / f"{name}.inc").write_text("".join(f"{n}," for n in code))
        return tools is not None

    def object(self, source: str) -> Path:
        return self.folder / f"{source.replace('/', '_')}.o"

    def compile(self, targets: list[str]) -> None:
        calls = re.findall(r"SYS_\w+=\d+", (ROOT / "m4/ze_modules.m4").read_text())
        options = [*self.makefile.words("AM_CPPFLAGS"), *(f"-D{c}" for c in calls)]
        inputs = {word for target in targets for word in self.makefile.inputs(target)}

        def compile_one(source: str) -> None:
            run(*self.cc, *options, "-c", ROOT / source, "-o", self.object(source))

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            list(threads.map(compile_one, [w for w in inputs if w.endswith(".c")]))

    def link(self, target: str, name: str, *options: str) -> Path:
        """The run path is the environment's lib, where conda has the loader."""
        file, inputs = self.out / name, self.makefile.inputs(target)
        file.parent.mkdir(parents=True, exist_ok=True)
        objects = [self.object(word) for word in inputs if word.endswith(".c")]
        libraries = [word for word in inputs if word.startswith("-l")]
        search = f"-L{self.folder}", f"-L{self.ucx}/lib"
        run(*self.cc, *options, *objects, *search, *libraries, "-o", file)

        to_lib = "/.." * (name.count("/") + 3)  # lib/pythonX.Y/site-packages/ucx_ze
        run("patchelf", "--set-rpath", f"$ORIGIN{to_lib}", file)
        return file

    def make(self) -> None:
        modules = self.makefile.words("module_LTLIBRARIES")
        tools = self.makefile.words("bin_PROGRAMS")
        self.compile(modules + tools)

        for module in modules:
            flags = self.makefile.words(f"{module}_LDFLAGS")
            options = [flag for flag in flags if flag.startswith("-Wl,")]
            name = f"lib/ucx/{module.removesuffix('.la')}"
            file = self.link(module, name, "-shared", *options, *setting("LDFLAGS"))
            for ending in MODULE_ENDINGS:
                shutil.copy(file, f"{file}{ending}")
            file.unlink()

        # Lazy binding lets ucx_ze_info start on a UCX that is too old, and say so.
        for tool in tools:
            file = self.link(tool, f"bin/{tool}", *setting("LDFLAGS"), "-Wl,-z,lazy")
            for library in UCX_LIBRARIES:
                run("patchelf", "--remove-needed", library, file)


def find_kernel_tools() -> tuple[str, str] | None:
    """llvm-spirv reads only the bitcode of its own release."""
    if os.environ.get("KERNEL_CLANG"):
        return os.environ["KERNEL_CLANG"], os.environ.get("LLVM_SPIRV", "llvm-spirv")
    for suffix in "-19", "-20", "-21", "-18", "-17", "-16", "":
        tools = f"clang{suffix}", f"llvm-spirv{suffix}"
        if all(map(shutil.which, tools)):
            return tools
    return None


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if (os.uname().sysname, os.uname().machine) != ("Linux", "x86_64"):
            raise SystemExit("ucx-ze: the plugin runs on x86-64 Linux only.")
        if version == "editable":
            raise SystemExit("ucx-ze: to run from a checkout, use buildlib/run.")

        self.scratch = tempfile.TemporaryDirectory()
        build = Build(Path(self.scratch.name), self.metadata.version)
        build.write_loader()
        if not build.write_kernels():
            self.app.display_warning(
                "ucx-ze: without clang and llvm-spirv there is no gather kernel, and "
                "copy engines carry small blocks too"
            )
        build.make()

        build_data["force_include"][str(build.out)] = "ucx_ze"
        build_data.update(pure_python=False, tag="py3-none-linux_x86_64")

    def finalize(self, version: str, build_data: dict[str, Any], wheel: str) -> None:
        self.scratch.cleanup()
