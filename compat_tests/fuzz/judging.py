"""Finds the first difference between PyTorch and the framework under test."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from .program import body
from .refusals import REFUSALS
from .running import UNREADABLE, Forgiving, Runner

# Relative to the largest value of a tensor, and at least to 1. The generator bounds all values.
TOLERANCE = {"float32": 1e-4, "float64": 1e-9}
_STALE = re.compile(
    "modified by an inplace operation|backward through the graph a second time|detached in-place"
    "|another view of its base has been modified"
)


class Difference(NamedTuple):
    kind: str  # the same for like failures: the summary groups by it, and shrinking keeps it
    detail: str
    rule: str = ""  # of the statement that raised, or that made the tensor


def is_stale(error):
    return bool(_STALE.search(error))


def has_true_gradient(program):
    """A write through `.data` is meant to reach saved tensors, so saving copies would tell another story."""
    return ".data" not in body(program)


class Judge:
    def __init__(self, subject):
        self.oracle, self.forgiving, self.subject = Runner("torch"), Forgiving(), subject

    def __call__(self, program):
        want = self.oracle.run(program)
        if want.raised_at is None:
            return _compare(program, want, self.subject.run(program))
        program = program[: want.raised_at + 1]
        if earlier := self(program[:-1]):
            return earlier
        got = self.subject.run(program)
        if got.raised_at == want.raised_at:
            return _compare_modes(want, got)
        for refusal in REFUSALS:
            if refusal.text in want.error and (truth := self.oracle.run(refusal.avoided(program))).raised_at is None:
                return _compare(program, truth, got)
        if is_stale(want.error):
            if not has_true_gradient(program):
                return None
            truth = self.forgiving.run(program)
            if truth.raised_at is None:
                found = _compare(program, truth, got)
                return found and found._replace(kind=f"neither raises nor gives the true gradient: {found.kind}")
        return Difference(f"does not raise {_gist(want.error)}", f"PyTorch: {want.error}", program[-1].rule)


def _gist(error):
    return re.sub(r"\[.*?\]|\(.*?\)|\w*Backward\w*|\d+", "_", error.partition("\n")[0])[:90]


def _compare_modes(want, got):
    if want.modes != got.modes:
        return Difference("modes", f"(grad, autocast) is left at {got.modes}, want {want.modes}")
    return None


def _compare(program, want, got):
    if got.raised_at is not None:
        statement = program[got.raised_at]
        return Difference(f"raises {_gist(got.error)}", f"`{statement.source}` raises {got.error}", statement.rule)
    source = body(program)
    tolerance = TOLERANCE["float32" if "float32" in source else "float64"]
    # PyTorch promises a leaf's gradient the leaf's layout only without create_graph.
    ignored = ["grad strides"] * ("create_graph" in source)
    return (
        _compare_modes(want, got)
        or _compare_tensors(program, want.tensors, got.tensors, tolerance, ignored)
        or _compare_logs(program, want.log, got.log, tolerance)
        or _compare_draws(want, got)
    )


def _compare_draws(want, got):
    if want.next_draw != got.next_draw:
        return Difference("random stream", f"the next draw is {got.next_draw}, want {want.next_draw}")
    return None


def _same(want, got, tolerance):
    if isinstance(want, np.ndarray):
        if not isinstance(got, np.ndarray) or got.shape != want.shape:
            return False
        if want.dtype.kind != "f" or not want.size:
            return np.array_equal(want, got)
        error = abs(want - got).max()
        return bool(error <= tolerance or error <= tolerance * abs(want).max())
    if isinstance(want, (list, tuple)):
        if not isinstance(got, (list, tuple)) or len(got) != len(want):
            return False
        return all(_same(w, g, tolerance) for w, g in zip(want, got))
    return not isinstance(got, np.ndarray) and want == got


def _shown(value):
    if isinstance(value, np.ndarray):
        return str(np.round(value, 5).tolist() if value.dtype.kind == "f" else value.tolist())
    return f"({', '.join(map(_shown, value))})" if isinstance(value, (list, tuple)) else str(value)


def _compare_tensors(program, wanted, gotten, tolerance, ignored):
    for statement in program:
        for name in statement.defines:
            for aspect, want in wanted.get(name, {}).items():
                if aspect in ignored or (isinstance(want, str) and want.startswith(UNREADABLE)):
                    continue
                got = gotten.get(name, {}).get(aspect, "missing")
                if not _same(want, got, tolerance):
                    detail = f"{aspect} of {name}:\n  want {_shown(want)}\n  got  {_shown(got)}"
                    is_none = aspect == "grad" and (want is None or got is None)
                    return Difference("grad is None" if is_none else aspect, detail, statement.rule)
    return None


def _by_owner(log):
    """A tag reads "leaf v3 hook 7". The hooks of one tensor stay in their order."""
    return sorted(log, key=lambda entry: entry[0].split()[:2])


def _builds_in_thread(statement):
    return statement.rule == "value_from_thread" or statement.source.startswith("in_thread(")


def _in_defined_order(program, log):
    if any(_builds_in_thread(statement) for statement in program):
        # PyTorch orders nodes by a counter that each thread has for itself.
        return _by_owner(log)
    # Leaves that become ready together have the same priority.
    runs = itertools.groupby(log, key=lambda entry: entry[0].startswith("leaf"))
    return [entry for are_leaves, run in runs for entry in (_by_owner(run) if are_leaves else run)]


def _compare_logs(program, want, got, tolerance):
    want, got = _in_defined_order(program, want), _in_defined_order(program, got)
    want_tags, got_tags = [tag for tag, _ in want], [tag for tag, _ in got]
    if want_tags != got_tags:
        kind = "order of hooks" if sorted(want_tags) == sorted(got_tags) else "calls of hooks"
        return Difference(kind, f"the log:\n  want {want_tags}\n  got  {got_tags}")
    for (tag, wanted), (_, gotten) in zip(want, got):
        if not _same(wanted, gotten, tolerance):
            return Difference("logged values", f"log entry {tag!r}:\n  want {_shown(wanted)}\n  got  {_shown(gotten)}")
    return None
