"""Compiles the plugin against the OneFlow that is installed, once, into the user's cache."""

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import site
import stat
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).parent / "src"
# The name of a library in a wheel ends in a hash of its contents, so this stands for one build of OneFlow 0.9.0.
ONEFLOW_LIBRARY = "liboneflow-6f2d67ec.so"
# For each instruction set: the CPU flags that it needs, which are also GCC's -m options.
LEVELS = {
    "avx512": ("avx2", "fma", "f16c", "avx512f", "avx512dq", "avx512bw", "avx512vl"),
    "avx2": ("avx2", "fma", "f16c"),
    "baseline": (),
}
_COMMON = ["-std=c++17", "-O2", "-fPIC", "-w", "-DNDEBUG", "-D_GLIBCXX_USE_CXX11_ABI=0"]
_OWN = ["-fvisibility=hidden", "-fno-math-errno"]
_ADAPTER = ["-fno-access-control", "-fno-semantic-interposition", "-DHALF_ENABLE_CPP11_USER_LITERALS=0"]
_RETRY_SECONDS = 3600
_UNUSED_SECONDS = 30 * 24 * 3600


class Unavailable(Exception):
    """The plugin cannot be had here. The message says why, and what would mend it."""


def best_level(limit: str = "avx512") -> str:
    with open("/proc/cpuinfo") as lines:
        flags = set(next((line for line in lines if line.startswith("flags")), "").split())
    allowed = list(LEVELS)[list(LEVELS).index(limit) :]
    return next(level for level in allowed if flags.issuperset(LEVELS[level]))


def _oneflow_folder() -> Path:
    spec = importlib.util.find_spec("oneflow")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    if folder is None or not (folder.with_name("oneflow.libs") / ONEFLOW_LIBRARY).exists():
        raise Unavailable("this is not the build of OneFlow 0.9.0 that PyPI has, for which the kernels are written")
    return folder


def _onednn_prefix() -> Path:
    """Its wheels install beside site-packages, wherever that is."""
    folders = [Path(entry) for entry in sys.path if entry]
    for prefix in (Path(sys.prefix), Path(site.getuserbase()), *folders, *(p.parent.parent.parent for p in folders)):
        if (prefix / "lib/libdnnl.so.3").exists() and (prefix / "include/oneapi/dnnl/dnnl.h").exists():
            return prefix
    raise Unavailable("oneDNN is missing. Run `pip install onednn-devel-cpu-gomp==2023.2.0`")


def _libraries() -> list[Path]:
    """The order matters. OneFlow exports an older oneDNN, and its library uses its extension module's statics."""
    oneflow = _oneflow_folder()
    bundled = oneflow.with_name("oneflow.libs")
    return [
        _onednn_prefix() / "lib/libdnnl.so.3",
        *oneflow.glob("_oneflow_internal.*.so"),
        bundled / ONEFLOW_LIBRARY,
        *bundled.glob("libof_protoobj-*"),
        *bundled.glob("libprotobuf-*"),
    ]


