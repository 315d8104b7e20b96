import re

import pytest

from compat_tests.databases.entries import listed
from compat_tests.databases.known_gaps import find
from compat_tests.databases.variants import SAMPLES

# The thread that runs an op has no say in its layout or in what its graph keeps, and these ids take long.
_ALIKE_ON_ANY_THREAD = ("layout", "module_layout", "mixed_twice", "module_mixed", "hooked", "zeros")
_RARE = ("mixed_twice", "hooked", "zeros")  # corners of autograd, of which core/ keeps examples in `make test`
# What `make test` has time for outside the default mode.
_QUICK = {
    "inline0": ("float32", "module", "optimizer"),
    "native0": ("float32", "strided", "module", "optimizer"),  # the simulated GPU runs these bodies in other dtypes
}


def _is_spare(item, config):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    variant = "layout" if item.path.name == "test_result_layouts.py" else params.get("variant")
    if variant is None or "mode" not in params:
        return False
    if variant not in (config.getoption("--variants") or [variant]):
        return True
    if variant == "autocast":  # it is CUDA's
        return config.getoption("--device") == "cpu"
    if variant == "bfloat16":  # the CPU widens it, as it does float16
        return params["mode"] in ("inline0", "native0")
    return variant in _ALIKE_ON_ANY_THREAD and params["mode"] == "inline0"


def _is_long(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if params.get("name") == "LBFGS":  # so many small ops that only the CPU's fast path is quick
        return params.get("mode") in ("inline0", "native0") or item.config.getoption("--device") == "cuda"
    variant = "layout" if item.path.name == "test_result_layouts.py" else params.get("variant")
    return variant in _RARE or variant is not None and variant not in _QUICK.get(params.get("mode"), (variant,))


@pytest.hookimpl(tryfirst=True)  # before -m reads the marks
def pytest_collection_modifyitems(config, items):
    if unknown := [name for name in config.getoption("--variants") or () if not listed(name)]:
        raise pytest.UsageError(f"--variants: docs/testing.md has no variant {', '.join(unknown)}")
    items[:] = [item for item in items if not _is_spare(item, config)]
    for item in filter(_is_long, items):
        item.add_marker("long")


@pytest.fixture
def gap(request, mode, device, variant, name):
    """This id's known gap, if it has one. The test must then fail, and in the way that the gap says."""
    found = find(variant, name, mode if device == "cpu" else device)
    if found:
        raises = pytest.RaisesExc(found.error, match=re.escape(found.text))
        request.applymarker(pytest.mark.xfail(reason=found.reason, raises=raises, strict=True))
    return found


@pytest.fixture
def samples(request, mode, variant, gap):
    """Fewer where `make test` has no time for more. A known gap may lie in any of them."""
    if gap or request.config.getoption("--all-samples"):
        return SAMPLES
    if mode == "inline0" or variant in ("int16", "meta"):
        return 1
    return 1 if mode == "native0" and variant not in ("float32", "int64") else SAMPLES
