"""How the plugin is built, chosen and done without, and how it behaves in a whole process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from flowshim._native import build

STATUS = """
    import flowshim
    assert flowshim.tensor([3.0, 4.0]).norm().item() == 5
    print(flowshim._native.status())
"""

TRAINING = """
    import flowshim as torch
    from flowshim import nn

    def train(steps, width):
        torch.manual_seed(0)
        table, recurrent = nn.Embedding(50, width), nn.LSTM(width, width)
        features = [nn.Conv1d(width, width, 3, bias=False), nn.BatchNorm1d(width), nn.GELU(), nn.Flatten()]
        head = nn.Sequential(*features, nn.Linear(2 * width, 5))
        model = nn.ModuleList([table, recurrent, head])
        optimizer = torch.optim.Adam(model.parameters())
        ids, labels = torch.randint(50, (4, width)), torch.randint(5, (width,))
        for _ in range(steps):
            optimizer.zero_grad()
            features = recurrent(nn.functional.normalize(table(ids), dim=2))[0]
            nn.functional.cross_entropy(head(features.permute(1, 2, 0)), labels).backward()
            optimizer.step()
            yield model
"""


def test_it_can_be_turned_off(python):
    assert python(STATUS, FLOWSHIM_NATIVE="0") == ("stock OneFlow kernels, because FLOWSHIM_NATIVE=0", "")


def test_a_mistyped_setting_is_refused(python):
    program = """
        try:
            import flowshim
        except ValueError as error:
            print(error)
    """
    assert "FLOWSHIM_NATIVE must be" in python(program, FLOWSHIM_NATIVE="avx3")[0]


def test_without_a_compiler_it_says_so_once_and_works(python, tmp_path):
    status, errors = python(STATUS, CXX="no-such-compiler", XDG_CACHE_HOME=str(tmp_path))
    assert status.startswith("stock OneFlow kernels, because there is no C++ compiler")
    assert len(errors.splitlines()) == 1 and "Install g++" in errors


def test_a_failed_build_is_not_repeated_at_each_import(python, tmp_path):
    first, second = (python(STATUS, CXX="false", XDG_CACHE_HOME=str(tmp_path)) for _ in range(2))
    assert "the compiler failed" in first[0] and first[0] == second[0]
    assert "compiling" in first[1] and "compiling" not in second[1]


@pytest.mark.long
@pytest.mark.parametrize("level", ["avx2", "baseline"])
def test_the_kernels_at_lower_instruction_sets(level):
    if build.best_level(level) != level or build.best_level() == level:
        pytest.skip(f"this CPU lacks {level}, or has nothing better")
    names = "kernels pointwise attention images matrices fourier".split()
    files = [str(Path(__file__).with_name(f"test_{name}.py")) for name in names]
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *files]
    done = subprocess.run(command, env={**os.environ, "FLOWSHIM_NATIVE": level}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_threads_repeat_their_results_and_survive_a_fork(python):
    program = """
    import os

    def weights():
        *_, model = train(2, 192)
        return torch.cat([p.detach().flatten() for p in model.parameters()])

    torch.set_num_threads(1)
    alone = weights()
    before = len(os.listdir("/proc/self/task"))
    torch.set_num_threads(3)
    first = weights()
    assert len(os.listdir("/proc/self/task")) == before + 2
    assert all(torch.equal(first, weights()) for _ in range(3))
    if (child := os.fork()) == 0:
        os._exit(0 if torch.equal(alone, weights()) else 1)
    print(os.waitpid(child, 0)[1], (first - alone).abs().mean().item() < 1e-5)
    """
    assert python(TRAINING + program)[0] == "0 True"


@pytest.mark.parametrize("setting", [{}, {"FLOWSHIM_NATIVE": "0"}, {"FLOWSHIM_INLINE": "0"}], ids=str)
def test_a_forked_child_ends_as_python_does(python, setting):
    program = """
    import atexit, os, signal, flowshim as torch

    weights = torch.ones(3)
    if os.fork():
        print(os.wait()[1], weights.sum().item())
    else:
        signal.alarm(60)
        atexit.register(print, (weights * 2).sum().item())
    """
    assert python(program, **setting)[0].split() == ["6.0", "0", "3.0"]


def test_an_import_that_was_interrupted_can_be_tried_again(python):
    program = """
    import sys, pytest

    class Interrupts:
        def find_spec(self, name, *_):
            if name == "flowshim._core":
                raise KeyboardInterrupt

    sys.meta_path.insert(0, Interrupts())
    with pytest.raises(KeyboardInterrupt):
        import flowshim
    del sys.meta_path[0]
    import flowshim
    print(flowshim.tensor([3.0, 4.0]).norm().item(), flowshim._native.status()[:6])
    """
    assert python(program)[0] == "5.0 native"


@pytest.mark.long
def test_memory_stays_flat_over_20000_steps(python):
    program = """
    torch.set_num_threads(1)
    readings = (open("/proc/self/statm").read() for step, _ in enumerate(train(20_001, 4)) if step % 2000 == 0)
    resident = [int(reading.split()[1]) * 4096 for reading in readings]
    print(resident[-1] - resident[1])
    """
    assert int(python(TRAINING + program)[0]) < 1 << 20


def test_pytorch_keeps_its_own_thread_count(python):
    program = """
        import flowshim, torch
        torch.set_num_threads(3)
        flowshim.set_num_threads(2)
        flowshim.ones(300, 300) @ flowshim.ones(300, 300)
        print(torch.get_num_threads())
    """
    assert python(program)[0] == "3"


def test_oneflows_own_ops_and_graphs_use_the_kernels(python):
    # The stock kernels lose a NaN in max and drift in a long float32 sum, which tells the two apart.
    program = """
        import flowshim, numpy as np, oneflow as flow

        flowshim.manual_seed(0)
        layers = flow.nn.Sequential(flow.nn.Conv2d(2, 4, 3, groups=2), flow.nn.GELU(), flow.nn.MaxPool2d(2),
                                    flow.nn.Flatten(), flow.nn.Linear(36, 3), flow.nn.Softmax(1))
        x = flow.tensor(np.random.default_rng(0).standard_normal((2, 2, 8, 8), dtype="float32"))
        holed = flow.tensor([1.0, float("nan"), 2.0, 3.0])

        class Graph(flow.nn.Graph):
            def __init__(self):
                super().__init__()
                self.layers = layers

            def build(self, x, holed):
                return self.layers(x), flow._C.amax(holed, 0)

        eager = layers(x).detach().numpy()
        traced, peak = Graph()(x, holed)
        print(np.allclose(eager, traced.detach().numpy(), atol=1e-6), peak.item(), flow._C.amax(holed, 0).item())
    """
    assert python(program)[0] == "True nan nan"


def test_a_graph_recorded_inline_can_be_differentiated_after_an_nn_graph(python):
    program = """
        import flowshim as torch
        import oneflow

        class Graph(oneflow.nn.Graph):
            def build(self, x):
                return x + 1

        x = torch.ones(300, 300, requires_grad=True)
        y = (x @ x).sqrt().sin().tanh().sum()
        (expected,) = torch.autograd.grad(y, x, retain_graph=True)
        Graph()(torch.ones(2))
        y.backward()
        print(torch.allclose(x.grad, expected))
    """
    assert python(program)[0] == "True"
