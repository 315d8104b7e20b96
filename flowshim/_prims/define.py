"""The two ways in which a kernel gets its derivative."""

from collections.abc import Callable, Sequence
from typing import Any

from .._backend import engine
from .._core.autograd.backward import differentiate, grad
from .._core.autograd.derivatives import Derivative, Gradients, derived
from .._core.dtypes import is_float
from .._core.grad_mode import enable_grad
from .._core.primitives import oneflow_records
from .._core.raw import bare, duplicate, needs_grad, untracked
from .._core.state import context
from .._core.tensor import Tensor

Kernel = Callable[..., Tensor]
Rules = Callable[..., Sequence[tuple[Any, ...]]]


def primitive(name: str, kernel: Kernel, rules: Rules, keeps_values: bool = True) -> Kernel:
    """rules(result, *arguments) gives a rule for each input, as derived() takes them.

    OneFlow's own nodes notice no writes and know no hooks. So they serve only in nn.Graph, and for those ops on
    global tensors that keep no values.
    """

    def call(*args: Any) -> Tensor:
        if not needs_grad(*args) or (engine.is_tracing() if keeps_values else oneflow_records(args[0])):
            return kernel(*args)
        value = untracked(kernel, *args)
        if value.requires_grad or any(value is argument for argument in args):  # OneFlow found nothing to do
            value = duplicate(value)
        return derived(name, value, *rules(value, *args))

    return call


def _on_own_leaves(kernel: Kernel, inputs: Sequence[Tensor], places: Sequence[int]) -> tuple[Any, list[Tensor]]:
    leaves = [bare(tensor).requires_grad_(i in places) for i, tensor in enumerate(inputs)]
    with enable_grad():
        return kernel(*leaves), [leaves[place] for place in places]


def _first(result: Any) -> Tensor:
    return result if isinstance(result, Tensor) else result[0]


class _ByOneFlow(Derivative):
    kernel: Kernel
    # OneFlow's node, in a graph of its own: its result, its leaves, and the values that it was made from.
    inner: tuple[Tensor, list[Tensor], list[Tensor]] | None = None

    def compute(self, gradients: Gradients, needed: Sequence[bool], is_owned: bool) -> Gradients:
        if not any(needed):
            return [None] * len(needed)
        given: Any = gradients[:1]
        inputs, kernel, places = [each.read() for each in self.saved], self.kernel, self.places
        if engine.is_grad_enabled():

            def compute(*tracked: Tensor) -> Tensor:
                chosen = dict(zip(places, tracked))
                return _first(kernel(*(chosen.get(i, tensor) for i, tensor in enumerate(inputs))))

            return differentiate(compute, [inputs[place] for place in places], given, record=True)
        if self.inner is not None and all(each.still_has(then) for each, then in zip(self.saved, self.inner[2])):
            result, leaves, _ = self.inner
        else:
            result, leaves = _on_own_leaves(kernel, inputs, places)
        found = iter(grad(_first(result), [x for x, each in zip(leaves, needed) if each], given, retain_graph=True))
        return [next(found) if each else None for each in needed]

    def free(self) -> None:
        super().free()
        self.inner = None


def by_oneflow(name: str, kernel: Kernel, *inputs: Tensor) -> Any:
    """For a kernel whose gradient has kernels that only OneFlow's node can reach. Its first result is differentiable.

    The kernel is run again in the backward pass if that is recorded, or if hooks or writes have moved the inputs.
    """
    if not needs_grad(*inputs) or engine.is_tracing() or not is_float(inputs[0].dtype):
        return kernel(*inputs)
    derivative, places = _ByOneFlow(name), [i for i, tensor in enumerate(inputs) if tensor.requires_grad]
    result, leaves = _on_own_leaves(kernel, inputs, places)
    value = bare(_first(result))
    derivative.link([value], inputs)
    derivative.kernel, derivative.saved = kernel, derivative.keep(inputs, inputs)
    if context.saved_tensor_hooks is None:
        derivative.inner = _first(result), leaves, [each.values() for each in derivative.saved]
    return value if isinstance(result, Tensor) else (value, *map(duplicate, result[1:]))
