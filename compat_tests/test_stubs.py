"""What an editor and a type checker see of flowshim."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CORRECT = """
import flowshim as torch
import flowshim.nn.functional as F
from flowshim import nn
from flowshim.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, width, 3), nn.BatchNorm2d(width), nn.ReLU())
        self.head = torch.nn.Linear(width, 10)
        self.scale = nn.Parameter(torch.ones(width))
        nn.init.xavier_uniform_(self.head.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = F.max_pool2d(self.body(x), 2).mean(dim=(2, 3)) * self.scale
        return F.log_softmax(self.head(x.view(x.size(0), -1)), dim=1)


torch.manual_seed(0)
torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = True
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
model = Net(4).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1)
data = TensorDataset(torch.randn(8, 1, 6, 6), torch.randint(10, (8,), dtype=torch.long))
for images, labels in DataLoader(data, batch_size=4, shuffle=True):
    optimizer.zero_grad()
    with torch.autocast(device.type, enabled=False):
        loss = F.nll_loss(model(images.to(device)), labels.to(device))
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
schedule.step()
with torch.no_grad():
    model.scale -= 0.1
    values, indices = torch.max(torch.rand(3, 4), 1)
    right: int = (indices == torch.LongTensor([0, 1, 2])).sum().item()
    torch.add(values, 1, out=values)
"""
TENSOR = "flowshim.Tensor"
TYPES = {
    "torch.zeros(2)": TENSOR,
    "F.relu(values)": TENSOR,
    "F.max_pool1d(values, 2)": TENSOR,
    "(1 - values @ values.T / 2)[0].float().abs_()": TENSOR,
    "values > 0": TENSOR,
    "values.max()": TENSOR,
    "values.topk(2).indices": TENSOR,
    "values.grad": f"{TENSOR} | None",
    "values.shape[0] + values.size(1) + values.ndim + values.numel()": "int",
    "values.dtype": "flowshim.dtype",
    "values.device": "flowshim.device",
    "model.scale.detach()": TENSOR,
    "model.head.forward(values)": TENSOR,
    "torch.where(values > 0, values, 0)": TENSOR,
    "torch.linalg.svd(values).Vh": TENSOR,
    "torch.special.expit(values)": TENSOR,
    "torch.fft.fftshift(values)": TENSOR,
    "torch.signal.windows.hann(4)": TENSOR,
    "torch.jit.is_scripting()": "bool",
}
MISTAKES = {
    "torch.zeroes(2)": "attr-defined",
    "F.rleu(values)": "attr-defined",
    "values.unsqeeze(0)": "attr-defined",
    "model.scale.unsqeeze(0)": "attr-defined",
    "nn.Lineer(1, 1)": "attr-defined",
    "torch.linalg.nrom(values)": "attr-defined",
    "values.sum(dims=0)": "call-arg",
    "torch.cat(1)": "arg-type",
}
PROGRAM = [*CORRECT.splitlines(), *(f"reveal_type({expression})" for expression in TYPES), *MISTAKES]


def python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, cwd=cwd, env=os.environ | environment)


def test_the_stubs_are_fresh():
    done = python("-m", "tools.stubs", "--check")
    assert done.returncode == 0, done.stderr[-2000:]


def test_the_correct_program_runs():
    done = python("-c", CORRECT)
    assert done.returncode == 0, done.stderr[-2000:]


def test_mypy_understands_a_program_and_the_stubs(tmp_path):
    """Through MYPYPATH, since mypy is silent on the stubs of an installed package."""
    (tmp_path / "program.py").write_text("\n".join(PROGRAM))
    done = python("-m", "mypy", "--cache-dir", os.devnull, "program.py", cwd=tmp_path, MYPYPATH=str(ROOT))
    errors = re.findall(r"^program.py:(\d+): error: .*\[([a-z-]+)\]$", done.stdout, re.MULTILINE)
    assert {PROGRAM[int(line) - 1]: code for line, code in errors} == MISTAKES, done.stdout[-3000:] + done.stderr
    revealed = re.findall(r'Revealed type is "(.*)"', done.stdout.replace("builtins.", ""))
    assert dict(zip(TYPES, revealed)) == TYPES
    assert re.findall(r"^.*\.pyi:\d+: error: .*", done.stdout, re.MULTILINE) == []


@pytest.mark.parametrize("name", ["backends.cudnn", "jit", "cpu"])
def test_a_folder_of_stubs_does_not_hide_its_stand_in(name):
    module = importlib.import_module(f"flowshim.{name}")
    assert {"is_available", "is_scripting"} & vars(module).keys()
