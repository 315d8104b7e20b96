import functools

import pytest

from compat_tests.embedding.tables import small_table


@pytest.fixture(params=["disk", pytest.param("one_embedding", marks=pytest.mark.on_gpu)])
def make_table(request, tmp_path, device):
    return functools.partial(small_table, path=tmp_path / "table", store=request.param, device=device)
