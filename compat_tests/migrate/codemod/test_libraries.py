"""The report reads the installed libraries, and claims nothing of those that it cannot see."""

import pytest

from compat_tests.migrate.helpers import findings, flowmigrate, report, write
from flowmigrate.codemod import library_reading

pytestmark = pytest.mark.real_table
SITE = "env/lib/python3.10/site-packages"


def with_library(main, **modules):
    files = {f"{SITE}/rare/{name}.py": text for name, text in {"__init__": "import torch", **modules}.items()}
    return {**files, f"{SITE}/rare-1.0.dist-info/METADATA": "Name: rare", "env/pyvenv.cfg": "", "main.py": main}


@pytest.mark.parametrize(
    "code, cause",
    [
        ("from torch._gone import thing", "line 1: flowshim lacks torch._gone"),
        ("import torch\nclass A(torch.nn.Gone): pass", "line 2: flowshim lacks torch.nn.Gone"),
        ("import torch\nmodel = torch.jit.load('a.pt')", "line 2: flowshim refuses torch.jit.load"),
        ("import torch\ndef f(x=torch.gone): pass", "line 2: flowshim lacks torch.gone"),
        ("import flash_attn", "it needs flash_attn, a compiled PyTorch extension"),
        ("import absent_package", "it needs absent_package, which is not installed"),
        ("from .c import _kernels", "in rare.c._kernels: it is compiled against PyTorch"),
        ("type A = int", "Python 3.10 cannot parse"),
        ("try:\n from torch._gone import thing\nexcept ImportError:\n pass", None),
        ("import torch\nif torch.__version__ < '1':\n torch.gone", None),
        ("import torch\ndef f(): torch.jit.load('a.pt')\nf = lambda: torch.gone", None),
        ("import typing\nif typing.TYPE_CHECKING:\n import absent_package", None),
        ("from torch.distributed.fsdp import FullyShardedDataParallel as F\nclass A(F): pass", None),
        ("from __future__ import annotations\nimport torch\ndef f(x: torch.Gone): pass", None),
    ],
)
def test_what_fails_as_a_library_is_imported(code, cause):
    files = with_library("import os\nimport rare", __init__="import torch\nfrom .inner import *", inner=code)
    found = findings({**files, f"{SITE}/rare/c/_kernels.cpython-310.so": "libtorch_cpu.so"}, "libraries")
    assert [(line, severity, cause in message) for line, _, severity, message in found] == [
        (2, "blocker", True)
    ] * bool(cause)


def test_only_what_the_project_reaches_counts():
    lazy = "import torch\ndef __getattr__(name): ..."
    modules = {"__init__": lazy, "good": "class Good: ...", "bad": "import torch._gone\nclass Bad: ..."}
    assert findings(with_library("from rare import Good", **modules), "libraries") == []
    assert "in rare.bad" in findings(with_library("from rare import Bad", **modules), "libraries")[0][3]
    assert (
        findings(with_library("try:\n import rare.bad\nexcept Exception: ...", **modules), "libraries")[0][2]
        == "warning"
    )
    assert "has no name Gone" in findings(with_library("from rare import Gone"), "libraries")[0][3]
    assert "has no module rare.gone" in findings(with_library("import rare.gone"), "libraries")[0][3]


def test_the_rest_is_summed_up_and_read_once(tmp_path, monkeypatch):
    code = "import torch\ndef f(x):\n torch.jit.save(x); torch.jit.save(x)\n return torch.relu(x)"
    write(tmp_path, with_library("import torch, rare\ntorch.ones(1)", __init__=code))
    first = flowmigrate("--check", tmp_path).output
    assert "rare 1.0: of 3 calls of torch in 1 module, 2 would fail if reached (torch.jit.save)" in first
    with monkeypatch.context() as patched:
        patched.setattr(library_reading, "Source", None)
        assert flowmigrate("--check", tmp_path).output == first
    write(tmp_path, {f"{SITE}/rare/__init__.py": "import torch._gone"})
    assert flowmigrate("--check", tmp_path).output.startswith("Blocked")


