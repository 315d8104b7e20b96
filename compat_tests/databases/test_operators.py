"""PyTorch's operator database on flowshim: an id for each mode, variant and operator."""

import numpy as np
import pytest

import flowshim
from compat_tests.databases.entries import listed
from compat_tests.databases.known_gaps import raise_worst
from compat_tests.databases.variants import OF_OPERATORS, failures


@pytest.mark.every_mode
@pytest.mark.parametrize(("variant", "name"), [(variant, name) for variant in OF_OPERATORS for name in listed(variant)])
def test_operator(variant, name, gap, samples, device):
    raise_worst(failures(variant, name, samples, device), gap)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("complex", lambda: flowshim.tensor(1j)),
        ("complex", lambda: flowshim.ones(2) * 1j),
        ("complex", lambda: flowshim.fft.rfft(flowshim.ones(2))),
        ("complex64", lambda: flowshim.zeros(1, dtype=flowshim.cfloat)),
        ("int16", lambda: flowshim.ones(1).short()),
        ("int16", lambda: flowshim.from_numpy(np.ones(1, "int16"))),
        ("int16", lambda: flowshim.ones(1).byte() + flowshim.ones(1).char()),
        ("exp on a sparse tensor", lambda: flowshim.eye(2).to_sparse().exp()),
        ("meta", lambda: flowshim.ones(1, device="meta")),
    ],
)
def test_refusals(name, use):
    with pytest.raises(NotImplementedError, match=name):
        use()
