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
