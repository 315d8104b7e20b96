"""Finds the installed libraries that the plugin is built against and runs on."""

import ctypes
import importlib.util
import site
import sys
from pathlib import Path

from .errors import Unavailable

# The name of a library in a wheel ends in a hash of its contents, so this stands for one build of OneFlow 0.9.0.
ONEFLOW_LIBRARY = "liboneflow-6f2d67ec.so"
OPENMP_LIBRARY = "libgomp.so.1"
# Only a wheel from `make wheel` has this folder.
PREBUILT = Path(__file__).parent / "prebuilt"


def oneflow_folder() -> Path:
    spec = importlib.util.find_spec("oneflow")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    if folder is None or not (folder.with_name("oneflow.libs") / ONEFLOW_LIBRARY).exists():
        raise Unavailable("this is not the build of OneFlow 0.9.0 that PyPI has, for which the kernels are written")
    return folder


def onednn_prefix() -> Path:
    """Its wheels install beside site-packages, wherever that is."""
    folders = [Path(entry) for entry in sys.path if entry]
    for prefix in (Path(sys.prefix), Path(site.getuserbase()), *folders, *(p.parent.parent.parent for p in folders)):
        if (prefix / "lib/libdnnl.so.3").exists() and (prefix / "include/oneapi/dnnl/dnnl.h").exists():
            return prefix
    raise Unavailable("oneDNN is missing. Run `pip install onednn-devel-cpu-gomp==2023.2.0`")


def oneflow_extension() -> Path:
    """It has no soname, so the loader knows it only by finding its file."""
    return next(oneflow_folder().glob("_oneflow_internal.*.so"))


def linked() -> list[Path]:
    """The order matters. OneFlow exports an older oneDNN, and its library uses its extension module's statics."""
    bundled = oneflow_folder().with_name("oneflow.libs")
    return [
        onednn_prefix() / "lib/libdnnl.so.3",
        oneflow_extension(),
        bundled / ONEFLOW_LIBRARY,
        *bundled.glob("libof_protoobj-*"),
        *bundled.glob("libprotobuf-*"),
    ]


def preload() -> None:
    """The loader finds a library that is already loaded by its soname, so the plugin needs no path to it."""
    libraries = linked()
    try:
        ctypes.CDLL(OPENMP_LIBRARY)
    except OSError:  # it comes with the compiler, so a slim image has none
        if not (PREBUILT / OPENMP_LIBRARY).exists():
            raise Unavailable(f"{OPENMP_LIBRARY} is missing. Install g++") from None
        libraries.insert(0, PREBUILT / OPENMP_LIBRARY)
    for library in libraries:
        ctypes.CDLL(str(library))
