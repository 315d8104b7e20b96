"""Trading time for memory: a part of the model is run again in the backward pass instead of being recorded."""

import contextlib
import functools
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import flowshim as fs
from flowshim._backend import engine
from flowshim._core.autograd.flags import EarlierFlags
from flowshim._core.autograd.saved import Saved, save_strictly
from flowshim._core.generator import default_generator, gpu_generators
from flowshim._core.state import context
from flowshim._core.tensor import Tensor
from flowshim._core.transforms import Transform
from flowshim.utils._pytree import tree_leaves

__all__ = [
    "CheckpointError", "CheckpointFunction", "checkpoint", "checkpoint_sequential", "detach_variable",
    "noop_context_fn", "set_checkpoint_early_stop",
]  # fmt: skip

_MODES = ("autocast", "default_device", "function_modes", "overrides_off")
_early_stop: bool | None = None


class CheckpointError(RuntimeError):
    pass


def noop_context_fn() -> tuple[contextlib.AbstractContextManager[None], ...]:
    return contextlib.nullcontext(), contextlib.nullcontext()


@contextlib.contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    global _early_stop
    outer, _early_stop = _early_stop, enable
    try:
        yield
    finally:
        _early_stop = outer


def detach_variable(inputs: tuple) -> tuple:
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)


def check_backward_validity(inputs: Iterable[object]) -> None:
    if not any(isinstance(value, Tensor) and value.requires_grad for value in inputs):
        warnings.warn("None of the inputs have requires_grad=True. Gradients will be None", stacklevel=2)


def get_device_states(*args: object) -> tuple[list[int], list[Tensor]]:
    """The GPUs that hold the arguments, and the state of each one's generator."""
    devices = [leaf.get_device() for leaf in tree_leaves(args) if isinstance(leaf, Tensor) and leaf.is_cuda]
    return devices, [fs.cuda.get_rng_state(device) for device in devices]


def set_device_states(devices: Iterable[int], states: Iterable[Tensor], *, device_type: str | None = None) -> None:
    for device, state in zip(devices, states):
        fs.cuda.set_rng_state(state, device)


class _Surroundings:
    """What it takes to repeat a call exactly: the modes, and the state of the generators."""

    def __init__(self, same_random: bool) -> None:
        self.modes = {name: getattr(context, name) for name in _MODES}
        self.random = self._random_state() if same_random else None

    @staticmethod
    def _random_state() -> list[Tensor]:
        return [generator.get_state() for generator in (default_generator, *gpu_generators)]

    @staticmethod
    def _set_random_state(states: list[Tensor] | None) -> None:
        for generator, state in zip((default_generator, *gpu_generators), states or ()):
            generator.set_state(state)

    @contextlib.contextmanager
    def as_before(self) -> Iterator[None]:
        now = self.random and self._random_state()
        self._set_random_state(self.random)
        try:
            with fs.enable_grad(), context.changed(saves=None, **self.modes):
                yield
        finally:
            self._set_random_state(now)


class CheckpointFunction(fs.autograd.Function):
    """use_reentrant=True: one node, whose backward runs the function again and a whole pass through it."""

    @staticmethod
    def forward(ctx: Any, run_function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        ctx.run_function, ctx.surroundings = run_function, _Surroundings(preserve_rng_state)
        ctx.others = {i: value for i, value in enumerate(args) if not isinstance(value, Tensor)}
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in args))
        return run_function(*args)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple:
        if context.passes and context.passes[-1].targets is not None:
            raise RuntimeError(
                "When use_reentrant=True, torch.utils.checkpoint is incompatible with .grad() or passing an `inputs` "
                "parameter to .backward(). Use use_reentrant=False."
            )
        inputs = detach_variable(tuple(ctx.others.get(i, tensor) for i, tensor in enumerate(ctx.saved_tensors)))
        with ctx.surroundings.as_before():
            result = ctx.run_function(*inputs)
        outputs = (result,) if isinstance(result, Tensor) else result
        pairs = [(y, grad) for y, grad in zip(outputs, grads) if isinstance(y, Tensor) and y.requires_grad]
        if not pairs:
            raise RuntimeError("none of output has requires_grad=True, this checkpoint() is not necessary")
        fs.autograd.backward(*zip(*pairs))
        return None, None, *(x.grad if isinstance(x, Tensor) else None for x in inputs)


