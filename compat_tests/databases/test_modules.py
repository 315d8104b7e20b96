"""PyTorch's databases of modules and optimizers on flowshim: an id for each mode and class."""

import pytest

from compat_tests.databases.entries import listed
from compat_tests.databases.known_gaps import raise_worst
from compat_tests.databases.variants import OF_CLASSES, failures


@pytest.mark.every_mode
@pytest.mark.parametrize(("variant", "name"), [(v, name) for v in OF_CLASSES for name in listed(v)])
def test_class(variant, name, gap, device):
    raise_worst(failures(variant, name, device=device), gap)
