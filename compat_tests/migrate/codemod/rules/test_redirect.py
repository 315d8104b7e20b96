import pytest

from compat_tests.migrate.helpers import assert_migrates, assert_unchanged, findings, migrated

LINE = "import flowshim.redirect"


@pytest.mark.parametrize(
    "code",
    [
        '"""Doc."""\nfrom __future__ import annotations\nimport os\n@\nimport timm\nimport einops\n',
        "try:\n    @\n    from torchvision import models\nexcept ImportError:\n    pass\n",
        "if a:\n\t@\n\timport timm\nelse:\n\t@\n\timport einops\n",
        "@\r\nimport timm\r\ndef f():\r\n import einops\r\n",
        "if a: @; import timm\n",
        "import importlib\n@\nimport flowshim\ndef f(name): importlib.import_module(name)  # torch\n",
        "import pickle\n@\nimport flowshim\npickle.load(f)\n",
        "from importlib.metadata import version\n@\nversion('torch')\n",
        "@\nexec('import torch')\n",
        "@\nimport flowshim as torch\nprint(torch.nn.__name__)\n",
        "@\nimport flowshim\ndef f(m): return type(m).__module__.startswith('torch.nn')\n",
        "@\nimport flowshim\ndef f(m): return getattr(m, '__module__', '')\n",
    ],
)
def test_comes_before_the_library(code):
    before = code.replace("@; ", "").replace("    @\n", "").replace("\t@\n", "").replace("@\r\n", "").replace("@\n", "")
    assert_migrates(before, code.replace("@", LINE))


@pytest.mark.parametrize(
    "code",
    [
        "import numpy, scipy, tqdm",
        "import flowshim as torch\nprint(__name__, torch.nn.ReLU.__name__)\ndef f(self): return self.__module__",
        "def f(m): return m.__module__",
        "import wandb, pickle\npickle.load(f)",
        "import typing\nif typing.TYPE_CHECKING:\n import timm",
        "import flowshim, importlib\nimportlib.import_module('models.' + name)",
    ],
)
def test_not_needed(code):
    assert_unchanged(code)


def test_own_module_with_a_librarys_name():
    assert migrated({"timm.py": "", "main.py": "import timm"})["main.py"] == b"import timm"
    files = {"pkg/__init__.py": "", "pkg/timm.py": "", "pkg/a.py": "import timm"}
    assert migrated(files)["pkg/a.py"].startswith(LINE.encode())


@pytest.mark.parametrize(
    "installed",
    [
        {"rare/__init__.py": "import torch"},
        {
            "rare/__init__.py": "",
            "rare-1.0.dist-info/METADATA": "Name: rare\nRequires-Dist: base-lib>=1\n",
            "base_lib-1.0.dist-info/METADATA": "Name: base-lib\nRequires-Dist: torch (>=1)\n",
        },
    ],
)
def test_unknown_library_in_the_projects_environment(installed):
    files = {f"env/lib/python3.10/site-packages/{name}": text for name, text in installed.items()}
    after = migrated({**files, "env/pyvenv.cfg": "", "main.py": "import rare"})
    assert after["main.py"].decode() == f"{LINE}\nimport rare"


def test_library_that_is_only_declared():
    after = migrated({"requirements.txt": "rare-pytorch==1", "main.py": "import rare_pytorch"})
    assert after["main.py"].startswith(LINE.encode())
    assert findings("import rare_pytorch", "redirect")[0][2] == "note"


def test_skipped_code_that_the_project_imports():
    after = migrated({".gitignore": "lib/", "lib/net.py": "import torch", "main.py": "from lib import net"})
    assert (after["lib/net.py"], after["main.py"].decode()) == (b"import torch", f"{LINE}\nfrom lib import net")


def test_plain_oneflow_cannot_redirect():
    assert findings("import timm", "redirect", "--target", "oneflow") == [(1, 1, "blocker", "timm imports torch")]
