"""Compiles and links the plugin against the OneFlow that is installed."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import cache, libraries
from .errors import BuildFailed, Unavailable

SOURCES = Path(__file__).parent / "src"
# For each instruction set: the CPU flags that it needs, which are also GCC's -m options.
LEVELS = {
    "avx512": ("avx2", "fma", "f16c", "avx512f", "avx512dq", "avx512bw", "avx512vl"),
    "avx2": ("avx2", "fma", "f16c"),
    "baseline": (),
}
_COMMON = ["-std=c++17", "-O2", "-fPIC", "-w", "-DNDEBUG", "-D_GLIBCXX_USE_CXX11_ABI=0"]
_OWN = ["-fvisibility=hidden", "-fno-math-errno", "-fwrapv"]
_ADAPTER = ["-fno-access-control", "-fno-semantic-interposition", "-DHALF_ENABLE_CPP11_USER_LITERALS=0"]
_LINK = ["-shared", "-fopenmp", "-Wl,-Bsymbolic-functions", "-Wl,--no-as-needed", "-Wl,--exclude-libs,libglog.a"]


def _extra_flags() -> list[str]:
    return shlex.split(os.environ.get("FLOWSHIM_NATIVE_FLAGS", ""))


def _options(level: str) -> dict[str, list[str]]:
    """For each folder of sources."""
    own = {
        "adapter": _ADAPTER,
        "eager": _OWN,
        "kernels": [*_OWN, "-fopenmp", *(f"-m{flag}" for flag in LEVELS[level])],
    }
    return {folder: [*_COMMON, *flags, *_extra_flags()] for folder, flags in own.items()}


def recipe(level: str) -> str:
    """Stands for all that goes into a plugin but the compiler. It is the same on every machine."""
    sources = [path.read_bytes() for path in sorted(SOURCES.rglob("*")) if path.suffix in (".h", ".cpp")]
    return cache.digest(libraries.ONEFLOW_LIBRARY, _options(level), _LINK, sources)


def _included(source: Path) -> list[bytes]:
    """A source file and our own headers that it includes, so that an edit rebuilds only what it must."""
    text = source.read_bytes()
    names = [name.decode() for name in re.findall(rb'#include "([^"]+)"', text)]
    parts = [part for name in names if (source.parent / name).exists() for part in _included(source.parent / name)]
    if any(name.startswith("oneflow/") for name in names):
        parts += [path.read_bytes() for path in sorted((SOURCES / "adapter/missing").rglob("*.h"))]
    return [text, *parts]


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    # A sanitizer's runtime that is preloaded into Python would only slow the compiler down.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"} | {"LC_ALL": "C"}
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", env=environment
    )


def _link_headers(folder: Path) -> None:
    """The wheel's include folder also holds a copy of another system's C library, which must stay out of reach."""
    include = libraries.oneflow_folder() / "include"
    folder.mkdir()
    for name in ("oneflow", "google", "llvm", "llvm-c", "half.hpp", "glog-build/glog"):
        (folder / Path(name).name).symlink_to(include / name)
    (folder / "oneapi").symlink_to(libraries.onednn_prefix() / "include/oneapi")


@dataclass(frozen=True)
class Compiler:
    command: list[str]
    identity: str
    python_headers: Path

    @classmethod
    def find(cls) -> "Compiler":
        command = shlex.split(os.environ.get("CXX", "")) or ["g++"]
        program, headers = shutil.which(command[0]), Path(sysconfig.get_paths()["include"])
        if program is None:
            raise Unavailable(f"there is no C++ compiler ({command[0]}). Install g++")
        if not (headers / "Python.h").exists():
            raise Unavailable("Python's headers are missing. Install them (python3.10-dev on Debian and Ubuntu)")
        version = _run([*command, "--version"]).stdout
        identity = cache.digest(command, os.path.getsize(program), version, os.confstr("CS_GNU_LIBC_VERSION"))
        return cls(command, identity, headers)

    def run(self, *arguments: str | Path) -> str:
        done = _run([*self.command, *map(str, arguments)])
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line] or done.stderr.splitlines()[-1:]
            raise BuildFailed("the compiler failed: " + "\n".join(errors[:5]))
        return done.stdout

    def build(self, level: str, target: Path, search_path: str) -> None:
        """`search_path` leads the loader to OneFlow's folder. Object files are kept beside the target."""
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            scratch = Path(folder)
            _link_headers(scratch / "include")
            sources = sorted(SOURCES.glob("*/*.cpp"))
            with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
                objects = list(pool.map(lambda source: self._object(source, level, scratch), sources))
            # OneFlow's headers check things through glog, whose symbols its library does not export.
            glog = libraries.oneflow_folder() / "include/glog-build/libglog.a"
            by_name = [part for path in libraries.linked() for part in (f"-L{path.parent}", f"-l:{path.name}")]
            options = [*_LINK, *_extra_flags(), "-Xlinker", f"-rpath={search_path}"]
            self.run(*options, *objects, glog, *by_name, "-o", scratch / target.name)
            cache.keep(scratch / target.name, target)

    def _object(self, source: Path, level: str, scratch: Path) -> Path:
        options = _options(level)[source.parent.name]
        kept = scratch.with_name(
            f"{cache.digest(self.identity, libraries.ONEFLOW_LIBRARY, options, _included(source))}.o"
        )
        if not cache.is_whole(kept):
            includes = [SOURCES / "adapter/missing", scratch / "include", self.python_headers]
            paths = [f"-I{folder}" for folder in includes]
            paths += [f"-fmacro-prefix-map={folder}=." for folder in (scratch, SOURCES)]  # __FILE__, in messages
            self.run(*options, *paths, "-c", source, "-o", scratch / kept.name)
            cache.keep(scratch / kept.name, kept)
        return kept
