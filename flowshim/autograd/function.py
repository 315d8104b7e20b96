"""autograd.Function. The context is a plain Python object: OneFlow's own drops a reference at each read."""

import functools
from collections.abc import Callable
from typing import Any

from .._core import history
from .._core.dtypes import is_float
from .._core.errors import require
from .._core.grad_mode import is_grad_enabled, no_grad
from .._core.memory import mark_borrowed, memory_of
from .._core.primitives import bare, needs_grad, with_gradient
from .._core.state import state
from .._core.tensor import Tensor
from .._core.writes import write


class FunctionCtx:
    needs_input_grad: tuple[bool, ...] = ()
    materialize_grads = True
    to_save: tuple[Any, ...] = ()
    dirty_tensors: tuple[Tensor, ...] = ()
    non_differentiable: tuple[Tensor, ...] = ()
    _memories: tuple[Any, ...] = ()
    _saved_at = 0
    _freed = False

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
        """OneFlow always gives zeros for an unused output, which a backward that expects None takes as well."""
        self.materialize_grads = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        require(
            not self._freed,
            "Trying to backward through the graph a second time. Specify retain_graph=True the first time.",
        )
        if any(memory.written > self._saved_at for memory in self._memories):
            raise history.modified_error("an autograd.Function")
        return self.to_save

    saved_variables = saved_tensors


BackwardCFunction = FunctionCtx


class _Node:
    """One call of a Function, as its backward pass needs it. It holds no tensor that leads back to itself."""

    def __init__(self, function: Any, context: FunctionCtx, args: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        self.function, self.context = function, context
        self.is_tensor = [isinstance(argument, Tensor) for argument in args]
        self.tracked = [
            i
            for i, output in enumerate(outputs)
            if isinstance(output, Tensor) and is_float(output.dtype) and not _among(output, context.non_differentiable)
        ]
        self.blanks = [
            (x.shape, x.dtype, x.device) if isinstance(x, Tensor) and i not in self.tracked else None
            for i, x in enumerate(outputs)
        ]
        # For a second derivative, saved outputs must be joined to the inputs again.
        self.saved_outputs = {
            slot: place
            for slot, saved in enumerate(context.to_save)
            for place, i in enumerate(self.tracked)
            if saved is outputs[i] and not _among(saved, args)
        }
        self.values = [outputs[i] for i in self.tracked] if self.saved_outputs else []

    def join(self, values: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
        joined = with_gradient(
            self.function.__name__,
            tuple(map(bare, values)),
            inputs,
            self.backward,
            inputs if self.saved_outputs else (),
        )
        return [joined] if isinstance(joined, Tensor) else list(joined)

    def backward(self, *given: Tensor) -> list[Any]:
        context, name, saved = self.context, self.function.__name__, self.context.to_save
        gradients: list[Any] = [
            given[0].new_zeros(blank[0], dtype=blank[1], device=blank[2])
            if blank and context.materialize_grads
            else None
            for blank in self.blanks
        ]
        for i, gradient in zip(self.tracked, given):
            gradients[i] = gradient.clone()  # users write to it, and other nodes may hold the same one
        if self.saved_outputs and is_grad_enabled():
            joined = self.join(self.values, list(given[len(self.tracked) :]))
            context.to_save = tuple(
                joined[self.saved_outputs[i]] if i in self.saved_outputs else t for i, t in enumerate(saved)
            )
        try:
            results = self.function.backward(context, *gradients)
        finally:
            context.to_save = saved
        if state.passes and not state.passes[-1].retain_graph and saved:
            context.to_save, context._freed, self.values = (), True, []
        results = list(results) if isinstance(results, (tuple, list)) else [results]
        count = len(self.is_tensor)
        if len(results) < count or any(extra is not None for extra in results[count:]):
            raise RuntimeError(
                f"function {name}Backward returned an incorrect number of gradients "
                f"(expected {count}, got {len(results)})"
            )
        return [result for result, is_tensor in zip(results, self.is_tensor) if is_tensor]


def _among(tensor: Any, others: Any) -> bool:
    return any(tensor is other for other in others)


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

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        context = FunctionCtx()
        context.needs_input_grad = tuple(isinstance(a, Tensor) and a.requires_grad for a in args)
        with no_grad():
            if cls.setup_context is Function.setup_context:
                result = cls.forward(context, *args, **kwargs)
            else:
                result = cls.forward(*args, **kwargs)
                cls.setup_context(context, args, result)
        context._saved_at = state.clock
        context._memories = tuple(
            memory_of(t) for t in context.to_save if t is not None and not _among(t, context.dirty_tensors)
        )
        inputs = [argument for argument in args if isinstance(argument, Tensor)]
        if not needs_grad(*inputs):
            return result
        outputs = list(result) if isinstance(result, tuple) else [result]
        node = _Node(cls, context, args, tuple(outputs))
        if not node.tracked:
            return result
        joined = node.join([outputs[i] for i in node.tracked], inputs)
        history.record(cls.__name__, joined, inputs, (), ())
        for i, output in zip(node.tracked, joined):
            source = outputs[i]
            if _among(source, context.dirty_tensors):
                _rejoin(source, output, context)
                continue
            outputs[i] = output
            if _among(source, inputs) or source._base is not None or source._borrowed:
                mark_borrowed(output, source)
            else:
                output._memory = memory_of(source)
        context.dirty_tensors = context.non_differentiable = ()
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def _rejoin(dirty: Tensor, output: Tensor, context: FunctionCtx) -> None:
    """An input that forward() changed in place now is the Function's output."""
    kept = mark_borrowed(bare(dirty), dirty).clone()
    context.to_save = tuple(kept if saved is dirty else saved for saved in context.to_save)
    write(dirty, output)


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    def fail(*_: Any) -> Any:
        raise RuntimeError("trying to differentiate twice a function that was marked with @once_differentiable")

    @functools.wraps(fn)
    def backward(ctx: Any, *args: Any) -> Any:
        with no_grad():
            results = fn(ctx, *args)

        def guarded(result: Any) -> Any:
            return (
                with_gradient("once_differentiable", bare(result), args, fail)
                if isinstance(result, Tensor) and needs_grad(*args)
                else result
            )

        return tuple(map(guarded, results)) if isinstance(results, tuple) else guarded(results)

    return backward


class InplaceFunction(Function):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace
