import pytest

from compat_tests.migrate.helpers import findings, notebook, report


def test_unsupported_names_have_a_place_and_a_way_forward():
    code = "import torch as T\nfrom torch._six import inf\né = T.fft.rfft(x)\nT.onnx.export(m)\nT.ones(1).sum()\n"
    result = report(code)
    assert [(f["line"], f["column"], f["severity"]) for f in result["findings"]] == [
        (2, 24, "blocker"),
        (3, 5, "blocker"),
        (4, 1, "blocker"),
    ]
    assert "math.inf" in result["findings"][0]["advice"] and "ONNX" in result["findings"][2]["advice"]
    assert (result["summary"]["supported"], result["summary"]["uses"]) == (2, 5)


def test_report_is_the_same_after_migration():
    assert findings("import flowshim as torch\ntorch.fft", "unsupported") == findings(
        "import torch\ntorch.fft", "unsupported"
    )
    assert (
        report("import flowshim.redirect\nfrom flowshim.embedding import LargeEmbedding as E\nE(1)")["findings"] == []
    )


def test_names_are_followed_through_the_project():
    files = {
        "src/pkg/__init__.py": "from .a import *",
        "src/pkg/a.py": "import torch as T",
        "run.py": "import pkg\npkg.T.fft",
    }
    assert findings(files, "unsupported") == [(2, 1, "blocker", "flowshim lacks torch.fft")]


def test_modules_that_import_each_other():
    files = {"a.py": "from b import *\nfrom b import x\nx.y", "b.py": "from a import *\nfrom a import x\nz()"}
    assert report(files)["errors"] == []


def test_methods():
    code = "import torch\ndef f(a: torch.Tensor, b):\n a.angle()\n b.angle()\n b.to_mkldnn()\n (a + 1).relu().svd()"
    assert [found[:3] for found in findings(code, "unsupported")] == [(3, 2, "blocker"), (5, 2, "warning")]
    assert findings(code, "host") == [(6, 2, "note", "torch.Tensor.svd runs on the host")]


def test_a_guarded_use_is_a_warning():
    assert findings("try:\n import torch.fft\nexcept ImportError:\n pass", "unsupported")[0][2] == "warning"


def test_plain_oneflow():
    code = "import torch\ntorch.linalg.svd(torch.cat(torch.multiply(a, b)))"
    found = report(code, "--target", "oneflow")["findings"]
    assert [(f["rule"], f["column"]) for f in found] == [("unsupported", 1), ("differs", 18)]
    assert found[1]["message"] == "OneFlow's torch.cat aborts now and then"


def test_compiled_extensions():
    files = {
        "a.py": "import torch, torch_scatter\nfrom torchvision.ops import nms\ntorch.ops.load_library(nms)",
        "op.cu": "#include <torch/extension.h>",
    }
    assert [found[3].split()[0] for found in findings(files, "extensions")] == [
        "torch_scatter",
        "torch.ops.load_library",
        "op.cu",
    ]


@pytest.mark.parametrize(
    "name, text, count",
    [
        ("a.py", "import tomllib\nfrom typing import Self\ntype A = int", 3),
        ("a.py", "try:\n import tomllib\nexcept ImportError:\n pass", 0),
        ("a.py", "print 'no mention of the framework'", 1),
        ("pyproject.toml", '[project]\nrequires-python = ">=3.11"', 1),
        ("pyproject.toml", '[project]\nrequires-python = ">=3.8"', 0),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.12"', 1),
        ("setup.py", "setup(python_requires='>=3.6, <3.9')", 1),
        ("environment.yml", "dependencies:\n  - python=3.7\n", 1),
        ("environment.yml", "dependencies:\n  - python=3.10.4=h12\n", 0),
        ("requirements.txt", "tomli; python_version=='3.9'", 0),
        (".python-version", "3.12\n", 1),
        ("Dockerfile", "FROM python:3.12-slim\n", 1),
    ],
)
def test_python_version(name, text, count):
    assert len(findings({name: text}, "python-version")) == count


@pytest.mark.parametrize(
    "name, text, expected",
    [
        ("requirements.txt", "# torch\ntorch==1.4\r\ntorchvision\nnumpy>=2.1\nscipy>=1", ["torch==1.4", "numpy>=2.1"]),
        ("requirements/dev.txt", "torch\n".encode("utf-16"), ["torch"]),
        ("requirements.txt", "torch  # flowmigrate: skip", []),
        ("environment.yml", "channels:\n - pytorch\ndependencies:\n - pytorch=1.0\n - numpy=1.9", ["pytorch=1.0"]),
        ("pyproject.toml", '[project]\nkeywords = ["torch"]\ndependencies = [\n "torch>=2",\n]', ["torch>=2"]),
        ("setup.py", "setup(description='A torch thing',\n install_requires=['torch'])", ["torch"]),
        ("go.sh", "echo torch\npip install -U \\\n  torch -f https://example.org/torch", ["torch"]),
        ("n.ipynb", notebook("!pip install torch\ntorch = 1"), ["torch"]),
    ],
)
def test_requirements(name, text, expected):
    assert [found[3] for found in findings({name: text}, "requirements")] == [f"requires {item}" for item in expected]


def test_launchers():
    script = "# torchrun\ntorchrun a.py\npython -m torch.distributed.launch a.py\npython -c 'import torch'"
    assert [found[:2] for found in findings({"go.sh": script}, "launchers")] == [(2, 1), (3, 11), (4, 12)]


@pytest.mark.parametrize("filler", [" ", "\n", " \n", "#", "a", "1", "python "])
def test_long_runs_do_not_stall_a_pattern(filler):
    run = filler * 200_000
    files = {
        "requirements.txt": f"a{run}\ntorch",
        "go.sh": f"pip install a{run}\ntorchrun",
        "n.ipynb": notebook(f"s = '''{run[:20_000]}'''\n!ls"),
        "a.py": f"from torch.autograd import Variable  # flowmigrate: skip[host]\nfrom b import *\ns = '''{run}'''",
        "b.py": f"s = '''{run}'''\nb.Variable",
    }
    assert {found["rule"] for found in report(files)["findings"]} == {"requirements", "launchers"}
