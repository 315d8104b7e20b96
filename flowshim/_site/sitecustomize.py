"""Redirects `import torch` in a new interpreter, then runs the sitecustomize that this one hides."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    if sys.version_info[:2] == (3, 10) and importlib.util.find_spec("flowshim"):  # another Python keeps its own torch
        importlib.import_module("flowshim_finder").install()
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _start()
