"""einsum and its like. The steps depend on labels and shapes alone, so they are worked out once."""

import functools
import math
import re
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._core import dtypes
from .._core.arguments import tensor_argument
from .._core.declare import op, ops
from .._core.errors import require
from .._core.memory import leave_base, memory_of
from .._core.tensor import Tensor

Label = str | int
Labels = tuple[Label, ...]


class Term(NamedTuple):
    place: int  # among the operands
    labels: list[Label]  # one for each dimension


class Step(NamedTuple):
    """operands[place] becomes function(operands[place], *arguments). With `other`, that operand is the argument."""

    place: int
    function: Callable[..., Tensor]
    arguments: tuple[object, ...] = ()
    other: int | None = None


def _summed_as_it_is(tensor: Tensor, dims: list[int]) -> Tensor:
    return tensor.sum(dims, dtype=tensor.dtype)


def _widened(tensor: Tensor) -> Tensor:
    return tensor if dtypes.is_inexact(tensor.dtype) else tensor.long()


class Plan:
    def __init__(self, inputs: tuple[Labels, ...], shapes: tuple[tuple[int, ...], ...], output: Labels) -> None:
        self.steps: list[Step] = []
        self._size: dict[Label, int] = {}
        for labels, shape in zip(inputs, shapes):
            for label, n in zip(labels, shape):
                if self._size.setdefault(label, n) == 1:
                    self._size[label] = n
                require(
                    n in (1, self._size[label]),
                    f"einsum(): subscript {label} has size {n}, which does not broadcast with {self._size[label]}",
                )
        result, *rest = (self._plain(i, [*labels], [*shape]) for i, (labels, shape) in enumerate(zip(inputs, shapes)))
        for i, term in enumerate(rest, 1):
            needed = dict.fromkeys([*output, *(label for later in rest[i:] for label in later.labels)])
            result = self._product(result, term, list(needed))
        self.result = result.place
        is_summed = len(result.labels) != len(output)
        if is_summed and not rest:
            self._add(result, _widened)
        self._arrange(self._summed(result, output), output, always=True)
        if is_summed:
            self._add(result, Tensor.contiguous)

    def _add(self, term: Term, function: Callable[..., Tensor], *arguments: object) -> None:
        self.steps.append(Step(term.place, function, arguments))

    def _plain(self, place: int, labels: list[Label], shape: list[int]) -> Term:
        """Without repeated labels, and without the dimensions that broadcast."""
        while repeat := next(((labels.index(x), d) for d, x in enumerate(labels) if labels.index(x) != d), None):
            require(shape[repeat[0]] == shape[repeat[1]], "einsum(): a repeated subscript has two sizes")
            self._add(Term(place, labels), ops.diagonal, 0, *repeat)
            kept = [*(d for d in range(len(labels)) if d not in repeat), repeat[0]]
            labels, shape = [labels[d] for d in kept], [shape[d] for d in kept]
        term = Term(place, [label for label, n in zip(labels, shape) if n == self._size[label]])
        self._reshape(term, *([label] for label in term.labels))
        return term

    def _reshape(self, term: Term, *groups: list[Label]) -> None:
        self._add(term, ops.reshape, [math.prod(self._size[label] for label in group) for group in groups])

    def _arrange(self, term: Term, labels: Sequence[Label], always: bool = False) -> None:
        if always or term.labels != list(labels):
            self._add(term, ops.permute, [term.labels.index(label) for label in labels])

    def _summed(self, term: Term, keep: Sequence[Label]) -> Term:
        if dims := [d for d, label in enumerate(term.labels) if label not in keep]:
            is_sum = math.prod(self._size[term.labels[d]] for d in dims) != 1  # which widens integers
            self._add(term, ops.sum if is_sum else _summed_as_it_is, dims)
        return Term(term.place, [label for label in term.labels if label in keep])

    def _product(self, first: Term, second: Term, keep: list[Label]) -> Term:
        """The order of `keep` decides how the result lies in memory."""
        first, second = self._summed(first, keep + second.labels), self._summed(second, keep + first.labels)
        batch = [label for label in keep if label in first.labels and label in second.labels]
        inner = [label for label in first.labels if label in second.labels and label not in keep]
        rows, columns = ([x for x in keep if x in term.labels and x not in batch] for term in (first, second))
        if not inner:
            labels = [label for label in keep if label in batch + rows + columns]
            for term in (first, second):
                self._arrange(term, [label for label in labels if label in term.labels])
                for dim in (d for d, label in enumerate(labels) if label not in term.labels):
                    self._add(term, ops.unsqueeze, dim)
            self.steps.append(Step(first.place, ops.mul, other=second.place))
            return Term(first.place, labels)
        if rows and columns and keep.index(columns[-1]) < keep.index(rows[0]):
            first, second, rows, columns = second, first, columns, rows
        for term, groups in ((first, (batch, rows, inner)), (second, (batch, inner, columns))):
            self._arrange(term, [label for group in groups for label in group])
            self._reshape(term, *groups)
        self.steps.append(Step(first.place, ops.matmul, other=second.place))
        product = Term(first.place, batch + rows + columns)
        self._reshape(product, *([label] for label in product.labels))
        return product


