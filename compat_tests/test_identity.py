"""Under the redirect, modules, classes and functions have PyTorch's names."""

import pytest

from compat_tests.test_redirect import printed

NAMES = """
import dataclasses, importlib, inspect, json, pickle, sys, typing
import torch, torch.nn.functional as F
from torch import nn
from torch.nn.utils import weight_norm
import torch.nn.utils.weight_norm, torch.cuda.amp.grad_scaler

classes = [
    torch.Tensor, torch.Size, torch.dtype, torch.device, torch.no_grad, nn.Parameter, nn.Module, nn.Linear, nn.LSTM,
    nn.MultiheadAttention, nn.Sequential, torch.optim.AdamW, torch.optim.lr_scheduler.StepLR, torch.amp.GradScaler,
    torch.cuda.amp.GradScaler, torch.utils.data.DataLoader, torch.distributions.Normal, torch.autograd.Function,
    torch.fx.Graph, type(torch.compile(nn.ReLU())),
]
functions = [F.relu, F.gelu, F.cross_entropy, torch.einsum, torch.save, nn.init.ones_, nn.Linear.forward, weight_norm]
assert all(pickle.loads(pickle.dumps(it)) is it for it in classes + functions)
assert all(getattr(importlib.import_module(it.__module__), it.__name__) is it for it in classes)
assert callable(nn.utils.weight_norm) and sys.modules[F.__name__] is F and "forward" in inspect.getsource(nn.Linear)
def below(kind):
    own = [it for it in kind.__subclasses__() if it.__module__.startswith("torch.")]
    return {*own, *(further for it in own for further in below(it))}
assert {torch.optim.Adam, torch.optim.SGD} <= below(torch.optim.Optimizer) and nn.LSTM in below(nn.Module)
assert all(pickle.loads(pickle.dumps(it)) is it for it in torch.optim.Adam.__mro__ + nn.LSTM.__mro__)
modules = [torch, nn, F, torch.optim.lr_scheduler, torch.backends.cudnn, torch.fx]
print(json.dumps([*(it.__name__ for it in modules), *(it.__module__ for it in classes + functions), repr(nn.Linear)]))
"""
EVERY_NAME = """
import flowshim.redirect, importlib, json, pathlib, pickle, types
wrong = []
for module in json.loads(pathlib.Path(flowshim.__file__).with_name("support.json").read_text())["modules"]:
    for name, value in list(vars(importlib.import_module(module)).items()):
        if isinstance(value, (type, types.FunctionType)) and str(value.__module__).startswith("torch"):
            try:
                if value.__qualname__ == name and name[0] != "_":
                    assert pickle.loads(pickle.dumps(value)) is value
            except (pickle.PickleError, AssertionError):
                wrong.append(f"{module}.{name}")
print(json.dumps(wrong))
"""


def test_names_read_as_pytorchs_whether_the_redirect_comes_early_or_late(tmp_path):
    want = printed(tmp_path, NAMES)
    early = (
        "import subprocess, sys; sys.exit(subprocess.call([sys.executable, '-m', 'flowmigrate', 'run', 'early.py']))"
    )
    (tmp_path / "early.py").write_text(NAMES)
    assert printed(tmp_path, early) == want
    assert printed(tmp_path, "import flowshim.optim; flowshim.fx.Graph; import flowshim.redirect" + NAMES) == want


@pytest.mark.long
def test_all_that_is_renamed_still_pickles(tmp_path):
    assert printed(tmp_path, EVERY_NAME) == []


@pytest.mark.long
def test_a_pickle_from_before_the_redirect_opens_under_it_and_the_other_way(tmp_path):
    store = (
        "import pickle, flowshim as fs; pickle.dump(fs.nn.Linear(2, 3), open('{}', 'wb')); fs.save(fs.nn.ReLU(), '{}')"
    )
    show = "; print(json.dumps([repr(pickle.load(open('{}', 'rb'))), repr(fs.load('{}', weights_only=False))]))"
    want = ["Linear(in_features=2, out_features=3, bias=True)", "ReLU()"]
    assert printed(tmp_path, "import json; " + (store + show).format(*"abab")) == want
    assert printed(tmp_path, "import json, flowshim.redirect; " + (store + show).format(*"cdab")) == want
    plain = "import json, flowshim as fs; print(json.dumps(repr(fs.load('d', weights_only=False))))"
    assert printed(tmp_path, plain) == "ReLU()"
