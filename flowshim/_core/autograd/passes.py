"""One backward pass. All that it sums belongs to it, so passes can be nested, and run on several threads."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from ... import _native
from ..._backend import engine, graph
from ..errors import require
from ..grad_mode import set_grad_enabled
from ..observers import watching
from ..primitives import bare
from ..state import context, state
from ..tensor import Tensor
from . import schedule
from .accumulation import accumulate, add_to_grad, own_copy
from .derivatives import derivative_of
from .nodes import name_of, spread
from .notes import Notes, notes_of, through_hooks
from .saved import raise_freed

Gradients = list[Tensor | None]
_Gradient = TypeVar("_Gradient", Tensor, Tensor | None)
_numbers = itertools.count()


def _plain(gradient: _Gradient) -> _Gradient:
    """Derivatives are not for a subclass to override."""
    if gradient is None or type(gradient) is Tensor or gradient.is_sparse:
        return gradient
    return gradient.as_subclass(Tensor) if engine.is_grad_enabled() else bare(gradient)


def _replaced(old: Gradients, new: Sequence[Tensor | None] | None) -> Gradients:
    if new is None:
        return old
    require(
        len(new) == len(old),
        f"hook has returned an incorrect number of values (got {len(new)}, but expected {len(old)})",
    )
    for before, after in zip(old, new):
        if after is not None and before is not None:
            require(
                after.shape == before.shape and after.dtype is before.dtype,
                "hook has changed the size or type of value",
            )
    return [_plain(gradient) for gradient in new]


def _copies(gradients: Gradients) -> Gradients:
    return [None if gradient is None else own_copy(gradient) for gradient in gradients]


def _run_foreign_node(node: int, gradients: Gradients, needed: list[bool]) -> Gradients:
    """A kernel's, or one that OneFlow's own functions made."""
    dense = [None if gradient is None else gradient.to_dense() for gradient in gradients]
    if _native.plugin is not None:
        return list(_native.plugin.run_foreign_node(node, dense, needed))
    if graph.was_dropped(node):
        raise_freed()
    if all(gradient is None for gradient in dense):
        return [None] * len(needed)
    return graph.run_stock_node(node, dense, engine.is_grad_enabled())


class Pass:
    def __init__(self, retain_graph: bool, create_graph: bool, accumulates: bool) -> None:
        self.retain_graph, self.create_graph = bool(retain_graph), bool(create_graph)
        self.accumulates = accumulates  # into `.grad`; otherwise the gradients are returned
        self.finds_anomalies = state.finds_anomalies and state.anomalies_include_nan
        self.number = next(_numbers)
        self.afterwards: list[Callable[[], None]] = []
        self.roots: list[graph.Edge] = []
        self.targets: set[int] | None = None  # only what leads to these nodes is run
        self._captures: dict[int, list[tuple[int, int]]] = {}  # node -> its outputs, and their places in the result
        self._captured: Gradients = []

    def run(self, roots: list[graph.Edge], seeds: list[Tensor], targets: list[graph.Edge] | None = None) -> Gradients:
        self.roots, self.targets = roots, None if targets is None else {edge.node for edge in targets}
        if targets is not None and not self.accumulates:
            self._captured = [None] * len(targets)
            for place, edge in enumerate(targets):
                self._captures.setdefault(edge.node, []).append((edge.output, place))
        run_pass = schedule.run_pass if _native.plugin is None else _native.plugin.run_pass
        inside = context.changed(
            autocast={}, function_modes=watching.observers, saves=None, passes=(*context.passes, self)
        )
        with inside, set_grad_enabled(self.create_graph):
            self._show_to_pruned_root(seeds)
            run_pass(self, roots, [_plain(seed) for seed in seeds], self.targets)
            for callback in self.afterwards:
                callback()
        self.afterwards = []
        return self._captured

    def _show_to_pruned_root(self, seeds: list[Tensor]) -> None:
        """In PyTorch, the hooks of a lone output see its gradient even if it leads to none of the inputs."""
        if self.targets is None or len(self.roots) != 1 or (notes := notes_of(self.roots[0].node)) is None:
            return
        if (notes.tensor_hooks or notes.retaining) and not schedule.reachable(self.roots, self.targets):
            gradients: Gradients = [None] * graph.output_count(self.roots[0].node)
            gradients[self.roots[0].output] = seeds[0]
            self._show_to_tensors(notes, gradients, is_owned=False)

    def add(self, total: Tensor, gradient: Tensor) -> Tensor:
        return gradient + total if total.is_sparse and not gradient.is_sparse else total + gradient

    def visit(self, node: int, gradients: Gradients, needed: list[bool], is_owned: bool) -> Gradients:
        notes = notes_of(node)
        leads_on = any(needed)
        if leads_on:  # as in PyTorch, grad() then gives what the tensor's hooks are about to see
            self._capture(node, gradients, is_owned=False)
        if notes is not None:
            is_owned = self._show_to_tensors(notes, gradients, is_owned)
        if not leads_on:
            self._capture(node, gradients, is_owned)
        if not leads_on and not self.accumulates:  # backward(inputs=...) runs the nodes of its inputs too
            return [None] * len(needed)
        if notes is not None and (notes.before or notes.after):
            gradients, is_owned = _copies(gradients), False
            for hook in list(notes.before.values()):
                gradients = _replaced(gradients, hook(tuple(gradients)))
        results = self._differentiate(node, notes, gradients, needed, is_owned)
        if self.finds_anomalies:
            for i, result in enumerate(results):
                if result is not None and result.isnan().to_dense().any():
                    raise RuntimeError(f"Function '{name_of(node)}' returned nan values in its {i}th output.")
        for hook in list(notes.after.values()) if notes is not None else ():
            shown, places = spread(node, _copies(results))
            changed = _replaced(shown, hook(tuple(shown), tuple(gradients)))
            results = [changed[place] for place in places]
        return results

    def _capture(self, node: int, gradients: Gradients, is_owned: bool) -> None:
        for output, place in self._captures.get(node, ()):
            if (gradient := gradients[output]) is not None:
                self._captured[place], is_owned = own_copy(gradient, is_owned), False

    def _show_to_tensors(self, notes: Notes, gradients: Gradients, is_owned: bool) -> bool:
        for output, hooks in list(notes.tensor_hooks.items()):
            if hooks:
                gradient = gradients[output]
                gradients[output] = _plain(
                    through_hooks(hooks, None if gradient is None else own_copy(gradient, is_owned))
                )
                is_owned = False
        for output, reference in list(notes.retaining.items()):
            if (tensor := reference()) is not None and (gradient := gradients[output]) is not None:
                add_to_grad(tensor, gradient, is_owned=False, in_place=False)
        return is_owned

    def _differentiate(
        self, node: int, notes: Notes | None, gradients: Gradients, needed: list[bool], is_owned: bool
    ) -> Gradients:
        if not needed:
            accumulate(node, notes, gradients[0], is_owned)
            return []
        derivative = derivative_of(node)
        if derivative is None:
            return _run_foreign_node(node, gradients, needed) if any(needed) else [None] * len(needed)
        results = derivative.run(gradients, needed, is_owned)
        if not self.retain_graph:
            derivative.free()
        return [_plain(result) for result in results]
