"""An ONNX graph under construction. Each value knows its dtype and its sizes, so that fixed ones stay numbers."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn, Union

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .._backend import flow
from .._core.tensor import Tensor
from ._sizes import UNNAMED, Size, named_axes, product, quotient

Operand = Union["Value", int, float, bool]
Index = Union["Value", int]
BOOL, INT64, FLOAT32 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
END = 2**63 - 1
_SMALL = 64  # elements of a constant that shape inference is shown


class Untranslatable(Exception):
    """Says what it is about a call that ONNX is not given."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Untranslatable(otherwise)


def numpy_dtype(dtype: flow.dtype) -> np.dtype:
    name = str(dtype).rpartition(".")[2]
    expect(name.startswith(("bool", "int", "uint", "float16", "float32", "float64")), f"it has the dtype {name}")
    return np.dtype(name)


def array_of(tensor: Tensor) -> np.ndarray:
    expect(not tensor.is_sparse, "it has a sparse tensor")
    return np.array(tensor.detach().cpu().numpy(), numpy_dtype(tensor.dtype))


def _operator(kind: str, is_reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        pair = self, self.graph.cast(other, self.dtype)
        return self.graph.op(kind, *(pair[::-1] if is_reflected else pair))

    return apply


class Value:
    def __init__(self, graph: "Graph", name: str, dtype: np.dtype, shape: Sequence[Size]) -> None:
        self.graph, self.name, self.dtype, self.shape = graph, name, dtype, list(shape)
        self.array: np.ndarray | None = None  # of a constant
        self.is_size = False  # it follows from sizes alone, and stands for a Python number
        self.example: Sequence[int] | None = None  # its shape in the example, if the program has seen it
        self.follows: str | None = None  # a dynamic axis of the inputs that such a number is computed from
        self.equals: Size | None = None  # the size that it is

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        return range(max(self.rank, 1))[dim]

    def as_size(self, size: Size) -> "Value":
        self.is_size, self.equals, self.follows = True, size, next(iter(named_axes(size)), None)
        return self

    def _not_fixed(self, *_: object) -> NoReturn:
        raise Untranslatable("a setting that ONNX needs fixed is given as a tensor, or as a dynamic size")

    __bool__ = __index__ = __int__ = __float__ = __iter__ = __eq__ = __ne__ = _not_fixed
    __hash__ = object.__hash__
    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __gt__, __and__, __or__ = map(_operator, ("Less", "Greater", "And", "Or"))

    def __neg__(self) -> "Value":
        return self.graph.op("Neg", self)

    def __invert__(self) -> "Value":
        return self.graph.op("Not", self)


@functools.cache
def _schema(kind: str, opset: int) -> onnx.defs.OpSchema:
    try:
        return onnx.defs.get_schema(kind, opset)
    except onnx.defs.SchemaError:
        raise Untranslatable(f"it needs {kind}, which is not in opset {opset}. Raise opset_version") from None


class Graph:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self.conditions: list[tuple[Value, str]] = []
        self._small: dict[object, Value] = {}
        self._numbers: Iterator[int] = itertools.count()

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def constant(self, data: object, dtype: np.dtype | None = None, name: str | None = None) -> Value:
        array = np.asarray(data, dtype)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= _SMALL and name is None else None
        if key in self._small:
            return self._small[key]
        is_free = name is not None and name not in self.constants
        value = Value(self, name if name and is_free else self.fresh("/constant_"), array.dtype, array.shape)
        value.array = self.constants[value.name] = array
        if key is not None:
            self._small[key] = value
        return value

    def many(
        self,
        kind: str,
        count: int,
        *inputs: Value | None,
        shape: Sequence[Size | None] | None = None,
        **settings: object,
    ) -> list[Value]:
        """`shape` is that of the results, where ONNX cannot infer it."""
        schema, names = _schema(kind, self.opset), [self.fresh(f"/{kind}_") for _ in range(count)]
        given = ["" if value is None else value.name for value in inputs]
        while given and not given[-1]:
            given.pop()
        node = helper.make_node(kind, given, names, names[0], **settings)  # type: ignore[arg-type]
        present = [value for value in inputs if value is not None]
        if kind == "Resize":  # its inference takes an absent input for a present one
            self.nodes.append(node)
            return [
                self._result(
                    names[0], helper.make_tensor_type_proto(self.code(present[0].dtype), None).tensor_type, shape
                )
            ]
        types = {x.name: helper.make_tensor_type_proto(self.code(x.dtype), x.shape) for x in present}
        data = {
            x.name: numpy_helper.from_array(x.array) for x in present if x.array is not None and x.array.size <= _SMALL
        }
        try:
            found = onnx.shape_inference.infer_node_outputs(
                schema, node, {**types, "": onnx.TypeProto()}, data, opset_imports=[helper.make_opsetid("", self.opset)]
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise Untranslatable(f"ONNX's {kind} of opset {self.opset} does not take it: {error}") from None
        self.nodes.append(node)
        return [self._result(name, found[name].tensor_type, shape) for name in names]

    def _result(self, name: str, kind: onnx.TypeProto.Tensor, shape: Sequence[Size | None] | None) -> Value:
        if shape is None:
            expect(kind.HasField("shape"), "its result's rank is not known")
            shape = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in kind.shape.dim]
        sizes = [self.fresh(UNNAMED) if size is None else size for size in shape]
        return Value(self, name, helper.tensor_dtype_to_np_dtype(kind.elem_type), sizes)

    def op(
        self, kind: str, *inputs: Value | None, shape: Sequence[Size | None] | None = None, **settings: object
    ) -> Value:
        return self.many(kind, 1, *inputs, shape=shape, **settings)[0]

    def along(self, kind: str, input: Value, axes: Sequence[int], **settings: object) -> Value:
        """Later opsets take the axes as an input."""
        if "axes" in _schema(kind, self.opset).attributes:
            return self.op(kind, input, shape=None, axes=list(axes), **settings)
        return self.op(kind, input, self.constant(list(axes), INT64), shape=None, **settings)

    @staticmethod
    def code(dtype: np.dtype) -> int:
        return helper.np_dtype_to_tensor_dtype(dtype)  # type: ignore[no-any-return]

    def cast(self, value: Operand, dtype: np.dtype) -> Value:
        if not isinstance(value, Value):
            with np.errstate(over="ignore"):
                return self.constant(np.asarray(value).astype(dtype))
        return value if value.dtype == dtype else self.op("Cast", value, to=self.code(dtype))

    def size(self, value: Value, dim: int) -> Index:
        known = value.shape[dim]
        if isinstance(known, int):
            return known
        size = self.op("Gather", self.op("Shape", value), self.constant(value.axis(dim), INT64))
        return size.as_size(known)

    def sizes(self, value: Value) -> list[Index]:
        return [self.size(value, dim) for dim in range(value.rank)]

    def product(self, sizes: Sequence[Index]) -> Index:
        fixed = int(np.prod([size for size in sizes if not isinstance(size, Value)]))
        others = [size for size in sizes if isinstance(size, Value)]
        if not others:
            return fixed
        total: Value = functools.reduce(operator.mul, [*others, *[fixed] * (fixed != 1)])  # type: ignore[assignment]
        if all(size.equals is not None for size in others):
            total.as_size(product([fixed, *(str(size.equals) for size in others)]))
        return total

    def vector(self, items: Sequence[Index]) -> Value:
        if not any(isinstance(item, Value) for item in items):
            return self.constant(list(items), INT64)
        one = self.constant([1], INT64)
        parts = [
            self.op("Reshape", self.cast(x, INT64), one) if isinstance(x, Value) else self.vector([x]) for x in items
        ]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    @staticmethod
    def known(sizes: Sequence[Index]) -> list[Size | None]:
        return [size.equals if isinstance(size, Value) else int(size) for size in sizes]

    def reshape(self, input: Value, sizes: Sequence[Index]) -> Value:
        shape = self.known(sizes)
        if -1 in shape:
            rest = [size for size in shape if size not in (-1, None)]
            shape[shape.index(-1)] = None if None in shape else quotient(input.shape, rest)  # type: ignore[arg-type]
        if shape == input.shape:
            return input
        expect(0 not in shape or self.opset >= 14, "an empty shape needs opset 14")
        return self.op(
            "Reshape", input, self.vector(sizes), shape=shape, **{"allowzero": 1} if self.opset >= 14 else {}
        )

    def expand(self, input: Value, sizes: Sequence[Index]) -> Value:
        """`sizes` is the whole shape of the result."""
        shape = self.known(sizes)
        return input if shape == input.shape else self.op("Expand", input, self.vector(sizes), shape=shape)

    def unsqueeze(self, input: Value, *axes: int) -> Value:
        return self.along("Unsqueeze", input, axes) if axes else input

    def squeeze(self, input: Value, *axes: int) -> Value:
        return self.along("Squeeze", input, axes) if axes else input

    def permute(self, input: Value, order: Sequence[int]) -> Value:
        return input if list(order) == sorted(order) else self.op("Transpose", input, perm=list(order))

    def swap(self, input: Value, first: int, second: int) -> Value:
        order, (a, b) = list(range(max(input.rank, 1))), map(input.axis, (first, second))
        order[a], order[b] = b, a
        return self.permute(input, order)

    def slice(self, input: Value, dim: int, start: Index, stop: Index, step: Index = 1) -> Value:
        dim, shape = input.axis(dim), list[Size | None](input.shape)
        is_fixed = isinstance(size := shape[dim], int) and not any(isinstance(x, Value) for x in (start, stop, step))
        shape[dim] = len(range(size)[start:stop:step]) if is_fixed else None  # type: ignore[arg-type, misc]
        return self.op("Slice", input, *(self.vector([x]) for x in (start, stop, dim, step)), shape=shape)

    def range(self, count: Index) -> Value:
        return self.op("Range", *(self.cast(x, INT64) for x in (0, count, 1)), shape=self.known([count]))

    def where(self, condition: Value, chosen: Operand, other: Operand, dtype: np.dtype) -> Value:
        if dtype == BOOL:  # for which onnxruntime has no Where
            return (condition & chosen) | (~condition & other)
        return self.op("Where", condition, self.cast(chosen, dtype), self.cast(other, dtype))

    def require(self, condition: Value, meaning: str) -> None:
        """What held for the example and shaped the graph. The model checks it whenever it runs."""
        if condition.array is None:
            self.conditions.append((condition, meaning))

    def is_one(self, input: Value, dim: int) -> bool:
        size = self.size(input, dim)
        if isinstance(size, int):
            return size == 1
        assert input.example is not None
        is_one = self.op("Equal", size, self.cast(1, INT64))
        was_one = input.example[dim] == 1
        expect(not was_one or not named_axes(input.shape[dim]), "it drops a dynamic axis that is 1 in the example")
        self.require(is_one if was_one else ~is_one, f"squeeze() {'drops' if was_one else 'keeps'} dimension {dim}")
        return was_one
