import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "large_embedding.py"


def test_four_million_entities_learn_in_little_memory(tmp_path, device):
    done = subprocess.run([sys.executable, EXAMPLE, "--steps", "150"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    hits, megabytes = (float(re.findall(rf"{label}: ([\d.]+)", done.stdout)[0]) for label in ("entities", "at most"))
    assert hits > 0.9 and not list(tmp_path.iterdir())
    assert megabytes < 600 or device == "cuda"  # the CUDA runtime takes more by itself


UNCHANGED = """
import threading, time, torch

def watch():
    while True:
        status = open("/proc/self/status").read()
        sizes.append(sum(int(status.split(kind)[1].split()[0]) for kind in ("RssAnon:", "RssShmem:")) >> 10)
        time.sleep(0.005)

sizes = []
threading.Thread(target=watch, daemon=True).start()
table = torch.nn.Embedding(1_000_000, 100)
optimizer = torch.optim.SGD(table.parameters())
(table(torch.arange(9)).sum() + table.weight.pow(2).sum()).backward()
optimizer.step()
table.weight.data = torch.nn.functional.normalize(table.weight.data)
print(torch.cdist(table.weight[5:25], table.weight).argmin(1)[0].item(), max(sizes) - sizes[0])
"""


def test_passes_over_a_table_take_a_fraction_of_its_size(tmp_path):
    command = [sys.executable, "-m", "flowmigrate", "run", "--large-tables", tmp_path, "-"]
    done = subprocess.run(command, input=UNCHANGED, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    nearest, megabytes = map(int, done.stdout.split())
    assert nearest == 5 and megabytes < 150  # of 400
