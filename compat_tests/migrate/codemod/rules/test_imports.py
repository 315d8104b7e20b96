import pytest

from compat_tests.migrate.helpers import assert_migrates, assert_unchanged, migrated


@pytest.mark.parametrize(
    "before, after",
    [
        ("import torch", "import flowshim as torch"),
        ("import torch as T", "import flowshim as T"),
        ("import os, torch,sys  # all", "import os, flowshim as torch,sys  # all"),
        ("import torch.nn as nn", "import flowshim.nn as nn"),
        ("import torch . nn", "import flowshim . nn, flowshim as torch"),
        ("import torch\nimport torch.nn", "import flowshim as torch\nimport flowshim.nn"),
        ("from torch import (nn,  # layers\n  optim)", "from flowshim import (nn,  # layers\n  optim)"),
        ("from \\\n  torch.nn import *", "from \\\n  flowshim.nn import *"),
        ("é = 'é'; import torch", "é = 'é'; import flowshim as torch"),
        ("def f():\n\timport torch.nn\n", "def f():\n\timport flowshim.nn, flowshim as torch\n"),
    ],
)
def test_every_form(before, after):
    assert_migrates(before, after)
    assert_migrates(before, after.replace("flowshim", "oneflow"), "--target", "oneflow")


@pytest.mark.parametrize(
    "code", ["import torchlight", "from . import torch", "from a import torch", "s = 'import torch'"]
)
def test_other_things_named_torch(code):
    assert_unchanged(code)


def test_own_module_named_torch_hides_pytorch_only_where_python_would_find_it():
    assert migrated({"torch.py": "", "main.py": "import torch"})["main.py"] == b"import torch"
    files = {"pkg/__init__.py": "", "pkg/torch.py": "import torch", "pkg/use.py": "import torch"}
    assert set(migrated(files).values()) == {b"", b"import flowshim as torch"}
    assert migrated({"torch/notes.py": "", "main.py": "import torch"})["main.py"] == b"import flowshim as torch"


def test_skip_comment():
    assert_unchanged("import torch  # flowmigrate: skip")
    assert_unchanged("from torch import (\n nn,  # noqa  # flowmigrate: skip[imports]\n)")
    assert_migrates("import torch  # flowmigrate: skip[host]", "import flowshim as torch  # flowmigrate: skip[host]")
    assert_migrates("import torch; '# flowmigrate: skip'", "import flowshim as torch; '# flowmigrate: skip'")
