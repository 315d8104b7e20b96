import re

import pytest

from compat_tests.databases.known_gaps import find


@pytest.fixture
def gap(request, mode, variant, name):
    """This id's known gap, if it has one. The test must then fail, and in the way that the gap says."""
    found = find(variant, name, mode)
    if found:
        raises = pytest.RaisesExc(found.error, match=re.escape(found.text))
        request.applymarker(pytest.mark.xfail(reason=found.reason, raises=raises, strict=True))
    return found
