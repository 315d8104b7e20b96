"""`python -m tools.catalog` writes the list. flowshim/_standins/catalog.py says how it reads."""

import warnings
from pathlib import Path

import torch

from .sections import Writer
from .survey import Survey

FILE = Path(__file__).parents[2] / "flowshim/_standins/catalog.txt"

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    release = torch.__version__.partition("+")[0]
    lines = [f"# The names of PyTorch {release}, written by `python -m tools.catalog`.", *Writer(Survey()).lines()]
    FILE.write_text("\n".join(lines) + "\n")