@pytest.mark.parametrize(
    "more, verdict",
    [
        ("", "clear"),
        ("import unseen_library", "unjudged"),
        ("import torch_scatter", "blocked"),
        ("type A = int", "blocked"),
    ],
)
def test_when_there_is_no_hundred_percent(more, verdict, tmp_path):
    code = f"import torch, numpy, os\ntorch.ones(1)\n{more}"
    text = flowmigrate("--check", write(tmp_path, {"main.py": code})).output
    assert (report(code)["verdict"], "100%" in text) == (verdict, verdict == "clear")
    assert ("unseen_library: unjudged" in text) == (verdict == "unjudged")


def test_blockers_come_first_by_cause_and_routine_changes_are_a_count(tmp_path):
    write(tmp_path, {f"m{n}.py": "import torch\ntorch.jit.load(f)\n" for n in range(8)})
    short, full = (flowmigrate("--check", *options, tmp_path).output for options in ([], ["--verbose"]))
    assert short.startswith("Blocked") and short.count("torch.jit.load") == 1 and "and 3 more" in short
    assert "8 routine changes: 8 imports" in short and "import flowshim" not in short
    assert full.count("import flowshim as torch") == 8 and "m7.py:2:1" in full


def test_try_imports_finds_what_reading_cannot(monkeypatch):
    monkeypatch.setenv("FLOWSHIM_NATIVE", "0")  # the cache is a new one, so the plugin would be compiled again
    files = with_library(
        "import rare.fine, rare.computes, rare.dies, rare.mended",
        fine="import torch, flowshim\nassert torch is flowshim",
        computes="import torch\nif True: torch.ones(1, device='mps')",
        dies="import os\nos.abort()",
        mended="import torch\nsetattr(torch, 'gone', 1)\ntorch.gone",
    )
    assert [found[3].split()[1] for found in findings(files, "libraries")] == ["rare.mended`"]
    computes, dies = (found[3] for found in findings(files, "libraries", "--try-imports"))
    assert "the device 'mps'" in computes and "SIGABRT" in dies


@pytest.mark.parametrize(
    "code, severity",
    [
        ("from torch._ops import ops\nops.aten.add(a, b)", None),
        ("import torch.distributed.launcher, torch.nested", None),
        ("from torch.nn.modules.conv import Conv2d, init\nConv2d(1, 1, 1), init.normal_(x)", None),
        ("torch._dynamo.config.cache_size_limit = 8", None),
        ("try: pass\nexcept torch.distributed.DistStoreError: pass", None),
        ("def f(x: torch.fx.Transformer): return isinstance(x, torch.jit.ScriptFunction)", None),
        ("torch.nested.nested_tensor([])", "blocker"),
        ("kinds = [torch.distributed.fsdp.FullyShardedDataParallel]", "warning"),
        ("if hasattr(torch, 'gone'):\n torch.gone()", "warning"),
        ("try: import a.b\nexcept ImportError: from torch._gone import b", "warning"),
    ],
)
def test_a_blocker_is_what_will_fail(code, severity):
    assert [found[2] for found in findings(f"import torch\n{code}", "unsupported")] == [severity] * bool(severity)


def test_what_a_project_or_a_library_supplies_itself_is_not_missing():
    assert findings(with_library("import rare\nrare.old = 1\nfrom rare import old"), "libraries") == []
    files = with_library("import rare", __init__="import torch, carried", **{"vendor/carried": ""})
    assert findings(files, "libraries") == []


def test_names_that_oneflows_numpy_lacks():
    code = "import numpy as np\nnp.zeros(1, np.float), np.float32, np.trapezoid(y), np.trapz(y)"
    assert [found[3].split()[0] for found in findings(code, "libraries")] == ["numpy.float", "numpy.trapezoid"]
