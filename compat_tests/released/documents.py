"""The JSON that flowmigrate and flowshim give to other programs, each from a small input."""

import json
import subprocess
import sys
from pathlib import Path

import flowshim

TRAIN = """\
import torch

model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.LeakyReLU(0.1))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(2):
    model(torch.tensor([[9.0, 9.0], [-9.0, -9.0]])).sum().backward()
    optimizer.step()
"""
# A change, a finding, an error and something to skip, so that no list in the report is empty.
PROJECT = {
    "train.py": TRAIN,
    "export.py": "import torch.onnx\r\n\r\ntorch.onnx.export(None)\r\n",
    "broken.py": "import torch\nprint 'old'\n",
    "env/pyvenv.cfg": "",
}


def write_project(folder):
    for name, text in PROJECT.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def flowmigrate(folder, *arguments):
    command = [sys.executable, "-m", "flowmigrate", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=400)


def report(folder):
    write_project(folder)
    (folder / "blocked.py").write_text("import torch\n\ntorch.quantize_per_tensor()\n")  # for a finding
    return json.loads(flowmigrate(folder, "--format", "json", ".").stdout)


def verify(folder):
    (folder / "train.py").write_text(TRAIN)
    (folder / "port.py").write_text(
        TRAIN.replace("import torch", "import flowshim as torch").replace("ReLU(0.1)", "ReLU(0.3)")
    )
    done = flowmigrate(folder, "verify", "--against", "port.py", "--json", "result.json", "train.py")
    assert done.returncode == 1, done.stdout + done.stderr
    return json.loads((folder / "result.json").read_text())


def support(folder):
    return json.loads(Path(flowshim.__file__).with_name("support.json").read_text())
