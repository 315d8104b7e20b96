"""What holds for the package as a whole: its imports, its start-up, and its table of support."""
# ruff: noqa: E501

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=300, cwd=ROOT, env={**os.environ, **environment}
    )


def imported_by(folder):
    for path in (ROOT / folder).rglob("*.py"):
        package = path.relative_to(ROOT).parts[:-1]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = package[: len(package) + 1 - node.level] if node.level else ()
                yield from ((path, ".".join(filter(None, (*start, node.module, alias.name)))) for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "barred"),
    [
        ("flowshim", "torch libcst click flowmigrate migrate oneflow"),
        ("migrate/codemod", "torch oneflow flowshim"),
    ],
)
def test_what_is_never_imported(folder, barred):
    found = [(path.name, name) for path, name in imported_by(folder) if name.split(".")[0] in barred.split()]
    # The codemod reads this one as text, and copies it into projects.
    assert found == [("oneflow_ops.py", "oneflow")] * (folder == "migrate/codemod")


LAYERS = ["_backend", "_native", "_core", "_prims", "_ops", "_cuda", "_kinds"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    """A bare `import flowshim` counts as the root package, which lies above every layer."""
    allowed = {f"flowshim.{name}" for name in LAYERS[: LAYERS.index(layer) + 1]}
    ours = [(path.name, name) for path, name in imported_by(f"flowshim/{layer}") if name.startswith("flowshim")]
    assert [(file, name) for file, name in ours if ".".join(name.split(".")[:2]) not in allowed] == []


def test_ops_reach_oneflows_kernels_only_through_primitives():
    assert [path.name for path, name in imported_by("flowshim/_ops") if name == "flowshim._backend.C"] == []


def test_the_import_is_quiet_needs_no_torch_and_leaves_the_environment():
    done = python(
        "-c",
        "import os, subprocess, sys; sys.modules['torch'] = None\n"
        "def seen(): return dict(os.environ), sorted(subprocess.check_output(['env']).splitlines())\n"
        "before = seen(); import flowshim; flowshim.nn.Linear(1, 1)(flowshim.ones(1)).backward(); assert seen() == before",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_without_oneflow_the_import_says_what_it_needs():
    hide = "import importlib.util as u; find = u.find_spec; u.find_spec = lambda name, *a: None if name == 'oneflow' else find(name, *a)"
    assert "flowshim needs OneFlow 0.9.0" in python("-c", f"{hide}; import flowshim").stderr


def test_without_a_gpu_cuda_is_an_error_with_its_reason():
    done = python(
        "-c",
        "import flowshim as t; t.cuda.manual_seed_all(0); t.cuda.empty_cache(); t.device('cuda:0'); t.cuda.device(0)\n"
        "for use in (t.ones(1).cuda, t.nn.Linear(1, 1).cuda, lambda: t.zeros(1, device=0), t.cuda.FloatTensor, t.cuda.device(0).__enter__):\n"
        "    try: use()\n"
        "    except RuntimeError as error: print(error)",
        CUDA_VISIBLE_DEVICES="",
    )
    assert done.stdout.count("no NVIDIA GPU with a working driver") == 5, done.stderr


def test_the_table_of_support_is_fresh():
    done = python("-m", "compat_tests.support_table", "--check")
    assert done.returncode == 0, done.stderr[-2000:]


def test_no_method_of_pytorchs_falls_through_to_oneflow_untested():
    import torch

    import flowshim

    plain_facts = {
        "shape",
        "dtype",
        "device",
        "is_cuda",
        "is_leaf",
        "numel",
        "nelement",
        "storage_offset",
        "is_floating_point",
        "is_pinned",
    }
    inherited = {
        name for name in dir(flowshim.Tensor) if name not in vars(flowshim.Tensor) and not hasattr(object, name)
    }
    assert {name for name in inherited if hasattr(torch.Tensor, name)} <= plain_facts | {"__delitem__"}


def test_a_tensor_too_large_for_memory_is_an_error():
    import flowshim

    with pytest.raises(flowshim.OutOfMemoryError, match="LargeEmbedding"):
        flowshim.empty(10**9, 10**4)


def test_a_pickle_of_format_one_opens():
    import pickle

    import flowshim

    stored = b"cflowshim\n_rebuild_tensor\n(I1\n(lF1.5\nacflowshim\nbfloat16\nVcpu\ncflowshim.nn.parameter\nParameter\nI01\ntR."
    tensor = pickle.loads(stored)
    assert (tensor.tolist(), tensor.dtype, type(tensor)) == ([1.5], flowshim.bfloat16, flowshim.nn.Parameter)


def test_each_op_that_the_source_names_exists():
    """The namespace is filled at run time, so mypy cannot tell."""
    from flowshim._core.declare import ops

    named = {
        (path.name, node.attr)
        for path in {path for path, name in imported_by("flowshim") if name == "flowshim._core.declare.ops"}
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "ops"
    }
    assert len(named) > 100 and [place for place in named if not hasattr(ops, place[1])] == []
