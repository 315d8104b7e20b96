import json
import subprocess
import sys
from pathlib import Path

import pytest

from compat_tests.migrate.helpers import flowmigrate
from compat_tests.models.test_knowledge_graph import EXAMPLE, UMLS
from compat_tests.simulated_cuda import SIMULATE


@pytest.mark.parametrize("data", ["own", pytest.param("umls", marks=pytest.mark.long)])
def test_a_gpu_and_one_embedding_train_to_the_cpus_metrics(tmp_path, data):
    if data == "umls" and not UMLS.is_dir():
        pytest.skip("../shared/data/umls is not here")
    assert flowmigrate("--strict", "-o", tmp_path, EXAMPLE).exit_code == 0
    # Adagrad, unlike Adam, leaves the rows that were not read alone in a dense table too.
    options = ["--optimizer", "adagrad", "--lr", "0.1", "--epochs", "4", "--dim", "20", "--negatives", "1"]
    command = [SIMULATE, sys.executable, Path(__file__).with_name("train_everywhere.py"), tmp_path, *options]
    done = subprocess.run(command + ["--data", UMLS] * (data == "umls"), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    for found in json.loads(done.stdout).values():
        assert found["cpu"]["loss"] < 0.15  # it starts at the margin, 0.2
        assert found["cuda"] == pytest.approx(found["cpu"], abs=2e-3)
        assert found["one_embedding"] == pytest.approx(found["cpu"], abs=2e-3)
