"""Backs the word `device` in the table of support without a GPU, on the stock kernels that a GPU would use."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# These read values back, but only to check them, to learn a result's size, or on a branch that CUDA does not take.
MAY_READ = {"value_range", "item", "tolist", "true_positions", "reordered", "multinomial", "repeat_interleave"}
MAY_READ |= {"_with_blanks", "fractional_max_pool"}


def needs_lapack(call):
    """The exceptions that the table names."""
    order = call.args[1] if call.args[1:] else call.kwargs.get("ord", call.kwargs.get("p"))
    if call.path == "linalg.matrix_power":
        return order < 0
    return order in {"norm": ["nuc"], "linalg.norm": ["nuc", 2, -2], "linalg.matrix_norm": ["nuc", 2, -2]}.get(
        call.path, []
    )


def sweep_on_stock_kernels():
    import flowshim
    from compat_tests.databases.entries import listed
    from compat_tests.databases.known_gaps import find
    from compat_tests.databases.operator_trials import first_order, forward
    from compat_tests.databases.samples import calls
    from compat_tests.databases.variants import SAMPLES

    statuses = json.loads((ROOT / "flowshim/support.json").read_text())["names"]
    readers, trips, to_numpy = set(), {}, flowshim.Tensor.to_numpy

    def noted(tensor):
        if sys._getframe(1).f_code.co_name == "to_array":
            readers.add(sys._getframe(2).f_code.co_name)
        return to_numpy(tensor)

    def run(call, gap):
        readers.clear()
        try:
            # A loss that depends on the phases of complex eigenvectors has no gradient.
            (forward if call.path == "linalg.eig" else first_order)(flowshim, call, "cpu")
        except Exception as error:
            if not (gap and gap.explains(error)):
                raise
        if readers - MAY_READ and statuses.get(f"torch.{call.path}") == "device" and not needs_lapack(call):
            trips[call.path] = set(readers)

    flowshim.Tensor.to_numpy = noted
    for name in listed("float32"):
        for call in calls(name, SAMPLES):
            run(call, find("float32", name, "native0"))
    assert not trips, f"listed as staying on the device, but computed on the host: {trips}"
    flowshim._backend.C.bernoulli(flowshim.ones(1))  # known to have no CUDA kernel: the probe must notice


@pytest.mark.cpu_only
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_every_kernel_has_a_cuda_twin_and_no_op_visits_the_host(tmp_path):
    probe, log = tmp_path / "twins.so", tmp_path / "kernels"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", probe, Path(__file__).with_name("cuda_twins.c"), "-ldl"], check=True
    )
    libraries = Path(importlib.util.find_spec("oneflow").origin).parents[1] / "oneflow.libs"
    library = next(libraries.glob("liboneflow-*.so")).name
    settings = {"LD_PRELOAD": str(probe), "TWINS_LIBRARY": library, "TWINS_LOG": str(log), "FLOWSHIM_NATIVE": "0"}
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-m", "compat_tests.databases.test_stays_on_device"],
        env={**os.environ, **settings}, cwd=ROOT, capture_output=True, text=True, timeout=550,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr[-4000:]
    lookups = [line.split() for line in log.read_text().splitlines()]
    assert len({name for name, _ in lookups}) > 100
    assert {name for name, answer in lookups if answer == "absent"} == {"bernoulli"}


if __name__ == "__main__":
    sweep_on_stock_kernels()
