"""Gets the plugin: from the wheel, from the cache, or else from the compiler."""

import contextlib
import importlib.machinery
import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType

from . import cache, libraries
from .compiler import LEVELS as LEVELS
from .compiler import Compiler, recipe
from .errors import BuildFailed
from .errors import Unavailable as Unavailable

# From a wheel's plugin to OneFlow's folder: through a link beside it, or within one site-packages.
WHEEL_SEARCH_PATH = "$ORIGIN:$ORIGIN/../../../oneflow"
_RETRY_SECONDS = 3600


def best_level(limit: str = "avx512") -> str:
    with open("/proc/cpuinfo") as lines:
        flags = set(next((line for line in lines if line.startswith("flags")), "").split())
    allowed = list(LEVELS)[list(LEVELS).index(limit) :]
    return next(level for level in allowed if flags.issuperset(LEVELS[level]))


def stem(level: str) -> str:
    """A plugin's file name starts with this, so other sources or options never meet it."""
    return f"plugin-{level}-{recipe(level)}"


def load(level: str, announce: Callable[[], None]) -> ModuleType:
    """The extension module, not yet installed into OneFlow. `announce` is called before a long wait."""
    try:
        libraries.preload()
        name = stem(level)
        return _from_wheel(libraries.PREBUILT / f"{name}.so") or _cached_or_built(name, level, announce)
    except OSError as error:
        raise Unavailable(str(error)) from error


def _import(path: Path) -> ModuleType:
    loader = importlib.machinery.ExtensionFileLoader("flowshim_plugin", str(path))
    spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=str(path))
    return importlib.util.module_from_spec(spec)


def _first_that_loads(paths: Iterable[Path]) -> ModuleType | None:
    for path in filter(cache.is_whole, paths):
        with contextlib.suppress(ImportError):
            return _import(path)
    return None


def _from_wheel(plugin: Path) -> ModuleType | None:
    if not plugin.exists() or plugin.parents[3] == libraries.oneflow_folder().parent:
        return _first_that_loads([plugin])
    with tempfile.TemporaryDirectory() as folder:  # installed apart from OneFlow, as by --user or --target
        for path in (plugin, libraries.oneflow_extension()):
            Path(folder, path.name).symlink_to(path.resolve())
        return _first_that_loads([Path(folder, plugin.name)])


def _cached_or_built(name: str, level: str, announce: Callable[[], None]) -> ModuleType:
    name = f"{name}-{cache.digest(libraries.oneflow_folder())}"
    try:
        compiler = Compiler.find()
        file = f"{name}-{compiler.identity}.so"
        if module := _first_that_loads(folder / file for folder in cache.readable_folders()):
            return module
        target = cache.writable_folder() / file
    except Unavailable:  # nothing can be built here, as in an image that was built elsewhere
        by_any_compiler = (path for folder in cache.readable_folders() for path in sorted(folder.glob(f"{name}-*.so")))
        if module := _first_that_loads(by_any_compiler):
            return module
        raise
    with cache.alone(target.parent, announce):
        return _first_that_loads([target]) or _built(compiler, level, target, announce)


def _built(compiler: Compiler, level: str, target: Path, announce: Callable[[], None]) -> ModuleType:
    """A failed build is not tried again for an hour."""
    failure = target.with_suffix(".failed")
    if failure.exists() and time.time() - failure.stat().st_mtime < _RETRY_SECONDS and (why := failure.read_text()):
        raise BuildFailed(why)
    announce()
    cache.drop_unused(target.parent)
    try:
        compiler.build(level, target, str(libraries.oneflow_folder()))
        return _import(target)
    except (BuildFailed, ImportError) as error:
        why = str(error) if isinstance(error, BuildFailed) else f"the plugin does not load: {error}"
        failure.write_text(why)
        raise BuildFailed(why) from error
