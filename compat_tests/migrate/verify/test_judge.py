import json
import math

import numpy as np
import pytest

from flowmigrate.verify import Divergence, Result, page
from flowmigrate.verify.judge import Judge
from flowmigrate.verify.probe.values import measure
from flowmigrate.verify.result import Curves, ModuleError


def judged(errors, twin_error=1e-7):
    """One backward pass for each error, in a gradient of size 1."""
    judge = Judge(Result("a.py", None))
    for step, error in enumerate(errors):
        facts = {"dtype": "float32"}
        about = {"role": "gradient", "tensor": "w", "where": None, "shapes": None, "theirs": facts, "ours": facts}
        judge.hear("port", {"kind": "value", "step": step, "number": 2 * step + 1, "gap": (error, error, 1), **about})
        for role in ("float64", "threads"):
            judge.hear(role, {"kind": "noise", "number": 2 * step + 1, "error": twin_error})
        for role in ("float64", "threads", "port"):
            judge.hear(role, {"kind": "barrier", "step": step, "number": 2 * step + 2, "name": "gradients"})
    judge.conclude()
    return judge.result.first_divergence and judge.result.first_divergence.step


@pytest.mark.parametrize(
    "errors, step",
    [
        ([0, 0.01, 0, 0, 0, 0, 0, 0.01], None),
        ([0, 0.01, 0.01, 0.01], 1),
        ([0, 0, 1, 0], 2),
        ([0.01], 0),
        ([0, math.inf], 1),
    ],
)
def test_a_kink_is_excused_and_a_fault_is_not(errors, step):
    assert judged(errors) == step


def test_errors_are_judged_against_pytorchs_own():
    assert judged([0.01] * 5, twin_error=0.005) is None


def test_nan_must_be_in_the_same_places():
    values = np.array([np.nan, -np.inf, 2], "float32")
    assert measure(values, values.copy()) == (0, 0, 2)
    assert measure(values, values[::-1]).error == math.inf


def test_curves_stay_bounded():
    curves = Curves()
    for step in range(50_000):
        curves.add("reference", step, 1.0)
    assert 1000 <= len(curves.losses["reference"]) <= 2000


def test_the_users_names_stay_text_and_nan_stays_out_of_json():
    name = "<script>x</script>"
    found = Divergence(
        0, "forward", name, name, name, name, name, name, name, math.inf, math.inf, 0.0, {name: (name, 1)}
    )
    result = Result(name, name, first_divergence=found, findings=[name], output=name)
    result.modules = [ModuleError(name, name, name, "forward", math.inf, 0, 1e-5)]
    for run, loss in (("reference", 1.0), ("port", math.nan)):
        result.curves.add(run, 0, loss)
    assert "<script" not in page.render(result) and "&lt;script&gt;" in page.render(result)
    assert json.loads(json.dumps(result.as_json(), allow_nan=False))["first_divergence"]["step"] == 0
