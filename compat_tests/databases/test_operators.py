"""PyTorch's operator database on flowshim: an id for each mode, variant and operator."""

import pytest

from compat_tests.databases.entries import listed
from compat_tests.databases.known_gaps import raise_worst
from compat_tests.databases.variants import OF_OPERATORS, failures


@pytest.mark.every_mode
@pytest.mark.parametrize(("variant", "name"), [(variant, name) for variant in OF_OPERATORS for name in listed(variant)])
def test_operator(variant, name, gap, samples, device):
    raise_worst(failures(variant, name, samples, device), gap)