_plan_for = functools.lru_cache(maxsize=1024)(Plan)


def contract(tensors: Sequence[Tensor], inputs: tuple[Labels, ...], output: Labels) -> Tensor:
    plan, operands = _plan_for(inputs, tuple(tuple(tensor.shape) for tensor in tensors), output), list(tensors)
    for place, function, arguments, other in plan.steps:
        operands[place] = function(operands[place], *(arguments if other is None else [operands[other]]))
    return operands[plan.result]


def _from_sublists(arguments: tuple[Any, ...]) -> tuple[str, Sequence[Tensor]]:
    letters = string.ascii_uppercase + string.ascii_lowercase
    spelt = [
        "".join("..." if n is Ellipsis else letters[n] for n in sublist)
        for sublist in (*arguments[1::2], *arguments[-1:] * (len(arguments) % 2))
    ]
    tensors = arguments[0 : len(arguments) // 2 * 2 : 2]
    return ",".join(spelt[: len(tensors)]) + "".join("->" + output for output in spelt[len(tensors) :]), tensors


@functools.lru_cache(maxsize=1024)
def _parsed(equation: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    inputs, arrow, wanted = equation.replace(" ", "").replace("...", ".").partition("->")
    subscripts = inputs.split(",")
    require(
        all(re.fullmatch(r"[A-Za-z]*\.?[A-Za-z]*", s) for s in (*subscripts, wanted)),
        f"einsum(): invalid equation {equation!r}",
    )
    require(
        len(subscripts) == len(ranks), f"einsum(): the equation names {len(subscripts)} operands, but got {len(ranks)}"
    )

    def labelled(subscript: str, unnamed: int) -> Labels:
        return tuple(label for letter in subscript for label in (range(-unnamed, 0) if letter == "." else letter))

    terms, most = [], 0
    for subscript, rank in zip(subscripts, ranks):
        unnamed = rank - len(subscript.replace(".", ""))
        if unnamed < 0 or (unnamed and "." not in subscript):
            raise RuntimeError(f"einsum(): the subscripts {subscript!r} do not match a tensor of {rank} dimensions")
        terms.append(labelled(subscript, unnamed))
        most = max(most, unnamed)
    if not arrow:
        wanted = "." + "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))
    require(
        len(set(wanted)) == len(wanted) and set(wanted) <= {*inputs, "."},
        f"einsum(): invalid output subscripts {wanted!r}",
    )
    return tuple(terms), labelled(wanted, most)


@op(view=True, autocast="lower", ends_in_view=True)
def einsum(*args: Any) -> Tensor:
    """Its result is a permuted view of the last product, or of its one operand."""
    equation, operands = (args[0], args[1:]) if isinstance(args[0], str) else _from_sublists(args)
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = operands[0]
    result = contract(operands, *_parsed(equation, tuple(tensor_argument(x, "einsum").dim() for x in operands)))
    if all(memory_of(result) is not memory_of(tensor) for tensor in operands):
        leave_base(result)  # a write to it must not count as one to a view
    return result
