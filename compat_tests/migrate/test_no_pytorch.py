"""No route leads a migrated program to real PyTorch, and none needs it installed."""

import subprocess
import sysconfig
import venv
import zipfile

import pytest
import torch

import flowshim
from compat_tests.migrate.helpers import flowmigrate, migrated, python, write

ROUTES = {
    "an executed file": "names = {}; exec(open('net.cfg').read(), names); layer = names['layer']",
    "a YAML tag": "import yaml; layer = yaml.load('!!python/object/apply:torch.nn.ReLU []', yaml.UnsafeLoader)",
    "a doctest": "import doctest; assert not doctest.testfile('net.txt', False).failed; layer = torch.relu",
    "functorch": "import functorch; layer = functorch.vmap(torch.relu)",
    "a library": "import sys; sys.path.append('site-packages'); from unheard_of import layer",
}
FILES = {
    "net.cfg": "import torch\nlayer = torch.nn.ReLU()",
    "net.txt": ">>> import torch, flowshim\n>>> torch is flowshim\nTrue\n",
    "site-packages/unheard_of.py": "from torch.nn.functional import relu as layer",
}
CHECK = "\nprint(layer(-torch.ones(1)).tolist(), 'libtorch' in open('/proc/self/maps').read())"


@pytest.mark.parametrize("route", ROUTES)
def test_a_program_whose_torch_is_flowshim_never_gets_pytorch(route, tmp_path):
    write(tmp_path, {**FILES, "main.py": "import flowshim as torch\n" + ROUTES[route] + CHECK})
    done = python("main.py", cwd=tmp_path)
    assert done.stdout == "[0.0] False\n", done.stderr


@pytest.mark.parametrize("route", list(ROUTES)[:4])
def test_the_codemod_adds_the_redirect_for_it(route):
    assert b"import flowshim.redirect" in migrated({"main.py": "from torch import nn\n" + ROUTES[route]})["main.py"]


@pytest.mark.long
def test_the_programs_own_import_still_gives_pytorch():
    assert python("-c", "import flowshim as torch; import torch as real; assert real is not torch").returncode == 0


@pytest.mark.parametrize("function", [torch.relu, torch.nn.ReLU(), torch.nn.functional.dropout, torch.zeros_like])
def test_our_tensor_in_pytorchs_function_is_a_clear_error(function):
    with pytest.raises(TypeError, match="flowshim.redirect"):
        function(flowshim.ones(2))


def test_functorchs_old_helpers():
    import functorch

    from flowshim._functorch import legacy

    def gradients(framework, package):
        framework.manual_seed(0)
        models = [framework.nn.Linear(3, 2) for _ in range(2)]
        x, (function, parameters) = framework.randn(4, 3), package.make_functional(models[0])
        of_all, *stacked = package.combine_state_for_ensemble(models)
        slopes = package.grad(lambda given: function(given, x).pow(2).sum())(parameters)
        return [t.flatten().tolist() for t in (*slopes, package.vmap(of_all, (0, 0, None))(*stacked, x))]

    assert sum(gradients(flowshim, legacy), []) == pytest.approx(sum(gradients(torch, functorch), []), abs=1e-5)


def test_the_stand_in(tmp_path):
    assert "has a torch already" in flowmigrate("stand-in").output
    venv.create(tmp_path / "env", symlinks=True)
    site, interpreter = tmp_path / "env/lib/python3.10/site-packages", tmp_path / "env/bin/python"

    def run(*arguments):
        return subprocess.run([interpreter, *arguments], capture_output=True, text=True, cwd=tmp_path)

    # The new environment sees all that this one has, but for PyTorch.
    for path in type(site)(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(("torch-", "functorch")) and path.name != "torch":
            (site / path.name).symlink_to(path)
    assert "Installed torch 2.14.1+flowshim" in run("-m", "flowmigrate", "stand-in").stdout
    done = run(
        "-c", "import torch.nn.functional as F, functorch, torch, flowshim; print(torch is flowshim, F.__name__)"
    )
    assert done.stdout == "True torch.nn.functional\n", done.stderr
    assert flowmigrate("stand-in", "--wheel", tmp_path).exit_code == 0
    assert "torch/__init__.py" in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
