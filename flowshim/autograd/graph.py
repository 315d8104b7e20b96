"""torch.autograd.graph: nodes, hooks on saved tensors, and hooks on several gradients at once."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .._backend import graph
from .._core.autograd.backward import GradientEdge
from .._core.autograd.nodes import Node, node_at
from .._core.autograd.notes import RemovableHandle, ensure_node
from .._core.autograd.saved import Saved
from .._core.autograd.schedule import reachable
from .._core.autograd.views import in_graph, is_dead_end
from .._core.errors import require
from .._core.grad_mode import no_grad
from .._core.memory import alias
from .._core.state import context
from .._core.tensor import Tensor
from .._core.writes import note_write

__all__ = [
    "GradientEdge", "Node", "disable_saved_tensors_hooks", "get_gradient_edge", "increment_version",
    "register_multi_grad_hook", "save_on_cpu", "saved_tensors_hooks",
]  # fmt: skip


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    require(
        tensor.requires_grad, "It is not possible to get the gradient edge for a Tensor that does not require gradients"
    )
    placed = in_graph(tensor)
    edge = ensure_node(placed)
    return GradientEdge(node_at(edge), edge.output)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    for each in [tensor] if isinstance(tensor, Tensor) else tensor:
        note_write(each)


class saved_tensors_hooks:
    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._entered: list[contextlib.AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        require(context.why_no_hooks is None, str(context.why_no_hooks))
        self._entered.append(context.changed(saved_tensor_hooks=self))
        self._entered[-1].__enter__()

    def __exit__(self, *_: object) -> None:
        self._entered.pop().__exit__(None, None, None)

    def store(self, saved: Saved, may_change: bool) -> Callable[[], Tensor]:
        with no_grad(), context.changed(saved_tensor_hooks=None, saves=None):
            packed = self.pack_hook(saved.values().clone() if may_change else alias(saved.values()))
        return functools.partial(self._unpack, packed)

    def _unpack(self, packed: object) -> Tensor:
        with no_grad(), context.changed(saved_tensor_hooks=None, saves=None):
            tensor = self.unpack_hook(packed)
        require(
            isinstance(tensor, Tensor),
            f"Output of saved tensor unpack_hook expected to be a Tensor but got {type(tensor)}",
            TypeError,
        )
        return tensor


class save_on_cpu(saved_tensors_hooks):
    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda tensor: (tensor.device, tensor.cpu()), lambda packed: packed[1].to(packed[0]))


@contextlib.contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    require(context.saved_tensor_hooks is None, error_message)
    with context.changed(why_no_hooks=error_message):
        yield


class _Handles(RemovableHandle):
    def __init__(self, handles: Sequence[RemovableHandle]) -> None:
        self.handles = handles

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: str = "all"
) -> RemovableHandle:
    require(mode in ("all", "any"), f"Expects mode to be one of ('all', 'any') but got {mode}", ValueError)
    live = {i: x for i, x in enumerate(tensors) if x.requires_grad and not is_dead_end(x)}
    tracked = {i: ensure_node(in_graph(tensor)).node for i, tensor in live.items()}
    outputs = [graph.first_output(node) for node in tracked.values()]
    count = len(tensors)
    arrived: dict[int, dict[int, Tensor | None]] = {}  # for each pass

    def notice(place: int, gradient: Tensor | None) -> None:
        current = context.passes[-1]
        if current.number not in arrived:
            current.afterwards.append(functools.partial(arrived.pop, current.number))  # type: ignore[arg-type]
        seen = arrived.setdefault(current.number, {})
        seen[place] = gradient
        if mode == "any":
            if len(seen) == 1:
                fn(gradient)
            return
        reached = {graph.first_output(node) for node in reachable(current.roots, current.targets)}
        if len(seen) == sum(output in reached for output in outputs):
            fn([seen.get(i) for i in range(count)])

    return _Handles([tensors[i].register_hook(functools.partial(notice, i)) for i in tracked])
