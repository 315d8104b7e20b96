"""Compares pretrained BERT's last hidden state, under unchanged transformers, on PyTorch and on flowshim.

    python benchmarks/models_bert.py

It downloads google-bert/bert-base-uncased (440 MB) from the Hugging Face hub.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

MODEL = "google-bert/bert-base-uncased"
LENGTHS, LIMIT = (10, 128, 512), 1e-4
TEXT = " ".join(topics["execmodel"].split())  # English prose that comes with Python


def encode(destination: str, dtype: str) -> None:
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL).to(getattr(torch, dtype))
    states = {}
    for length in LENGTHS:
        texts = [TEXT, TEXT[-2 * length :]]  # the second is padded
        batch = tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        with torch.no_grad():
            states[str(length)] = model(**batch).last_hidden_state.numpy()
    np.savez(destination, framework=torch.__spec__.name, **states)


def main() -> int:
    runs = {"torch": ([], "float32"), "float64": ([], "float64"), "flowshim": (["-m", "flowmigrate", "run"], "float32")}
    states = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (launcher, dtype) in runs.items():
            path = Path(folder, f"{name}.npz")
            subprocess.run([sys.executable, *launcher, __file__, str(path), dtype], check=True)
            states[name] = dict(np.load(path))
    assert states["flowshim"]["framework"] == "flowshim"
    print("| Tokens | flowshim from PyTorch | PyTorch from its float64 |\n|---|---|---|")
    worst = []
    for length in map(str, LENGTHS):
        ours, own = (np.abs(states[name][length] - states["torch"][length]).max() for name in ("flowshim", "float64"))
        print(f"| {length} | {ours:.1e} | {own:.1e} |")
        worst.append(ours)
    return int(not np.max(worst) <= LIMIT)


if __name__ == "__main__":
    sys.exit(encode(*sys.argv[1:]) if sys.argv[1:] else main())
