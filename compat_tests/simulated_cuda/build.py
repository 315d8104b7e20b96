"""Builds the simulator against the installed OneFlow. Run as a script, it prints the library's path."""

import importlib
import os
import sys
import tempfile
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "src"
OPTIONS = [
    *("-std=c++17", "-O1", "-fPIC", "-w", "-DNDEBUG", "-fvisibility=hidden", "-fno-access-control"),
    *("-D_GLIBCXX_USE_CXX11_ABI=0", "-DHALF_ENABLE_CPP11_USER_LITERALS=0"),
]


def plugin_module(name):
    """One of the plugin's build tools, without flowshim itself: this runs in the middle of OneFlow's import."""
    package = sys.modules.setdefault("_plugin_tools", types.ModuleType("_plugin_tools"))
    package.__path__ = [str(SOURCES.parents[2] / "flowshim/_native")]
    return importlib.import_module(f"_plugin_tools.{name}")


cache, compiler, libraries = map(plugin_module, ("cache", "compiler", "libraries"))


def compile_and_link(objects, target):
    cxx, oneflow = compiler.Compiler.find(), libraries.oneflow_folder()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        scratch = Path(folder)
        compiler._link_headers(scratch / "include")
        includes = [f"-I{compiler.SOURCES}/adapter/missing", f"-I{scratch}/include"]

        def compile_one(source):
            if not cache.is_whole(kept := objects[source]):
                cxx.run(*OPTIONS, *includes, "-c", source, "-o", scratch / kept.name)
                cache.keep(scratch / kept.name, kept)

        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
            list(pool.map(compile_one, objects))
        linked = [path for path in libraries.linked() if "dnnl" not in path.name]
        cxx.run(
            *("-shared", "-Wl,--exclude-libs,ALL,-Bsymbolic,--no-as-needed", f"-Wl,-rpath,{oneflow}:{oneflow}.libs"),
            *(*objects.values(), oneflow / "include/glog-build/libglog.a", *linked, "-o", scratch / target.name),
        )
        cache.keep(scratch / target.name, target)


def library():
    """Each object is kept under a digest of what goes into it, so an edit rebuilds only what it must."""
    folder = cache.writable_folder() / "simulated_cuda"
    folder.mkdir(exist_ok=True)
    recipe = compiler.Compiler.find().identity, libraries.ONEFLOW_LIBRARY, OPTIONS
    objects = {
        source: folder / f"{cache.digest(recipe, compiler._included(source))}.o"
        for source in sorted(SOURCES.glob("*/*.cpp"))
    }
    target = folder / f"{cache.digest([path.name for path in objects.values()], libraries.oneflow_folder())}.so"
    if not cache.is_whole(target):
        with cache.alone(folder, on_wait=lambda: None):
            if not cache.is_whole(target):
                cache.drop_unused(folder)
                compile_and_link(objects, target)
    return target


if __name__ == "__main__":
    print(library())
