"""A short run of the fuzzer, and checks that it finds what it should."""

import itertools

import pytest

from compat_tests.fuzz.generation import LONGEST, SHORTEST, generate
from compat_tests.fuzz.judging import Judge
from compat_tests.fuzz.program import Statement, script
from compat_tests.fuzz.rules import FAMILIES
from compat_tests.fuzz.running import Forgiving, Runner
from compat_tests.fuzz.shrinking import shrink
from compat_tests.fuzz.supervisor import fuzz
from compat_tests.fuzz.worker import make_judge

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def programs():
    oracle = Runner("torch")
    return [generate(seed, oracle) for seed in range(300)]


def test_flowshim_agrees_with_pytorch():
    found = {failure.seed: failure.kind for failure in fuzz(0, 500, examples=0)}
    assert not found, "see a seed with: python -m compat_tests.fuzz --start SEED --count 1"


def test_pytorch_agrees_with_itself(programs):
    judge = make_judge("torch")
    assert [seed for seed, program in enumerate(programs) if judge(program)] == []


def test_a_seed_gives_one_program(programs):
    assert generate(7, Runner("torch")) == programs[7]


def test_programs_use_every_rule(programs):
    used = {statement.rule for program in programs for statement in program}
    assert used == {rule.__name__ for rules, _, _ in FAMILIES for rule in rules}
    assert all(SHORTEST <= len(program) <= LONGEST for program in programs)


def test_a_printed_script_runs_on_its_own(programs):
    oracle = Runner("torch")
    for program in programs[:20]:
        if (want := oracle.run(program)).raised_at is None:
            exec(script(program), names := {})
            assert [tag for tag, _ in names["log"]] == [tag for tag, _ in want.log]


@pytest.mark.parametrize(
    "fault, kind",
    [
        ("contiguous-clone", "strides"),
        ("copying-detach", "memory"),
        ("lost-write", "values"),
        ("inexact-tanh", "values"),
        ("hook-twice", "calls of hooks"),
        ("zeros-for-none", "grad is None"),
        ("swallowed-error", "neither raises nor gives the true gradient"),
    ],
)
def test_finds_and_shrinks_a_planted_fault(programs, fault, kind):
    judge = make_judge(f"torch:{fault}")
    failing = ((p, found) for p in programs if (found := judge(p)) and found.kind.startswith(kind))
    shrunk = [(*shrink(p, found, judge, judge.oracle), found) for p, found in itertools.islice(failing, 2)]
    assert all(same.kind == found.kind for _, same, found in shrunk)
    assert min(len(small) for small, _, _ in shrunk) <= 6


@pytest.mark.parametrize("cause", ["x.mul_(2)", "y.sum().backward()"])
def test_the_true_gradient_may_stand_for_an_error(cause):
    lines = ["v1 = make((2,), 0, torch.float64, grad=True)", "x = v1 * 1; y = x.sin()", cause, "y.sum().backward()"]
    program = [Statement("", line, ("v1",) * (not place)) for place, line in enumerate(lines)]
    judge = Judge(Forgiving())
    assert judge.oracle.run(program).raised_at == 3
    assert judge.subject.run(program).raised_at is None
    assert judge(program) is None


@pytest.mark.parametrize("fault", ["abort", pytest.param("hang", marks=pytest.mark.long)])
def test_an_abort_or_a_hang_names_its_seed(programs, fault):
    seed = next(seed for seed, program in enumerate(programs) if any(".sigmoid()" in s.source for s in program))
    (failure,) = fuzz(0, seed + 1, f"torch:{fault}", patience=5)
    assert (failure.seed, failure.kind) == (seed, fault)
    assert ".sigmoid()" in failure.source
