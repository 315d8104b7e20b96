"""Records the calls of an example run. What left the tensors as a Python value stays as it was, as in PyTorch."""

import copy
import functools
import gc
import inspect
import sys
import traceback
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .._core.errors import refuse
from .._core.state import context
from .._core.tensor import Tensor
from .._core.transforms import Function, leaves_of, substituted
from ..nn import Module
from ._modes import call_in
from ._module import CompiledModule
from ._program import Call, Number, Path, Program, Slot, Step, slots_in
from ._sizes import TracedSize, Tracer, broadcast_sizes, measured, patches


class TracerWarning(Warning):
    __module__ = "flowshim.jit._trace"


_READERS = frozenset(
    "item tolist numpy is_nonzero equal allclose __len__ __index__ __int__ __float__ __array__ __contains__".split()
)
_CONSTRUCTORS = frozenset("tensor as_tensor asarray from_numpy new_tensor".split())
# PyTorch takes these as lists. It follows a tensor in such a list, and fixes one that stands for the whole list.
_LISTS = frozenset("kernel_size stride padding output_padding dilation output_size shifts dims".split())
_LISTS |= {"split_size_or_sections"}
_SIZES = _LISTS | {"size", "sizes", "shape", "pad", "normalized_shape", "steps"}
# Whether PyTorch follows a tensor in the place of a float varies by the op, so another value is refused.
_FLOATS = frozenset("p eps scale scale_factor momentum dropout_p".split())
_PAD_VALUE = "value", "pad"
# PyTorch's trace holds the dtype that these gave in the example.
_CONVERSIONS = _CONSTRUCTORS | {"to", "cpu", "cuda"}
_MACHINERY = ("flowshim._core.", "flowshim._ops.", "flowshim.jit.")


def _is_called_by_flowshim() -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((name for name in modules if not name.startswith(_MACHINERY)), "").startswith("flowshim.")


@functools.cache
def _parameters_of(function: Function) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _parameter(function: Function, key: int | str) -> inspect.Parameter | None:
    parameters = _parameters_of(function)
    if isinstance(key, str):
        return next((p for p in parameters if p.name == key), None)
    return next((p for i, p in enumerate(parameters) if i == key or (i < key and p.kind is p.VAR_POSITIONAL)), None)


def _number(value: object) -> object:
    return value.item() if isinstance(value, Tensor) and not value.shape else value


def _converted(convert: Function, dtype: object, /, *args: object, **kwargs: object) -> object:
    if convert.__name__ == "to":  # so that it rounds once
        args = args[0], *(x.to(dtype) if isinstance(x, Tensor) else x for x in args[1:])
    return Tensor.to(convert(*args, **kwargs), dtype)


def _members(module: Module, path: Path = ()) -> Iterator[tuple[Path, object]]:
    if isinstance(module, CompiledModule):
        yield path, module
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None:
            yield (*path, name), tensor
    for name, child in module._modules.items():
        if isinstance(child, Module):
            yield from _members(child, (*path, name))