class _Enough(BaseException):
    """All that the first run saved has been made again. No Exception, so that the function cannot catch it."""


class _Promise:
    """Stands in the graph for a saved tensor. The node's end is its end, and frees what was made again for it."""

    def __init__(self, segment: "_Segment", values: Tensor) -> None:
        self.segment, self.facts = segment, (values.shape, values.dtype)
        self.remade: Saved | None = None

    def __call__(self) -> Tensor:
        remade = self.remade or self.segment.run_again()[id(self)]
        return remade.values()


class _Segment:
    """use_reentrant=False: the function is recorded as ever, but what its nodes save is left to be made again."""

    def __init__(self, function: Callable[..., Any], args: tuple, kwargs: dict, surroundings: _Surroundings) -> None:
        self.function, self.kwargs, self.surroundings = function, kwargs, surroundings
        # Through the hooks of an outer checkpoint, if there is one.
        self.saved = {i: save_strictly("checkpoint", x, holds_node=True) for i, x in enumerate(args) if _is_plain(x)}
        self.args = [None if i in self.saved and self.saved[i].is_with_hooks else x for i, x in enumerate(args)]
        self.promises: list[weakref.ref[_Promise]] = []
        self.second_context: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        self.stops_early = self.is_complete = False
        self.flags: EarlierFlags | None = None

    def store(self, saved: Saved, may_change: bool) -> _Promise:
        promise = _Promise(self, saved.values())
        self.promises.append(weakref.ref(promise))
        return promise

    def run_again(self) -> dict[int, Saved]:
        args = list(self.args)
        for i, saved in self.saved.items():
            saved.check()
            args[i] = saved.in_graph() if args[i] is None else args[i]
        collector = _Collector(len(self.promises) if self.stops_early or not self.is_complete else None)
        with self.surroundings.as_before(), context.changed(saved_tensor_hooks=collector), self.second_context:
            with self.flags.restored() if self.flags else contextlib.nullcontext(), contextlib.suppress(_Enough):
                self.function(*args, **self.kwargs)
        if len(collector.saves) != len(self.promises):
            raise CheckpointError(
                "torch.utils.checkpoint: the function saved another number of tensors when it was run again"
            )
        found = {}
        for reference, (saved, facts) in zip(self.promises, collector.saves):
            if (promise := reference()) is not None:
                if facts != promise.facts:
                    raise CheckpointError(
                        f"torch.utils.checkpoint: a tensor that was {promise.facts} is {facts} in the second run"
                    )
                found[id(promise)] = saved
                promise.remade = saved if context.passes else None
        if context.passes:
            context.passes[-1].afterwards.append(self._forget)
        return found

    def _forget(self) -> None:
        for reference in self.promises:
            if (promise := reference()) is not None:
                promise.remade = None


def _is_plain(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_sparse


class _Collector:
    def __init__(self, enough: int | None) -> None:
        self.enough = enough
        self.saves: list[tuple[Saved, tuple]] = []

    def store(self, saved: Saved, may_change: bool) -> None:
        values = saved.values()
        self.saves.append((saved, (values.shape, values.dtype)))
        if len(self.saves) == self.enough:
            raise _Enough


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Any = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    if not fs.is_grad_enabled() or engine.is_tracing():
        return function(*args, **kwargs)
    # PyTorch's reentrant form takes no keyword arguments. Earlier releases of flowshim did, and sent gradients to them.
    if use_reentrant is not False and not kwargs and context_fn in (None, noop_context_fn):
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    if any(isinstance(mode, Transform) for mode in context.function_modes):  # a second run would be outside it
        return function(*args, **kwargs)
    segment = _Segment(function, args, kwargs, _Surroundings(preserve_rng_state))
    first_context, segment.second_context = (context_fn or noop_context_fn)()
    segment.stops_early = early_stop if _early_stop is None else _early_stop
    with context.changed(saved_tensor_hooks=segment), first_context:
        result = function(*args, **kwargs)
    segment.is_complete, segment.flags = True, EarlierFlags()
    return result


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
