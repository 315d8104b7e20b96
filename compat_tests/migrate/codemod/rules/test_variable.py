import pytest

from compat_tests.migrate.helpers import assert_migrates, assert_unchanged, findings, migrated

HEADER = "import flowshim as torch\n"
IMPORT = "from torch.autograd import Variable\n"
KEPT = IMPORT.replace("torch", "flowshim")


@pytest.mark.parametrize(
    "before, after",
    [
        ("Variable(x)", "x.detach()"),
        ("Variable(data=x.y[0])", "x.y[0].detach()"),
        ("Variable(a + b) * 3", "(a + b).detach() * 3"),
        ("Variable((a if c else b))", "(a if c else b).detach()"),
        ("Variable(x, requires_grad=True)", "x.detach().requires_grad_()"),
        ("Variable(x, True)", "x.detach().requires_grad_()"),
        ("Variable(x, requires_grad=False)", "x.detach()"),
        ("Variable(x, requires_grad=not test)", "x.detach().requires_grad_(not test)"),
        ("Variable(x, volatile=not self.training)", "x.detach()"),
        ("Variable(Variable(x) + 1)", "(x.detach() + 1).detach()"),
        ("Variable(torch.LongTensor(ids))", "torch.LongTensor(ids)"),
        ("Variable(torch.zeros(2).cuda(), requires_grad=True)", "torch.zeros(2).cuda().requires_grad_()"),
        ("Variable(torch.FloatTensor(x))", "torch.FloatTensor(x).detach()"),
        ("Variable(torch.ones(1, requires_grad=True))", "torch.ones(1, requires_grad=True).detach()"),
        ("Variable(x\n  .cuda())", "(x\n  .cuda()).detach()"),
        ("Variable(f(a,\n  b))", "f(a,\n  b).detach()"),
        ("Variable(\r\n  x,\r\n)", "(\r\n  x\r\n).detach()"),
        ("Variable(  # a\n  x,  # b\n  True,  # c\n)", "(  # a\n  x  # b\n# c\n).detach().requires_grad_()"),
        ("torch.autograd.Variable(x)", "x.detach()"),
        ("[Variable(x) for x in y]", "[x.detach() for x in y]"),
    ],
)
def test_calls(before, after):
    assert_migrates(IMPORT + before, after, header=HEADER)


@pytest.mark.parametrize(
    "code",
    [
        "isinstance(x, Variable)",
        "Variable(*xs)",
        "Variable(None)",
        "Variable(x, volatile=f())",
        "f'{Variable(x)=}'",
        "__all__ = ['Variable']",
        "Variable(x)  # flowmigrate: skip",
        "def f(Variable): return Variable(x)",
        "Variable = wrap(Variable)\nVariable(x)",
        "def f():\n  global Variable\n  Variable = g\nVariable(x)",
        "from tkinter import *\nVariable(x)",
    ],
)
def test_what_cannot_be_rewritten_keeps_its_import(code):
    assert_migrates(IMPORT + code, KEPT + code)


@pytest.mark.parametrize(
    "before, after",
    [
        ("from torch.autograd import Variable, grad\n", "from flowshim.autograd import grad\n"),
        ("from torch.autograd import grad, Variable as V\n", "from flowshim.autograd import grad\n"),
        ("from torch.autograd import (\n Variable,\n grad,\n)\n", "from flowshim.autograd import (\n grad,\n)\n"),
        ("from torch.autograd import Variable  # old\nx = 1\n", "# old\nx = 1\n"),
        ("from torch.autograd import Variable; x = 1\n", "x = 1\n"),
        ("x = 1; from torch.autograd import Variable\n", "x = 1; \n"),
        ("if x:\n from torch.autograd import Variable\n", "if x:\n from flowshim.autograd import Variable\n"),
    ],
)
def test_dropping_the_import(before, after):
    assert_migrates(before, after)


def test_a_class_body_does_not_hide_the_name_from_its_methods():
    code = "class A:\n Variable = 1\n def f(self): return {}\n"
    assert migrated({"a.py": IMPORT + code.format("Variable(x)")})["a.py"].decode().endswith(code.format("x.detach()"))


def test_another_variable():
    assert_unchanged("from tkinter import Variable\nVariable(x)")


@pytest.mark.parametrize(
    "use", ["from middle import *\nVariable", "from common import Variable\nVariable", "import common\ncommon.Variable"]
)
def test_an_import_that_is_handed_on_stays(use):
    after = migrated({"common.py": IMPORT, "middle.py": "from common import *", "main.py": use + "(x)"})
    assert after["common.py"].decode() == KEPT
    assert after["main.py"].endswith(b"\nx.detach()")


def test_volatile_is_reported():
    [(line, column, severity, _)] = findings(IMPORT + "y = Variable(x, volatile=True)", "variable")
    assert (line, column, severity) == (2, 5, "note")
