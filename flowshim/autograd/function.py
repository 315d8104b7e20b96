"""autograd.Function. The context is a plain Python object: OneFlow's own drops a reference at each read."""

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._backend import graph
from .._core.arguments import tensors_in
from .._core.autograd.accumulation import own_copy
from .._core.autograd.derivatives import Derivative, Gradients, Layout, layout_of, zeros
from .._core.autograd.emulated import outside_graph, stored_gradient, with_any_gradient
from .._core.autograd.notes import ensure_node
from .._core.autograd.saved import Saved, raise_freed, save_strictly
from .._core.autograd.views import catch_up, in_graph
from .._core.dtypes import is_float
from .._core.emulation import is_emulated, stored, wrapper_of
from .._core.errors import refuse, require
from .._core.grad_mode import is_grad_enabled, no_grad
from .._core.memory import MADE_BY_FUNCTION, add_view, base_of, mark_shared, memory_of
from .._core.raw import bare, needs_grad, views_are_copies
from .._core.state import context
from .._core.tensor import Parameter, Tensor, state_of
from .._core.transforms import indivisible
from .._core.writes import as_read_by_write, check_writable, rejoin, with_write

Wrapper = Callable[[Tensor], Tensor]


class _Kept:
    """An input is given back as the very object, with its class and attributes."""

    def __init__(self, saved: Saved, original: Tensor | None) -> None:
        self.saved, self.original = saved, None if saved.is_with_hooks else original

    def get(self) -> Tensor:
        self.saved.check()
        return self.saved.in_graph() if self.original is None else self.original


@dataclass
class _Packing:
    """For a call with complex tensors, or others that are emulated. The node knows only what those are stored as."""

    outputs: list[Wrapper]
    saved: list[Wrapper]
    is_complex: list[bool]  # for each argument


def _wrapped(wrappers: Sequence[Wrapper], tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [tensor if tensor is None else wrap(tensor) for wrap, tensor in zip(wrappers, tensors)]


class FunctionCtx:
    needs_input_grad: tuple[bool, ...] = ()
    materialize_grads = True
    to_save: tuple[Any, ...] = ()
    dirty_tensors: tuple[Tensor, ...] = ()
    non_differentiable: tuple[Tensor, ...] = ()
    _kept: Sequence[_Kept | None] = ()
    _node: Callable[[], "_Node | None"] | None = None
    _freed = False
    _packing: "_Packing | None" = None

    def save_for_backward(self, *tensors: Any) -> None:
        for i, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward can only save variables, but argument {i} is of type {type(tensor).__name__}"
                )
        self.to_save = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        """Only forward-mode differentiation would read these."""

    def mark_dirty(self, *args: Tensor) -> None:
        self.dirty_tensors = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        self.non_differentiable = args

    def set_materialize_grads(self, value: bool) -> None:
        self.materialize_grads = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._node is None:
            return self.to_save
        if self._freed or self._node() is None:
            raise_freed()
        tensors = tuple(None if kept is None else kept.get() for kept in self._kept)
        return tensors if self._packing is None else tuple(_wrapped(self._packing.saved, tensors))

    saved_variables = saved_tensors


BackwardCFunction = FunctionCtx


def _among(tensor: object, others: Sequence[object]) -> bool:
    return any(tensor is other for other in others)


