"""Short programs, each run on both frameworks. The value of the last line, or the kind of error, must agree."""

import ast
import copy
import io
import math
import pickle

import numpy as np
import pytest

from compat_tests.oracle import compare

_ERRORS = (IndexError, ValueError, TypeError, AttributeError, AssertionError, RuntimeError)


class _EitherKind:
    """A check that fails on a GPU raises an error of both the kinds that the CPU has for such checks."""

    def __eq__(self, other):
        return other in ("IndexError", "RuntimeError")


def cases(text):
    """One program a line. `;;` stands for a line break, and a leading `!` says that PyTorch raises.

    A closing `# cpu` marks one that means something else on a GPU, in PyTorch too.
    """
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    programs = [pytest.param(x, id=x[:70], marks=[pytest.mark.cpu_only] * x.endswith("# cpu")) for x in lines]
    return pytest.mark.parametrize("program", programs)


def _evaluate(torch, program):
    *body, last = ast.parse(program.removeprefix("!").replace(";;", "\n")).body
    names = dict(
        torch=torch, nn=torch.nn, F=torch.nn.functional, T=torch.tensor, np=np, copy=copy, pickle=pickle, io=io
    )
    names.update(__name__="program")
    names.update(inf=math.inf, nan=math.nan, Function=torch.autograd.Function, grad=torch.autograd.grad)
    names["R"] = lambda *shape: torch.randn(shape)
    names["G"] = lambda *shape: torch.randn(shape, requires_grad=True)
    names["A"] = lambda *shape: torch.arange(float(math.prod(shape))).reshape(shape)
    try:
        exec(compile(ast.Module(body, []), "<program>", "exec"), names)
        result = eval(compile(ast.Expression(last.value), "<program>", "eval"), names)
        if torch.get_default_device().type == "cuda":
            torch.cuda.synchronize()
    except _ERRORS as error:
        if not program.startswith("!"):
            raise
        if "device-side assert" in str(error):
            return _EitherKind()
        return next(kind.__name__ for kind in _ERRORS if isinstance(error, kind))
    finally:
        torch.set_grad_enabled(True)
        torch.set_default_dtype(torch.float32)
    assert not program.startswith("!"), f"{torch.__name__} did not raise"
    return result


def check(program):
    compare(_evaluate, program)
