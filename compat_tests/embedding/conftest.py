import functools
from unittest import mock

import pytest

from compat_tests.embedding.tables import small_table
from flowshim.embedding import large_tables


@pytest.fixture(params=["disk", pytest.param("one_embedding", marks=pytest.mark.on_gpu)])
def make_table(request, tmp_path, device):
    return functools.partial(small_table, path=tmp_path / "table", store=request.param, device=device)


@pytest.fixture
def large(tmp_path):
    """Tables of 40 rows or more are large, and are saved as snapshots."""
    with (
        large_tables(tmp_path / "tables", min_rows=40),
        mock.patch("flowshim.embedding._checkpoints._SAVED_WHOLE", 0),
        mock.patch("flowshim.embedding._self_test.failure", return_value=None),
    ):
        yield tmp_path / "tables"


@pytest.fixture
def streams():
    """A table of 67 x 6 takes several chunks, and an op that would load all of it is refused."""
    with (
        mock.patch.multiple("flowshim.embedding._streamed.sizes", WHOLE_BYTES=400, CHUNK_BYTES=400),
        mock.patch("flowshim.embedding._store.CHUNK_BYTES", 1000),
        mock.patch("flowshim.embedding._streamed.results.free_host_memory", return_value=0),
    ):
        yield