class _Node(Derivative):
    """One call of a Function."""

    is_ours = False

    def __init__(
        self, function: type["Function"], ctx: FunctionCtx, args: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        super().__init__(f"{function.__name__}Backward")
        self.function, self.context = function, ctx
        self.tensor_places = [i for i, argument in enumerate(args) if isinstance(argument, Tensor)]
        self.argument_count = len(args)
        self.writes_to_view = any(base_of(dirty) is not dirty for dirty in ctx.dirty_tensors)
        self.output_layouts: list[Layout | None] = [layout_of(x) if isinstance(x, Tensor) else None for x in outputs]
        self.tracked = [
            i
            for i, output in enumerate(outputs)
            if isinstance(output, Tensor) and is_float(output.dtype) and not _among(output, ctx.non_differentiable)
        ]

    def run(self, gradients: Gradients, needed: Sequence[bool], is_owned: bool = False) -> list[Tensor | None]:
        ctx = self.context
        if self.writes_to_view and all(gradient is None for gradient in gradients):  # PyTorch does not get this far
            return [None] * len(needed)
        given: list[Tensor | None] = [None] * len(self.output_layouts)
        for place, gradient in zip(self.tracked, gradients):
            given[place] = None if gradient is None else own_copy(gradient, is_owned)  # programs write to it
        if ctx.materialize_grads:
            given = [zeros(layout) if x is None and layout else x for x, layout in zip(given, self.output_layouts)]
        backward = self.function.vjp if self.function.backward is Function.backward else self.function.backward
        returned = backward(ctx, *(given if ctx._packing is None else _wrapped(ctx._packing.outputs, given)))
        results = list(returned) if isinstance(returned, (tuple, list)) else [returned]
        if len(results) < self.argument_count or any(extra is not None for extra in results[self.argument_count :]):
            raise RuntimeError(
                f"function {self.name} returned an incorrect number of gradients "
                f"(expected {self.argument_count}, got {len(results)})"
            )
        for i, is_complex in enumerate(ctx._packing.is_complex if ctx._packing else ()):
            results[i] = stored_gradient(results[i], is_complex) if isinstance(results[i], Tensor) else results[i]
        wanted = [results[self.tensor_places[place]] for place in self.places]
        return self.fitted([self._checked(*each) for each in zip(wanted, self.places, self.input_layouts)], needed)

    def _checked(self, result: object, place: int, layout: Layout) -> Tensor | None:
        if result is None:
            return None
        if not isinstance(result, Tensor):
            raise TypeError(f"expected Tensor or None (got {type(result).__name__})")
        require(not is_emulated(result), f"Function {self.name} returned a {result.dtype} gradient for a real input")
        shape, _, where = layout
        if len(shape) > len(result.shape) or any(n not in (1, m) for n, m in zip(shape[::-1], result.shape[::-1])):
            raise RuntimeError(
                f"Function {self.name} returned an invalid gradient at index {place} - got {list(result.shape)} "
                f"but expected shape compatible with {list(shape)}"
            )
        if is_grad_enabled():
            catch_up(result)
        return result.to(where["device"]) if "device" in where else result

    def free(self) -> None:
        if self.context._kept:
            self.context._kept, self.context._freed = (), True


def _fresh_output(output: Tensor, inputs: list[Tensor]) -> Tensor:
    """Another object, since the context may hold the first, and the node holds the context."""
    if output.is_sparse or output._is_stand_in:
        refuse("a sparse tensor as the output of an autograd.Function", "return its values")
    result = bare(output)
    if any(memory_of(output) is memory_of(tensor) for tensor in inputs):
        mark_shared(output)
    if not _among(output, inputs) or not isinstance(output, Parameter):
        result.__class__ = type(output)
    if not _among(output, inputs):
        result.__dict__.update(vars(output))
    return result


def _pinned(input: Tensor) -> Tensor:
    """The input at its present place in the graph, which a view leaves if forward() writes to its base."""
    if base_of(input) is input or not input.requires_grad or views_are_copies(input):
        return input
    placed = in_graph(input)
    return graph.put_at(bare(input), ensure_node(placed))


def _seal_as_view(output: Tensor, of: Tensor) -> None:
    """A write to it would go round the Function's backward."""
    add_view(output, of)
    state_of(output).sealed = MADE_BY_FUNCTION


def _record(
    function: type["Function"], ctx: FunctionCtx, args: Sequence[Any], pinned: list[Tensor], outputs: list[Any]
) -> None:
    """Replaces the outputs with ones that are in the graph."""
    inputs = [argument for argument in args if isinstance(argument, Tensor)]
    node, given = _Node(function, ctx, args, outputs), list(outputs)
    for dirty in ctx.dirty_tensors:
        require(
            _among(dirty, outputs),
            "Some elements marked as dirty during the forward method were not returned as output.",
        )
        check_writable(dirty, next(tensor for tensor in inputs if tensor.requires_grad))
    for i, output in enumerate(outputs):
        if i not in node.tracked and isinstance(output, Tensor) and output.requires_grad:
            outputs[i] = output.detach()
    if not node.tracked:
        return
    joined = [_fresh_output(outputs[i], inputs) for i in node.tracked]
    sources = [as_read_by_write(x) if _among(x, ctx.dirty_tensors) else place for x, place in zip(inputs, pinned)]
    node.input_layouts = [layout_of(tensor) for tensor in node.link(joined, sources)]
    own = {
        id(given[i]): output
        for i, output in zip(node.tracked, joined)
        if not _among(given[i], inputs) or _among(given[i], ctx.dirty_tensors)
    }
    ctx._kept = [
        None
        if tensor is None
        else _Kept(save_strictly(node.name, own[id(tensor)], is_output=True), None)
        if id(tensor) in own
        else _Kept(save_strictly(node.name, tensor, holds_node=not _among(tensor, inputs)), tensor)
        for tensor in ctx.to_save
    ]
    for i, output in zip(node.tracked, joined):
        if _among(given[i], ctx.dirty_tensors):
            rejoin(given[i], with_write(given[i], output))
            given[i].grad = None  # as in PyTorch: what it retained was the old value's
        else:
            outputs[i] = output
            base = base_of(given[i])
            is_alias = base is not given[i] and type(given[i]) is not Tensor  # as each result of a subclass is
            if is_alias or any(base is base_of(tensor) for tensor in inputs):
                _seal_as_view(output, given[i])
    ctx._node = weakref.ref(node)
    ctx.to_save = ctx.dirty_tensors = ctx.non_differentiable = ()


def _record_emulated(function: type["Function"], ctx: FunctionCtx, args: Sequence[Any], outputs: list[Any]) -> None:
    if any(tensor.is_meta for tensor in tensors_in(args)):
        return
    if any(map(is_emulated, ctx.dirty_tensors)):
        refuse(f"mark_dirty() on a {ctx.dirty_tensors[0].dtype} tensor", "return a new tensor")
    is_complex = [isinstance(x, Tensor) and x.is_complex() for x in args]
    ctx._packing = _Packing([*map(wrapper_of, outputs)], [*map(wrapper_of, ctx.to_save)], is_complex)
    plain_args, plain_outputs = [*map(stored, args)], [*map(stored, outputs)]
    known = {id(shown): plain for shown, plain in zip((*outputs, *args), (*plain_outputs, *plain_args))}
    ctx.to_save, ctx.non_differentiable = (
        tuple(known[id(x)] if id(x) in known else stored(x) for x in tensors)
        for tensors in (ctx.to_save, ctx.non_differentiable)
    )
    _record(function, ctx, plain_args, [_pinned(x) for x in plain_args if isinstance(x, Tensor)], plain_outputs)
    outputs[:] = _wrapped(ctx._packing.outputs, plain_outputs)


class Function:
    generate_vmap_rule = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(
            "Legacy autograd function with non-static forward method is deprecated. Call apply() on the class."
        )

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("You must implement the forward function for custom autograd.Function.")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("setup_context is not implemented.")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("You must implement the backward function for custom autograd.Function.")

    vjp = backward

    @staticmethod
    def jvp(ctx: object, *grad_inputs: object) -> object:
        """Never called: `func.jvp` differentiates `backward`."""
        raise NotImplementedError("You must implement the jvp function for custom autograd.Function.")

    @staticmethod
    def vmap(info: object, in_dims: object, *args: object) -> tuple[object, object]:
        raise NotImplementedError("You must implement the vmap function for custom autograd.Function.")

    @classmethod
    @indivisible
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        ctx, takes_context = FunctionCtx(), cls.setup_context is Function.setup_context
        if not takes_context:
            bound = inspect.signature(cls.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        ctx.needs_input_grad = tuple(isinstance(a, Tensor) and a.requires_grad for a in args)
        pinned = [_pinned(a) for a in args if isinstance(a, Tensor)] if needs_grad(*args) else None
        with no_grad(), context.changed(saves=None):
            if takes_context:
                result = cls.forward(ctx, *args, **kwargs)
            else:
                result = cls.forward(*args, **kwargs)
                cls.setup_context(ctx, args, result)
        if pinned is None:
            return result
        outputs = list(result) if isinstance(result, tuple) else [result]
        if any(map(is_emulated, (*args, *outputs, *ctx.to_save))):
            _record_emulated(cls, ctx, args, outputs)
        else:
            _record(cls, ctx, args, pinned, outputs)
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    def fail(*_: Any) -> Any:
        raise RuntimeError("trying to differentiate twice a function that was marked with @once_differentiable")

    @functools.wraps(fn)
    def backward(ctx: Any, *args: Any) -> Any:
        with no_grad():
            results = fn(ctx, *args)

        def guarded(result: Any) -> Any:
            return (
                with_any_gradient("once_differentiable", outside_graph(result), tensors_in(args), fail)
                if isinstance(result, Tensor) and needs_grad(*args)
                else result
            )

        return tuple(map(guarded, results)) if isinstance(results, tuple) else guarded(results)

    return backward


class InplaceFunction(Function):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace
