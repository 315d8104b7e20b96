import subprocess
import sys

import pytest

HOGWILD = """
import sys
import flowshim as torch
import flowshim.multiprocessing as mp


def train(model, counts, private, queue):
    model(torch.ones(2)).backward()
    torch.optim.SGD(model.parameters(), 1.0).step()
    counts += 1
    private += 1
    queue.get().fill_(7)


if __name__ == "__main__":
    context = mp.get_context(sys.argv[1])
    model, grid = torch.nn.Linear(2, 1), torch.zeros(2, 2).share_memory_()
    private, queue = torch.zeros(1), context.Queue()
    torch.nn.init.zeros_(model.weight)
    process = context.Process(target=train, args=(model.share_memory(), grid[:, 1], private, queue))
    process.start()
    queue.put(grid[1, 0])
    process.join()
    print(model.weight.tolist(), grid.tolist(), private.tolist())
"""


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_child_process_trains_a_shared_model(start_method, tmp_path):
    (tmp_path / "hogwild.py").write_text(HOGWILD)
    done = subprocess.run([sys.executable, tmp_path / "hogwild.py", start_method], capture_output=True, text=True)
    private = float(start_method == "spawn")  # which sends it, and so shares it
    assert done.stdout == f"[[-1.0, -1.0]] [[0.0, 1.0], [7.0, 1.0]] [{private}]\n", done.stderr