def cache_folder() -> Path:
    """Code is loaded from here, so nobody else may be able to write to it."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    for folder in (home / "flowshim", Path(tempfile.gettempdir(), f"flowshim-{os.getuid()}")):
        with contextlib.suppress(OSError):
            if folder.is_absolute():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                found = folder.stat()
                if found.st_uid == os.getuid() and not found.st_mode & stat.S_IWOTH and os.access(folder, os.W_OK):
                    return folder
    raise Unavailable(f"{home} cannot be written to. Set XDG_CACHE_HOME to a folder that can")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _contents(pattern: str) -> list[str]:
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(SOURCES.rglob(pattern))]


def _included(source: Path) -> list[bytes]:
    """A source file and our own headers that it includes, so that an edit rebuilds only what it must."""
    text = source.read_bytes()
    names = [name.decode() for name in re.findall(rb'#include "([^"]+)"', text)]
    parts = [part for name in names if (source.parent / name).exists() for part in _included(source.parent / name)]
    if any(name.startswith("oneflow/") for name in names):
        parts += [path.read_bytes() for path in sorted((SOURCES / "adapter/missing").rglob("*.h"))]
    return [text, *parts]


def _extra_flags() -> list[str]:
    return shlex.split(os.environ.get("FLOWSHIM_NATIVE_FLAGS", ""))


def _compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["g++"]
    if shutil.which(command[0]) is None:
        raise Unavailable(f"there is no C++ compiler ({command[0]}). Install g++")
    return command


def _run(command: list[str]) -> None:
    # A sanitizer's runtime that is preloaded into Python would only slow the compiler down.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line] or done.stderr.splitlines()[-1:]
        raise Unavailable("the compiler failed: " + "\n".join(errors[:5]))


def _link_headers(folder: Path) -> None:
    """The wheel's include folder also holds a copy of another system's C library, which must stay out of reach."""
    include = _oneflow_folder() / "include"
    folder.mkdir()
    for name in ("oneflow", "google", "llvm", "llvm-c", "half.hpp", "glog-build/glog"):
        (folder / Path(name).name).symlink_to(include / name)
    (folder / "oneapi").symlink_to(_onednn_prefix() / "include/oneapi")


def _compile(level: str, target: Path, scratch: Path, announce: Callable[[], None]) -> None:
    compiler, python_headers = _compiler(), sysconfig.get_paths()["include"]
    if not Path(python_headers, "Python.h").exists():
        raise Unavailable("Python's headers are missing. Install them (python3.10-dev on Debian and Ubuntu)")
    announce()
    _link_headers(scratch / "include")
    includes = [f"-I{folder}" for folder in (SOURCES / "adapter/missing", scratch / "include", python_headers)]
    flags = {
        "adapter": _ADAPTER,
        "eager": _OWN,
        "kernels": [*_OWN, "-fopenmp", *(f"-m{flag}" for flag in LEVELS[level])],
    }

    def object_for(source: Path) -> str:
        options = [*_COMMON, *flags[source.parent.name], *_extra_flags()]
        kept = target.with_name(f"{_digest(compiler, options, _included(source))}.o")
        if not kept.exists():
            _run([*compiler, *options, *includes, "-c", str(source), "-o", str(scratch / kept.name)])
            os.replace(scratch / kept.name, kept)
        return str(kept)

    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
        objects = list(pool.map(object_for, sorted(SOURCES.glob("*/*.cpp"))))
    folders = [f"-Wl,-rpath,{library.parent}" for library in _libraries()[:2]]
    linked = scratch / target.name
    options = ["-shared", "-fopenmp", "-Wl,-Bsymbolic-functions", "-Wl,--no-as-needed", *_extra_flags()]
    # OneFlow's headers check things through glog, whose symbols its library does not export.
    glog = [str(_oneflow_folder() / "include/glog-build/libglog.a"), "-Wl,--exclude-libs,libglog.a"]
    _run([*compiler, *options, *objects, *glog, *map(str, _libraries()), *folders, "-o", str(linked)])
    os.replace(linked, target)


@contextlib.contextmanager
def _alone(folder: Path, announce: Callable[[], None]) -> Iterator[None]:
    with open(folder / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            announce()
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:  # some network file systems have no locks; then each process builds
            pass
        yield


def _drop_unused(folder: Path) -> None:
    """Old builds, and the scratch folders of builds that were killed."""
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if path.name != "lock" and time.time() - path.stat().st_atime > _UNUSED_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def plugin_path(level: str, announce: Callable[[], None], retry: bool = False) -> Path:
    """Builds the plugin unless it is there. A failed build is not tried again for an hour, unless `retry`."""
    key = _digest(
        _libraries(),
        _contents("*.h"),
        _contents("*.cpp"),
        _COMMON,
        _OWN,
        _ADAPTER,
        _extra_flags(),
        os.confstr("CS_GNU_LIBC_VERSION"),
    )
    target = cache_folder() / f"plugin-{level}-{key}.so"
    if target.exists():
        return target
    failure = target.with_name(f"{_digest(target.name, _compiler())}.failed")
    with _alone(target.parent, announce):
        if target.exists():
            return target
        if not retry and failure.exists() and time.time() - failure.stat().st_mtime < _RETRY_SECONDS:
            raise Unavailable(failure.read_text())
        _drop_unused(target.parent)
        try:
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                _compile(level, target, Path(scratch), announce)
        except Unavailable as error:
            if str(error).startswith("the compiler failed"):
                failure.write_text(str(error))
            raise
    return target
