import pytest

from compat_tests.migrate.helpers import assert_migrates, assert_unchanged

HEADER = "import importlib, sys\nfrom importlib import import_module as load\nfrom unittest import mock\n"


@pytest.mark.parametrize(
    "code",
    [
        "importlib.import_module('torch.nn')",
        'load(name="torch")',
        "load(f'torch.{part}')",
        "load('torch.' + part)",
        "load('.nn', package='torch')",
        "__import__('torch').ones(1)",
        "importlib.util.find_spec('torch')",
        "sys.modules['torch']",
        "'torch' in sys.modules",
        "mock.patch('torch.cuda.is_available')",
    ],
)
def test_literal_names(code):
    assert_migrates(code, code.replace("torch", "flowshim"), header=HEADER)


@pytest.mark.parametrize("code", ["load('torchlight')", "x.type('torch.FloatTensor')", "def f(load): load('torch')"])
def test_other_strings(code):
    assert_unchanged(code, header=HEADER)
