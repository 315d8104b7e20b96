"""Runs the example, and translates each call that depends on the inputs. All other tensors are constants.

A fixed size is a Python number, and a dynamic one a tensor, so whatever Python learns of one passes through here.
"""

import dataclasses
import functools
import gc
import inspect
import re
import sys
import traceback
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, TypeVar

import numpy as np

from .._backend import flow
from .._core.declare import F, ops
from .._core.dispatch import normalised
from .._core.errors import refuse
from .._core.memory import memory_of
from .._core.tensor import Tensor
from .._core.transforms import Function, leaves_of, substituted
from .._library.operators import OperatorBase
from ..jit._recorder import TracerWarning
from ..jit._sizes import TracedSize, Tracer, measured
from . import _indexing, _layers  # noqa: F401
from ._graph import BOOL, Graph, Untranslatable, Value, array_of, expect, numpy_dtype
from ._table import TRANSLATIONS

_Arguments = TypeVar("_Arguments")
_PREFIXES = {"torch": "", "torch.nn.functional": "F."}
_RANDOM = re.compile(r"rand.*|(log_)?normal|uniform|bernoulli|multinomial|poisson|exponential|cauchy|geometric")
# What Python may learn of any tensor, since it is the same for all inputs or changes no value.
_HARMLESS = frozenset(
    "dim ndim ndimension dtype device layout requires_grad is_leaf grad_fn grad element_size itemsize get_device "
    "data_ptr _version set __repr__ __str__ __format__ __hash__ __setattr__ register_hook retain_grad".split()
)
_TRUTHS = frozenset("is_nonzero __bool__ holds_everywhere".split())
_NUMBERS = frozenset("item tolist numpy __int__ __float__ __index__ __array__".split())
_MAKERS = frozenset("tensor as_tensor scalar_tensor full arange zeros ones empty eye".split())
_OF_TWO_TENSORS = frozenset("max min maximum minimum stack cat".split())
_RESHAPES = frozenset("squeeze unsqueeze t transpose swapaxes detach".split())
_IN_PARTS = frozenset(
    "apply type __invert__ __neg__ __abs__ __pos__ __iter__ __reversed__ multi_head_attention_forward __call__ "
    "_run".split()
)


@dataclasses.dataclass
class _Entry:
    tensor: Tensor  # held, so that its id stays its own
    value: Value | None = None  # None for a constant
    base: "_Entry | None" = None  # of a view: the tensor that owns the memory
    route: Callable[[Value], Value] | None = None  # and the way from that
    is_random: bool = False  # models draw numbers that only training uses, so only a use is refused
    writes: int = 0  # to the base, when `value` was made


def _name_of(function: Function) -> str:
    declaration = getattr(function, "_declaration", None)
    if declaration is None:
        return function.__name__
    return _PREFIXES.get(declaration.module, declaration.module.removeprefix("torch.") + ".") + declaration.name


def _place_in_program() -> str:
    for frame, line in traceback.walk_stack(sys._getframe()):
        if "/flowshim/" not in frame.f_code.co_filename:
            return f"{frame.f_code.co_filename.rpartition('/')[2]}:{line}"
    return "flowshim"


@functools.cache
def _takes_dtype(translation: Function) -> bool:
    return "like" in inspect.signature(translation).parameters


def _refuse(name: str, reason: object) -> NoReturn:
    refuse(f"exporting {name} to ONNX", f"{reason} (at {_place_in_program()})")


