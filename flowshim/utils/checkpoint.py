"""Trading time for memory: a part of the model is run again in the backward pass instead of being recorded."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import flowshim as fs
from flowshim._backend import engine
from flowshim._core.errors import refuse
from flowshim._core.state import state
from flowshim._core.tensor import Tensor

__all__ = ["checkpoint", "checkpoint_sequential", "detach_variable"]


def _map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        mapped = {key: _map_tensors(function, item) for key, item in value.items()}
        return (
            value
            if all(mapped[key] is value[key] for key in value)
            else type(value)(**mapped)
            if type(value) is not dict
            else mapped
        )
    if isinstance(value, (list, tuple)):
        items = [_map_tensors(function, item) for item in value]
        if any(new is not old for new, old in zip(items, value)):
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def _tensors(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _map_tensors(lambda tensor: found.append(tensor) or tensor, value)  # type: ignore[func-returns-value]
    return found


def _refilled(value: Any, tensors: Any) -> Any:
    remaining = iter(tensors)
    return _map_tensors(lambda _: next(remaining), value)


def detach_variable(inputs: tuple) -> tuple:
    return _map_tensors(lambda tensor: tensor.detach().requires_grad_(tensor.requires_grad), inputs)


class _Segment:
    """A call, and what is needed to repeat it exactly."""

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[tuple, dict], same_random: bool, contexts: Any
    ) -> None:
        self.function = function
        self.arguments = arguments
        self.autocast = dict(state.autocast)
        self.random = self._random_state() if same_random else None
        self.first_context, self.second_context = contexts
        self.result: Any = None

    def _random_state(self) -> tuple:
        on_gpu = any(tensor.is_cuda for tensor in _tensors(self.arguments))
        return fs.get_rng_state(), fs.cuda.get_rng_state() if on_gpu else None

    def _enter(self, random: tuple | None, autocast: dict) -> None:
        state.autocast = autocast
        state.refresh()
        if random is not None:
            fs.set_rng_state(random[0])
            if random[1] is not None:
                fs.cuda.set_rng_state(random[1])

    @contextlib.contextmanager
    def as_before(self) -> Iterator[None]:
        now = self.random and self._random_state(), state.autocast
        self._enter(self.random, self.autocast)
        try:
            with fs.enable_grad(), self.second_context:
                yield
        finally:
            self._enter(*now)

    def run(self, inputs: Any) -> Any:
        args, kwargs = _refilled(self.arguments, inputs)
        return self.function(*args, **kwargs)


class CheckpointFunction(fs.autograd.Function):
    @staticmethod
    def forward(ctx: Any, segment: _Segment, anchor: Tensor, *inputs: Tensor) -> tuple:
        ctx.segment = segment
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        with segment.first_context:
            segment.result = segment.run(inputs)
        return tuple(_tensors(segment.result))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple:
        if not state.passes[-1].accumulates or fs.is_grad_enabled():
            refuse("autograd.grad, inputs= or create_graph through a checkpoint", "call the function directly there")
        inputs = detach_variable(tuple(ctx.saved_tensors))
        with ctx.segment.as_before():
            outputs = _tensors(ctx.segment.run(inputs))
        if len(outputs) != len(grads):
            raise RuntimeError("a checkpointed function returned other tensors when it was run again")
        pairs = [(output, grad) for output, grad in zip(outputs, grads) if output.requires_grad and grad is not None]
        if pairs:
            # The function may have used a tensor from outside, whose part of the graph is needed again.
            fs.autograd.backward(*zip(*pairs), retain_graph=True)
        return None, None, *(tensor.grad if tensor.requires_grad else None for tensor in inputs)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Any = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    if not fs.is_grad_enabled() or engine.is_tracing():
        return function(*args, **kwargs)
    contexts = context_fn() if context_fn else (contextlib.nullcontext(), contextlib.nullcontext())
    segment = _Segment(function, (args, kwargs), preserve_rng_state, contexts)
    # Without use_reentrant, the function's own parameters get gradients even if no argument needs one.
    anchor = fs.zeros(1, requires_grad=use_reentrant is False)
    outputs = CheckpointFunction.apply(segment, anchor, *_tensors((args, kwargs)))
    result, segment.result = segment.result, None
    return _refilled(result, outputs)


def checkpoint_sequential(
    functions: Any, segments: int, input: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> Any:
    layers = list(functions)
    size = len(layers) // segments

    def run(part: list, x: Any) -> Any:
        for layer in part:
            x = layer(x)
        return x

    for i in range(segments - 1):
        input = checkpoint(
            functools.partial(run, layers[i * size : (i + 1) * size]), input, use_reentrant=use_reentrant, **kwargs
        )
    return run(layers[(segments - 1) * size :], input)
