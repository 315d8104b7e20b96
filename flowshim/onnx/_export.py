"""From an example run to a finished model."""

import inspect
from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

from .._core.errors import refuse, require
from .._core.grad_mode import no_grad
from .._core.tensor import Tensor
from .._core.transforms import Function
from ..jit._modes import call_in
from ..jit._sizes import patches
from ..nn import Module
from ..utils._pytree import tree_leaves, tree_map_only
from . import _axes
from ._graph import INT64, Graph, Untranslatable, Value, numpy_dtype
from ._sizes import UNNAMED, Size
from ._tracer import Exporter

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]
OPSETS = range(11, 22)


def _tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _results(tree: object) -> Iterator[Tensor | float]:
    for leaf in tree_leaves(tree):
        if isinstance(leaf, Tensor):
            yield leaf
        elif isinstance(leaf, (Mapping, list, tuple)):  # of a class that pytree does not know
            yield from _results(list(leaf.values() if isinstance(leaf, Mapping) else leaf))
        elif isinstance(leaf, (int, float)):
            yield leaf
        elif leaf is not None and not isinstance(leaf, str):
            refuse(
                f"exporting a {type(leaf).__name__} to ONNX",
                "a model must return tensors. Set use_cache=False, or wrap it",
            )


def _named(defaults: list[str], given: Sequence[str] | None, what: str) -> list[str]:
    given = list(given or ())
    require(len(given) <= len(defaults), f"{len(given)} {what} names are given for {len(defaults)} {what}s", ValueError)
    return given + defaults[len(given) :]


def _arguments(function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
    """By their names, those given by position first."""
    return {**inspect.signature(function).bind_partial(*args).arguments, **kwargs}


def _input(graph: Graph, name: str, tensor: Tensor, axes: _axes.Axes, seen: dict[str, int]) -> Value:
    shape: list[Size] = list(tensor.shape)
    for dim, label in axes.items():
        require(-len(shape) <= dim < len(shape), f"the input {name} has no axis {dim} to be dynamic", ValueError)
        label = (label or f"{name}_dim_{dim % len(shape)}").replace(" ", "_")
        if seen.setdefault(label, tensor.shape[dim]) != tensor.shape[dim] or label.isdigit():
            label = f"{label}_of_{name}_{dim}"  # one name says that two sizes are equal, and these are not
        shape[dim] = label
    return Value(graph, name, numpy_dtype(tensor.dtype), shape)


def _checked(graph: Graph, outputs: list[Value]) -> list[Value]:
    """Each condition picks from a list of one zero, which fails by its name. The outputs wait for the sum."""
    total = None
    for number, (condition, meaning) in enumerate(graph.conditions):
        zero = graph.op("Gather", graph.constant([0], INT64), graph.cast(~condition, INT64))
        graph.nodes[-1].name = f"check {number}: this model was exported for inputs where {meaning}"
        total = zero if total is None else total + zero
    if total is None:
        return outputs
    return [graph.op("Expand", x, graph.op("Shape", x) + total, shape=x.shape) for x in outputs]


def _described(name: str, value: Value, axes: _axes.Axes) -> onnx.ValueInfoProto:
    shape = [axes.get(dim) or size if isinstance(size, str) else size for dim, size in enumerate(value.shape)]
    known = [None if UNNAMED in str(size) else size for size in shape]
    return helper.make_tensor_value_info(name, Graph.code(value.dtype), known)


def _finished(
    graph: Graph, inputs: list[Value], outputs: dict[str, Value], dynamic_axes: DynamicAxes
) -> onnx.ModelProto:
    nodes = [helper.make_node("Identity", [value.name], [name], f"/{name}") for name, value in outputs.items()]
    needed = {value.name for value in outputs.values()}
    for node in reversed(graph.nodes):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(node.input)
    body = helper.make_graph(
        nodes[len(outputs) :][::-1] + nodes[: len(outputs)],
        "main_graph",
        [_described(value.name, value, {}) for value in inputs],
        [_described(name, x, _axes.from_axes(dynamic_axes.get(name, ()))) for name, x in outputs.items()],
    )
    opsets = [helper.make_opsetid("", graph.opset)]
    model = helper.make_model(
        body, opset_imports=opsets, producer_name="flowshim", ir_version=helper.find_min_ir_version_for(opsets)
    )
    for name, array in graph.constants.items():
        if name in needed:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def exported(
    model: Function, args: Sequence[object], kwargs: Mapping[str, object], *, opset: int,
    input_names: Sequence[str] | None, output_names: Sequence[str] | None, dynamic_axes: DynamicAxes,
    dynamic_shapes: object,
) -> onnx.ModelProto:  # fmt: skip
    if opset not in OPSETS:
        refuse(f"exporting to opset {opset}", f"give an opset_version from {OPSETS[0]} to {OPSETS[-1]}")
    args, kwargs = tree_map_only(Tensor, lambda x: x.detach().clone(), (tuple(args), dict(kwargs)))
    arguments = _arguments(model.forward if isinstance(model, Module) else model, args, kwargs)
    defaults = [
        name if isinstance(given, Tensor) else f"{name}_{i}"
        for name, given in arguments.items()
        for i in range(len(_tensors(given)))
    ]
    names, tensors, graph = _named(defaults, input_names, "input"), _tensors(arguments), Graph(opset)
    if isinstance(dynamic_shapes, Mapping):  # which may go by the names of the inputs
        renamed = {new: old for new, old in zip(names, defaults) if new not in arguments}
        dynamic_shapes = {renamed.get(name, name): axes for name, axes in dynamic_shapes.items()}
    shapes, seen = _axes.from_shapes(arguments, dynamic_shapes), dict[str, int]()
    members = (*model.named_parameters(), *model.named_buffers()) if isinstance(model, Module) else ()
    taken = {*names, *(output_names or ()), "output"}
    exporter = Exporter(graph, {id(tensor): name for name, tensor in members if name not in taken})
    try:
        inputs = [
            _input(graph, name, tensor, axes or _axes.from_axes(dynamic_axes.get(name, ())), seen)
            for name, tensor, axes in zip(names, tensors, shapes)
        ]
        for tensor, value in zip(tensors, inputs):
            exporter.bind(tensor, value)
        with no_grad(), patches.applied():
            result = call_in("trace", exporter.run, model, *args, **kwargs)
        values = _checked(
            graph, [exporter.value_of(x) if isinstance(x, Tensor) else graph.constant(x) for x in _results(result)]
        )
    except Untranslatable as error:
        refuse("exporting this model to ONNX", str(error))
    require(values, "the model returns no tensor", ValueError)
    results = _named([f"output_{i}" if i else "output" for i in range(len(values))], output_names, "output")
    require(
        len({*names, *results}) == len(names + results), f"the names {names + results} are not distinct", ValueError
    )
    unknown = dynamic_axes.keys() - {*names, *results}
    require(not unknown, f"dynamic_axes has {sorted(unknown)}, which are not among {names + results}", ValueError)
    return _finished(graph, inputs, dict(zip(results, values)), dynamic_axes)


def verified(program: Function, model: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
    with no_grad():
        found, wanted = program(*args, **kwargs), _results(model(*args, **kwargs))
    for place, (got, want) in enumerate(zip(found, wanted)):  # type: ignore[call-overload]
        is_close = not isinstance(want, Tensor) or got.double().allclose(want.cpu().double(), 1e-3, 1e-4, True)
        require(is_close, f"onnxruntime gives other values than the model for output {place}")