class Exporter(Tracer):
    def __init__(self, graph: Graph, names: Mapping[int, str]) -> None:
        self.graph, self._names = graph, names
        self._entries: dict[int, _Entry] = {}
        self._constants: dict[int, tuple[int, Value]] = {}
        # Any other tensor comes from a call that was not seen, and must not pass for a constant.
        self._earlier = {id(x): weakref.ref(x) for x in gc.get_objects() if issubclass(type(x), Tensor)}

    def bind(self, tensor: Tensor, value: Value) -> None:
        value.example = tuple(tensor.shape)
        self._entries[id(tensor)] = _Entry(tensor, value)

    def _entry(self, tensor: Tensor) -> _Entry:
        if id(tensor) not in self._entries:
            if self._earlier.get(id(tensor), lambda: None)() is not tensor:
                _refuse("this model", "one of its tensors comes from a call that is not flowshim's")
            self._entries[id(tensor)] = _Entry(tensor)
        return self._entries[id(tensor)]

    def _is_traced(self, leaf: object) -> bool:
        if not isinstance(leaf, Tensor):
            return False
        entry = self._entry(leaf)
        expect(not (entry.base or entry).is_random, "it uses random numbers")
        return entry.value is not None or (entry.base or entry).value is not None

    def _is_size(self, leaf: object) -> bool:
        value = self._entry(leaf).value if isinstance(leaf, Tensor) else None
        return value is not None and value.is_size

    def value_of(self, tensor: Tensor) -> Value:
        entry = self._entry(tensor)
        base = entry.base or entry
        if not self._is_traced(tensor):
            version, value = self._constants.get(id(tensor), (None, None))
            if value is None or version != base.writes:
                value = self.graph.constant(array_of(tensor), name=self._names.get(id(tensor)))
                self._constants[id(tensor)] = base.writes, value
            return value
        if entry.route is not None and (entry.value is None or entry.writes != base.writes):
            entry.value, entry.writes = entry.route(self.value_of(base.tensor)), base.writes
        assert entry.value is not None
        entry.value.example = tuple(tensor.shape)
        return entry.value

    def _values(self, arguments: _Arguments) -> _Arguments:
        def converted(leaf: object) -> object:
            if isinstance(leaf, Tensor):
                return self.value_of(leaf)
            return leaf.item() if isinstance(leaf, np.generic) else leaf

        return substituted(arguments, converted)

    def answer_whole(
        self, function: Function, body: Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        if function.__name__ in _IN_PARTS:
            return self.run(body, *args, **kwargs)
        return self.answer(function, args, kwargs)

    def answer(self, function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        name = _name_of(function)
        args, kwargs = _without_sizes((tuple(args), dict(kwargs)))
        if isinstance(function, OperatorBase):  # one that is written in Python is exported as its parts
            return self.run(function._run, args, kwargs)
        if name in _HARMLESS or name.startswith("is_") and name not in (*_TRUTHS, "is_same_size"):
            result = function(*args, **kwargs)
            return result if not isinstance(result, Tensor) else self._as_constants(result)
        try:
            if function is measured or name in ("__len__", "numel"):
                return self._measure(name, *args)  # type: ignore[arg-type]
            if _RANDOM.fullmatch(name.removesuffix("_")):
                return self._as_random(function(*args, **kwargs))
            is_traced = any([*map(self._is_traced, leaves_of((args, kwargs)))])
            if is_traced and name == "broadcast_shapes":
                return self._broadcast_shapes(args)
            if is_traced and name in _TRUTHS | _NUMBERS:
                return self._read(name, function, args, kwargs)
            return self._call(name, function, args, kwargs, is_traced)
        except Untranslatable as error:
            reason = error
        _refuse(name, reason)

    def _as_constants(self, result: object) -> object:
        for leaf in leaves_of(result):
            if isinstance(leaf, Tensor):
                self._entries.setdefault(id(leaf), _Entry(leaf))
        return result

    def _as_random(self, result: object) -> object:
        if isinstance(result, Tensor):
            entry = self._entries.setdefault(id(result), _Entry(result))
            (entry.base or entry).is_random = True
        return result

    def _measure(self, name: str, tensor: Tensor, dim: int | None = None) -> object:
        dim = 0 if name == "__len__" else dim
        count = len(tensor) if name == "__len__" else int(tensor.numel() if dim is None else tensor.shape[dim])
        if not self._is_traced(tensor):
            return count
        g, value = self.graph, self.value_of(tensor)
        size = g.product(g.sizes(value)) if dim is None else g.size(value, dim)
        if not isinstance(size, Value):
            return count
        if name == "__len__":
            self._fix(size, count, "len()")
            return count
        traced = ops.tensor(count, device="cpu")
        self.bind(traced, size)
        return traced

    def _broadcast_shapes(self, shapes: Sequence[object]) -> object:
        def largest() -> object:
            return ops.broadcast_tensors(*(ops.zeros(shape, dtype=flow.bool) for shape in shapes))[0].shape

        return self.run(largest)

    def _fix(self, size: Value, number: object, how: str) -> None:
        """Python is given the number, so from here on the graph is right for that number alone."""
        expect(size.is_size, "Python reads a value that depends on the inputs, and the model would hold the example's")
        expect(
            size.follows is None,
            f"{how} turns the dynamic size {size.follows} into the number {number}. Use x.shape[i] as it is, "
            "or leave that axis fixed",
        )
        warnings.warn(f"{how} at {_place_in_program()} fixes a size at {number}", TracerWarning, stacklevel=2)
        same = self.graph.op("Equal", size, self.graph.cast(number, size.dtype))  # type: ignore[arg-type]
        self.graph.require(same, f"a size is {number} at {_place_in_program()}")

    def _read(self, name: str, function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        g, tensor = self.graph, args[0]
        assert isinstance(tensor, Tensor)
        result, value = function(*args, **kwargs), self.value_of(tensor)
        if name == "holds_everywhere":  # a check of arguments, which the model need not repeat
            return result
        if name in _TRUTHS or (value.dtype == BOOL and not value.rank):
            if not value.is_size:
                message = (
                    f"The branch at {_place_in_program()} depends on values. The model fails where it goes otherwise"
                )
                warnings.warn(message, TracerWarning, stacklevel=2)
            if value.array is None:
                truth = g.reshape(g.cast(value, BOOL), [])
                g.require(truth if result else ~truth, f"the condition at {_place_in_program()} is {bool(result)}")
        elif value.array is None:
            self._fix(value, tensor.item() if value.is_size else None, f"{name.strip('_')}()")
        return result

    def _call(
        self, name: str, function: Function, args: Sequence[object], kwargs: Mapping[str, object], is_traced: bool
    ) -> object:
        first = args[0] if args and isinstance(args[0], Tensor) else None
        expect(kwargs.get("out") is None, "it has out=")
        is_in_place = name == "__setitem__" or (name.endswith("_") and name[0] != "_" and name != "requires_grad_")
        if is_in_place and name not in TRANSLATIONS:  # its arguments are those of the op that it is a form of
            name = name[:-1]
            pure = getattr(F, name[2:], None) if name.startswith("F.") else getattr(ops, name, None)
        else:
            pure = None
        signed = pure or function
        if pure and self._is_size(first):  # `n += 1` leaves other names of a number alone
            return self._call(name, pure, args, kwargs, is_traced)
        if pure and first is not None and name in _RESHAPES:
            return self._reshape_in_place(
                function, first, self._call(name, pure, args, kwargs, is_traced), args, kwargs
            )
        target = self._entry(first) if first is not None else None
        base, version = target and (target.base or target), first._version if first is not None else 0
        if not is_traced:
            result = function(*args, **kwargs)
            if base and first is not None and (is_in_place or first._version != version):
                base.writes += 1
            self._note_views(name, signed, args, kwargs, result)
            return self._as_constants(result)
        expect(name in TRANSLATIONS, "it has no translation")
        tensors = [leaf for leaf in leaves_of((args, kwargs)) if isinstance(leaf, Tensor)]
        of_sizes = all(self._is_size(x) or not (x.shape or self._is_traced(x)) for x in tensors)
        values = self._values(args), self._values(kwargs)
        before = self.value_of(base.tensor) if base and (is_in_place or self._is_traced(first)) else None
        result = self._run(name, function, args, kwargs)
        wrote = first is not None and (is_in_place or first._version != version)
        outputs = [leaf for leaf in leaves_of(first if wrote else result) if isinstance(leaf, Tensor)]
        made = self._translated(name, signed, *values, outputs)
        if wrote:
            assert target is not None and before is not None
            self._write(target, before, made[0])
            return result
        for tensor, value in zip(outputs, made):
            is_given = any(tensor is given for given in tensors)
            if not is_given or value is not self.value_of(tensor):
                if is_given:  # the call did nothing to the example, and may to other inputs
                    result, tensor = _with_alias(result, tensor)
                value.is_size = value.is_size or (of_sizes and not value.rank and name not in _MAKERS)
                if value.is_size:
                    followed = (x.follows for x in leaves_of(values) if isinstance(x, Value))
                    value.follows = value.follows or next(filter(None, followed), None)
                self.bind(tensor, value)
        self._note_views(name, signed, args, kwargs, result)
        return result

    def _reshape_in_place(
        self, function: Function, tensor: Tensor, view: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        """The tensor becomes the view, and another takes its place as the base."""
        assert isinstance(view, Tensor)
        old, new = self._entry(tensor), self._entry(view)
        if new is not old:
            old.tensor = tensor.detach()
            self._entries[id(old.tensor)] = old
            self._entries[id(tensor)] = dataclasses.replace(new, tensor=tensor)
        return function(*args, **kwargs)

    def _run(self, name: str, function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        """Sizes are given as the numbers that they stand for, but to a method of their own."""

        def number(leaf: object) -> object:
            return leaf.item() if isinstance(leaf, Tensor) and self._is_size(leaf) else leaf

        is_method = name not in _MAKERS
        kept = len(args) if name in _OF_TWO_TENSORS else int(is_method)
        if is_method and len(args) == 2 and not isinstance(args[0], Tensor):
            kept = 2
        return function(*args[:kept], *substituted(args[kept:], number), **substituted(dict(kwargs), number))

    def _translated(
        self,
        name: str,
        function: Function,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        outputs: Sequence[Tensor],
    ) -> list[Value]:
        found = self._translate(name, function, args, kwargs, numpy_dtype(outputs[0].dtype))
        expect(len(found) == len(outputs), "the number of its results depends on a dynamic size")
        for value, tensor in zip(found, outputs):
            fits = value.rank == tensor.dim() and all(
                isinstance(a, str) or a == b for a, b in zip(value.shape, tensor.shape)
            )
            expect(fits, f"ONNX would give the shape {value.shape}, and not {list(tensor.shape)}")
        return [self.graph.cast(value, numpy_dtype(tensor.dtype)) for value, tensor in zip(found, outputs)]

    def _translate(
        self, name: str, function: Function, args: Sequence[object], kwargs: Mapping[str, object], like: np.dtype
    ) -> list[Value]:
        expect(name in TRANSLATIONS, "it has no translation")
        translation, kwargs = TRANSLATIONS[name], {key: x for key, x in kwargs.items() if key != "out"}
        if declaration := getattr(function, "_declaration", None):
            args = normalised(declaration, tuple(args), kwargs)
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        found = translation(
            self.graph, *bound.args, **bound.kwargs, **{"like": like} if _takes_dtype(translation) else {}
        )
        return leaves_of(found)  # type: ignore[return-value]

    def _note_views(
        self, name: str, function: Function, args: Sequence[object], kwargs: Mapping[str, object], result: object
    ) -> None:
        source = args[0] if args else None
        if not isinstance(source, Tensor) or source.is_sparse or self._is_size(source):
            return
        parent = self._entry(source)
        for place, view in enumerate(leaf for leaf in leaves_of(result) if isinstance(leaf, Tensor)):
            if view is not source and not view.is_sparse and memory_of(view) is memory_of(source):
                entry = self._entries.setdefault(id(view), _Entry(view))
                entry.base = parent.base or parent
                entry.writes = entry.base.writes
                entry.route = functools.partial(
                    self._again, parent.route, name, function, (args[1:], kwargs), place, tuple(source.shape)
                )

    def _again(
        self, earlier: Callable[[Value], Value] | None, name: str, function: Function, arguments: object, place: int,
        example: Sequence[int], base: Value,
    ) -> Value:  # fmt: skip
        """Takes the same view of another value."""
        source = base if earlier is None else earlier(base)
        source.example = example
        args, kwargs = self._values(arguments)  # type: ignore[misc]
        return self._translate(name, function, (source, *args), kwargs, source.dtype)[place]  # type: ignore[has-type]

    def _write(self, target: _Entry, old_base: Value, new: Value) -> None:
        base = target.base or target
        if target.route is None:
            base.value = new
        else:
            places = target.route(_indexing.positions(self.graph, old_base))
            base.value = _indexing.written(self.graph, old_base, places, new)
        base.writes += 1
        target.value, target.writes = new, base.writes


def _with_alias(result: object, tensor: Tensor) -> tuple[object, Tensor]:
    alias = tensor.view_as(tensor)
    return substituted(result, lambda leaf: alias if leaf is tensor else leaf), alias


def _without_sizes(arguments: object) -> tuple[Sequence[object], dict[str, object]]:
    """Each Size becomes a tuple."""

    def plain(value: object) -> object:
        if type(value) is TracedSize or type(value) is flow.Size:
            return tuple(value)  # type: ignore[arg-type]
        if type(value) is tuple or type(value) is list:
            return type(value)(map(plain, value))
        return value

    args, kwargs = arguments  # type: ignore[misc]
    return plain(args), {name: plain(value) for name, value in kwargs.items()}  # type: ignore[return-value, has-type]
