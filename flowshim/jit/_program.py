"""What a trace holds: calls on numbered values, to be made again on other tensors."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from .._core.errors import refuse, require
from .._core.state import context
from .._core.tensor import Tensor
from .._core.transforms import Function, leaves_of, substituted
from ..nn import Module

Path = tuple[str, ...]


@dataclass(eq=False)
class Slot:
    """A tensor that the program is given or computes, or a member of its module."""


@dataclass(eq=False)
class Number:
    """The one element of a slot."""

    slot: Slot


def slots_in(value: object) -> list[Slot]:
    return [x.slot if isinstance(x, Number) else x for x in leaves_of(value) if isinstance(x, (Slot, Number))]


def filled(template: object, values: Mapping[Slot, object]) -> object:
    def fill(leaf: object) -> object:
        if type(leaf) is Slot:
            return values[leaf]
        return Tensor.item(values[leaf.slot]) if type(leaf) is Number else leaf

    return substituted(template, fill)


def _is_same(first: object, second: object) -> bool:
    if isinstance(first, np.ndarray):
        return isinstance(second, np.ndarray) and np.array_equal(first, second)
    return first is second or bool(first == second)


@dataclass
class Step:
    function: Function
    args: Sequence[object]
    kwargs: Mapping[str, object]
    results: list[object]  # a slot for each tensor among the leaves of the result
    settings: Mapping[str, object]
    is_check: bool = False  # the result must be the example's
    is_pure: bool = False  # it can be left out if nothing uses its results

    def run(self, values: dict[Slot, object]) -> None:
        args = [values[x] if type(x) is Slot else filled(x, values) for x in self.args]
        kwargs = {name: filled(x, values) for name, x in self.kwargs.items()}
        if self.settings:
            with context.changed(**self.settings):
                found = leaves_of(self.function(*args, **kwargs))
        else:
            found = leaves_of(self.function(*args, **kwargs))
        if self.is_check:
            if len(found) != len(self.results) or not all(map(_is_same, self.results, found)):
                refuse("this input to a trace", "it changes a number that was fixed by the example. Trace it anew")
        elif len(found) != len(self.results):
            raise RuntimeError(f"Expected {len(self.results)} elements in a list but found {len(found)}")
        else:
            values.update((slot, value) for slot, value in zip(self.results, found) if type(slot) is Slot)


@dataclass
class Call:
    """The example run, with slots in the places of its tensors."""

    function: Function
    args: Sequence[object]
    kwargs: Mapping[str, object]
    result: object
    steps: list[Step]


def _mismatch(what: str) -> NoReturn:
    raise RuntimeError(f"the arguments of a trace must be like its example's, but {what}")


def _bind(template: object, given: object, values: dict[Slot, object]) -> None:
    if isinstance(template, Slot):
        if not isinstance(given, Tensor):
            _mismatch(f"a {type(given).__name__} stands for a tensor")
        values[template] = given
    elif isinstance(template, dict):
        if not isinstance(given, dict) or template.keys() - given.keys():
            _mismatch(f"one of {list(template)} is missing")
        for key, item in template.items():
            _bind(item, given[key], values)
    elif isinstance(template, (tuple, list)):
        if not isinstance(given, (tuple, list)) or len(given) != len(template):
            _mismatch(f"there are not {len(template)} values where it had that many")
        for pair in zip(template, given):
            _bind(*pair, values)
    elif not _is_same(template, given):
        _mismatch(f"{given!r} stands for {template!r}")


def _parameter_names(function: Function) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


class Program:
    """`members` says where in the module each parameter, buffer and scripted child is looked up at a call."""

    def __init__(self, call: Call, members: Mapping[Slot, Path]) -> None:
        self._names = _parameter_names(call.function)
        self._inputs, self._result = self._by_name(call.args, call.kwargs), call.result
        if call.kwargs:  # then a call by position goes by the example's own arguments
            self._names = [name for name in self._names if name in self._inputs]
        needed = set(slots_in(call.result))
        self._steps: list[tuple[Step, list[Slot]]] = []  # each with the slots that it is the last to use
        for step in reversed(call.steps):
            made = slots_in(step.results)
            if not step.is_pure or needed.intersection(made):
                last = [*{*made, *slots_in((step.args, step.kwargs))} - needed]
                self._steps.append((step, last))
                needed.update(last)
        self._steps.reverse()
        self._members = {slot: path for slot, path in members.items() if slot in needed}

    def __deepcopy__(self, memo: object) -> "Program":
        return self

    def _by_name(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[object, object]:
        by_position = [(self._names[i] if i < len(self._names) else i, x) for i, x in enumerate(args)]
        return dict([*by_position, *kwargs.items()])

    def constants(self) -> list[Tensor]:
        return [x for step, _ in self._steps for x in leaves_of((step.args, step.kwargs)) if isinstance(x, Tensor)]

    def run(self, module: Module | None, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        given = self._by_name(args, kwargs)
        require(given.keys() <= self._inputs.keys(), f"the trace takes only the arguments {list(self._inputs)}")
        values = {slot: _member(module, path) for slot, path in self._members.items()}
        _bind(self._inputs, given, values)
        for step, last in self._steps:
            step.run(values)
            for slot in last:
                del values[slot]
        return filled(self._result, values)


def _member(found: object, path: Path) -> object:
    for name in path:
        assert isinstance(found, Module)
        found = next(group[name] for group in (found._modules, found._parameters, found._buffers) if name in group)
    return found