class Recorder(Tracer):
    def __init__(self, root: Module | None) -> None:
        self._steps: list[Step] = []
        self._slots: dict[int, tuple[weakref.ref[object], Slot]] = {}
        self._paths: dict[Slot, Path] = {}
        # Any other tensor that no step made comes from a call that was not seen, and must not pass for a constant.
        self._constants = {id(x): weakref.ref(x) for x in gc.get_objects() if issubclass(type(x), Tensor)}
        for path, member in _members(root) if root is not None else ():
            if not self._slot_of(member):
                self._paths[self._added(member)] = path

    def _slot_of(self, value: object) -> Slot | None:
        reference, slot = self._slots.get(id(value), (None, None))
        return slot if reference is not None and reference() is value else None

    def _added(self, value: object) -> Slot:
        slot = Slot()
        self._slots[id(value)] = weakref.ref(value), slot
        return slot

    def _template(self, value: object) -> object:
        def change(leaf: object) -> object:
            if slot := self._slot_of(leaf):
                return slot
            if isinstance(leaf, Tensor) and self._constants.get(id(leaf), lambda: None)() is not leaf:
                refuse("tracing this function", "one of its tensors comes from a call that is not flowshim's")
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        return substituted(value, change)

    def _check(self, function: Function, args: Sequence[object], kwargs: Mapping[str, object], result: object) -> None:
        templates = [*map(self._template, args)], {name: self._template(x) for name, x in kwargs.items()}
        self._steps.append(Step(function, *templates, copy.deepcopy(leaves_of(result)), {}, is_check=True))

    def _argument(self, function: Function, key: int | str, value: object) -> tuple[object, object]:
        """What to call with, and its template. A tensor that stands for a number is given as one."""
        parameter = _parameter(function, key) if any(isinstance(x, Tensor) for x in leaves_of(value)) else None
        if parameter is None:
            return value, self._template(value)
        name, kind, is_bare = parameter.name, parameter.annotation, isinstance(value, Tensor)
        is_fixed = is_bare and name in _LISTS and parameter.kind is not parameter.VAR_POSITIONAL
        is_fixed |= not is_bare and name == "lengths"
        is_power_pool = function.__name__.startswith("lp_pool")  # which follows its kernel's size in part
        if is_fixed and not is_power_pool:
            value = substituted(value, _number)
        elif is_fixed or kind in (float, float | None) or name in _FLOATS or (name, function.__name__) == _PAD_VALUE:
            for leaf in leaves_of(value):
                if isinstance(leaf, Tensor) and not leaf.shape:
                    self._check(Tensor.item, [leaf], {}, leaf.item())
            value = substituted(value, _number)
        elif kind in (int, int | None) or name in _SIZES:

            def as_number(leaf: object) -> object:
                is_number = isinstance(leaf, Tensor) and not leaf.shape and (slot := self._slot_of(leaf))
                return Number(slot) if is_number and slot else self._template(leaf)

            plain = tuple(value) if type(value) is TracedSize else value
            return substituted(plain, _number), substituted(plain, as_number)
        return value, self._template(value)

    def _constant(self, result: object) -> object:
        for leaf in leaves_of(result):
            if isinstance(leaf, Tensor):
                self._constants[id(leaf)] = weakref.ref(leaf)
        return result

    def answer(self, function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        name = function.__name__
        if name == "backward":
            refuse("tracing backward()", "call it on the trace's result, or trace autograd.grad()")
        if name in ("__copy__", "__deepcopy__") and self._slot_of(args[0]):
            refuse("tracing copy() or deepcopy() of a tensor", "use clone()")
        if name == "broadcast_shapes" and slots_in(self._template(args)):
            return TracedSize(self.run(broadcast_sizes, *args))
        if name in _CONSTRUCTORS and not isinstance([*args, *kwargs.values()][name == "new_tensor"], Tensor):
            return self._constant(function(*args, **kwargs))
        if name == "_make_subclass":  # as in PyTorch, a new Parameter is its data, and gets no gradient
            made = function(*args, **kwargs)
            self._steps.append(Step(Tensor.detach, [self._template(args[1])], {}, [self._added(made)], {}))
            return made
        if name in ("grad", "_grad", "_base", "data") and not _parameters_of(function)[2:]:  # a property
            if name != "data" or not _is_called_by_flowshim():
                return self._constant(function(*args, **kwargs))
        given = [self._argument(function, *pair) for pair in enumerate(args)]
        named = {key: self._argument(function, key, value) for key, value in kwargs.items()}
        result = function(*[x for x, _ in given], **{key: x for key, (x, _) in named.items()})
        templates, keywords = [x for _, x in given], {key: x for key, (_, x) in named.items()}
        leaves = leaves_of(result)
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if writes or any(isinstance(leaf, Tensor) for leaf in leaves):
            if name in _CONVERSIONS and isinstance(result, Tensor):
                function = functools.partial(_converted, function, result.dtype)
            settings = {key: copy.copy(x) for key in ("autocast", "default_device") if (x := getattr(context, key))}
            results = [self._added(leaf) if isinstance(leaf, Tensor) else None for leaf in leaves]
            self._steps.append(Step(function, templates, keywords, [*results], settings, is_pure=function is measured))
        elif name in _READERS and slots_in((templates, keywords)):
            if _is_called_by_flowshim():  # where PyTorch may have an op that follows the value
                self._check(function, args, kwargs, result)
            else:
                message = f"The trace takes the result of {name}() for a constant, so it may not fit other inputs"
                warnings.warn(message, TracerWarning, stacklevel=2)
        return result

    def record(self, function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> Program:
        def added(leaf: object) -> object:
            if isinstance(leaf, Tensor):
                leaf = leaf.view_as(leaf) if self._slot_of(leaf) else leaf  # one tensor may stand for two inputs
                self._added(leaf)
            return leaf

        args, kwargs = substituted((args, kwargs), added)
        inputs = [*map(self._template, args)], {name: self._template(x) for name, x in kwargs.items()}
        with patches.applied():
            result = call_in("trace", self.run, function, *args, **kwargs)
        named = function.forward if isinstance(function, Module) else function
        return Program(Call(named, *inputs, self._template(result), self._steps), self._paths)
