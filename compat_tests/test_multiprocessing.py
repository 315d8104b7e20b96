"""A tensor that is sent to another process is the same memory there."""

import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing as mp
import FRAMEWORK as torch

def child(pipe, argument):
    received = pipe.recv()
    pipe.send("have it"), pipe.recv()
    argument.add_(received)
    received.mul_(2)

if __name__ == "__main__":
    context = mp.get_context("spawn")
    (ours, theirs), argument, sent = context.Pipe(), torch.zeros(2), torch.ones(2)
    process = context.Process(target=child, args=(theirs, argument))
    process.start()
    ours.send(sent), ours.recv()
    sent.add_(2)
    ours.send("written")
    process.join()
    print(argument.tolist(), sent.tolist(), sent.is_shared())
    try:
        ours.send(torch.ones(2, requires_grad=True) * 2)
    except RuntimeError:
        print("a result with a graph is refused")
    batches = torch.utils.data.DataLoader(torch.arange(4), batch_size=2, num_workers=1)
    print([batch.tolist() for batch in list(batches)])
"""


@pytest.mark.parametrize("framework", ["torch", "flowshim"])
def test_writes_are_seen_on_both_sides(tmp_path, framework):
    script = tmp_path / "program.py"
    script.write_text(PROGRAM.replace("FRAMEWORK", framework))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout.splitlines() == [
        "[3.0, 3.0] [6.0, 6.0] True",
        "a result with a graph is refused",
        "[[0, 1], [2, 3]]",
    ]
