"""The counts of benchmarks/launches.py do not grow. Lower them here and in docs/gpu.md when they fall."""

import pytest

from benchmarks import launches

MOST = {"TransE, Adam": 85, "ResNet, momentum": 177, "Transformer, AdamW": 150, "LSTM, SGD": 167}


@pytest.mark.on_gpu
@pytest.mark.parametrize("model", launches.MODELS)
def test_a_step_launches_no_more_than_before_and_never_waits(model):
    launched, waits = launches.count("flowshim", model)
    assert 0 < launched <= MOST[model] and waits == 0
