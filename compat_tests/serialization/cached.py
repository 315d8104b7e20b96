"""Writes a project's caches into a folder, or reads them. It prints what they hold.

python cached.py FRAMEWORK write|read FOLDER
"""

import importlib
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas

framework, action, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
if framework == "redirected":
    importlib.import_module("flowshim.redirect")
else:
    sys.modules["torch" if framework == "flowshim" else "flowshim"] = None
torch = importlib.import_module("flowshim" if framework == "flowshim" else "torch")


def values():
    base, noted = torch.arange(6.0).reshape(2, 3), torch.nn.Parameter(torch.ones(2))
    noted.note = "kept"
    marked = torch.ones(1, requires_grad=True)
    marked.note = 3
    return [
        *(base.to(dtype) for dtype in (torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool)),
        *(base.t(), base[1:, 1:], base[:0], base[0, 1], noted, marked, base.to_sparse(), base.max(0)),
        *(base.shape, base.dtype, base.device, base.layout, torch.Generator().manual_seed(5)),
    ]


def described(value):
    if isinstance(value, torch.Generator):
        return torch.rand(2, generator=value).tolist()
    if not isinstance(value, torch.Tensor):
        return repr(value)
    strides = value.stride() if value.layout is torch.strided else str(value.layout)
    facts = type(value).__name__, str(value.dtype), value.requires_grad, getattr(value, "note", None)
    return value.to_dense().tolist(), strides, facts


if action == "write":
    column = np.empty(2, object)
    column[0], column[1] = values()[:2]
    for protocol in (2, 5):
        (folder / f"{protocol}.pkl").write_bytes(pickle.dumps(values(), protocol))
    np.save(folder / "rows.npy", column)
    pandas.DataFrame({"rows": column}).to_pickle(folder / "frame.pkl")
opened = [pickle.loads((folder / f"{protocol}.pkl").read_bytes()) for protocol in (2, 5)]
opened += [np.load(folder / "rows.npy", allow_pickle=True), pandas.read_pickle(folder / "frame.pkl")["rows"]]
print([[described(value) for value in each] for each in opened])
