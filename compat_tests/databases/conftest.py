import re

import pytest

from compat_tests.databases.known_gaps import find

_ALIKE_ON_ANY_THREAD = ("layout", "module_layout", "mixed_twice", "module_mixed", "zeros")


def pytest_collection_modifyitems(items):
    """The thread that runs an op has no say in its layout or in what its graph keeps, and these ids take long."""

    def is_spare(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        is_alike = params.get("variant") in _ALIKE_ON_ANY_THREAD or item.path.name == "test_result_layouts.py"
        return is_alike and params.get("mode") == "inline0"

    items[:] = [item for item in items if not is_spare(item)]


@pytest.fixture
def gap(request, mode, variant, name):
    """This id's known gap, if it has one. The test must then fail, and in the way that the gap says."""
    found = find(variant, name, mode)
    if found:
        raises = pytest.RaisesExc(found.error, match=re.escape(found.text))
        request.applymarker(pytest.mark.xfail(reason=found.reason, raises=raises, strict=True))
    return found
