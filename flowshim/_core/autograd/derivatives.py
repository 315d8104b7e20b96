"""Nodes whose derivative is written in Python."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ... import _native
from ..._backend import engine, graph
from ..arguments import Shape
from ..devices import place_of
from ..dtypes import DType, is_float
from ..errors import refuse
from ..raw import bare, filled, needs_grad
from ..state import context
from ..tensor import Tensor
from .guards import ALIKE_WHEN_RECORDED, RereadGuard
from .notes import ensure_node
from .saved import Saved, raise_freed, save, settle

Gradients = Sequence[Tensor | None]
Layout = tuple[Shape, DType, dict[str, Any]]
_NODE_NAME = "flowshim"

sequence = itertools.count()  # shared with the plugin. As in PyTorch, later nodes run first
_DERIVATIVES: weakref.WeakValueDictionary[int, "Derivative"] = weakref.WeakValueDictionary()


def layout_of(tensor: Tensor) -> Layout:
    return tensor.shape, tensor.dtype, place_of(tensor)


def zeros(layout: Layout) -> Tensor:
    shape, dtype, place = layout
    return filled(shape, 0, dtype, place)


class Derivative:
    """It must hold tensors only as Saved: a tensor keeps its node alive, and the collector cannot see that."""

    is_freed = False
    is_ours = True  # or else the program has written it, and it is the same on PyTorch
    saved: Sequence[Any] = ()  # each a Saved, or anything that is no tensor
    input_layouts: Sequence[Layout] = ()  # for a derivative that may give None
    dead_ends: Sequence[int] = ()  # of `places`: inputs that require a gradient, and pass none on
    when_recorded: Callable[[Tensor], Tensor] | None = None  # is applied to the gradients that it is given

    def __init__(self, name: str) -> None:
        self.name, self.is_repeatable = name, context.is_repeatable

    def link(self, outputs: Sequence[Tensor], inputs: Sequence[object]) -> list[Tensor]:
        """Joins fresh outputs to the graph, and returns the inputs that require a gradient."""
        self.sequence, self.arity = next(sequence), len(inputs)
        self.places = [i for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad]
        tracked: list[Any] = [inputs[i] for i in self.places]
        for i, tensor in enumerate(tracked):
            if tensor._state is not None and tensor._state.base is not None:
                tracked[i] = tensor._in_graph()
                if tracked[i] is not tensor:
                    self.dead_ends = (*self.dead_ends, self.places[i])
        if any(tensor._is_stand_in and not tensor.is_sparse for tensor in tracked):
            refuse(f"the gradient of {self.name} for this kind of tensor", "it is defined for plain ones only")
        self.wanted = [(tensor.shape, tensor.dtype) for tensor in tracked]
        if engine.is_tracing():
            graph.add_node(self.name, self, outputs, tracked)
        elif _native.plugin is not None:
            _native.plugin.add_python_node(self, outputs, tracked)
        else:
            for tensor in tracked:
                ensure_node(tensor)
            graph.add_node(_NODE_NAME, self, outputs, tracked)
        _DERIVATIVES[graph.node_of(outputs[0])] = self
        for output in outputs:
            if output._state is not None:
                output._state.base = output._state.route = output._state.sealed = None
        return tracked

    def keep(self, values: Sequence[Any], attached: Sequence[Tensor]) -> list[Any]:
        return [
            save(self.name, x, not any(x is other for other in attached)) if isinstance(x, Tensor) else x
            for x in values
        ]

    def compute(self, gradients: Gradients, needed: Sequence[bool], is_owned: bool) -> Gradients:
        """One result for each input that requires a gradient. `is_owned`: the first gradient may be written to."""
        raise NotImplementedError

    def free(self) -> None:
        if not self.is_repeatable and any(isinstance(each, Saved) for each in self.saved):
            self.saved, self.is_freed = (), True

    def run(self, gradients: Gradients, needed: Sequence[bool], is_owned: bool = False) -> list[Tensor | None]:
        if self.is_freed:
            raise_freed()
        if not any(gradient is not None for gradient in gradients):
            return [None] * len(needed)
        if self.dead_ends:
            needed = [is_needed and place not in self.dead_ends for is_needed, place in zip(needed, self.places)]
        if self.when_recorded is not None and engine.is_grad_enabled():
            gradients = [x if x is None else self.when_recorded(x.to_dense()) for x in gradients]
        outer, saves = context.saves, []  # type: ignore[var-annotated]
        context.saves = saves
        try:
            results = self.fitted(
                self.compute([x if x is None else x.to_dense() for x in gradients], needed, is_owned), needed
            )
        finally:
            context.saves = outer
        if saves:
            settle(self.name, saves, None, [each._values for each in saves], ())
            guards = [guard for each in self.saved if type(each) is Saved for guard in each.guards]
            for each in saves:
                each.guards = guards
        if self.is_ours and engine.is_grad_enabled():
            reads = [(each.op, each.visible) for each in self.saved if type(each) is Saved and each.visible is not None]
            return guard_recorded(reads, results)
        return results

    def fitted(self, results: Gradients, needed: Sequence[bool]) -> list[Tensor | None]:
        fitted: list[Tensor | None] = []
        for result, is_needed, (shape, dtype) in zip(results, needed, self.wanted):
            if result is not None and is_needed and result.shape != shape:
                result = result.sum_to_size(shape)
            fitted.append(
                None if result is None or not is_needed else result if result.dtype is dtype else result.to(dtype)
            )
        return fitted

    def __call__(self, _: object, *gradients: Tensor) -> tuple[Tensor, ...]:
        """For OneFlow's own pass, which knows only dense gradients."""
        results = self.run(gradients, [True] * len(self.wanted))
        return tuple(zeros(self.input_layouts[i]) if x is None else x.to_dense() for i, x in enumerate(results))


def derivative_of(node: int) -> Derivative | None:
    # One may outlive its node, in a traceback, and the address be used again.
    found = _DERIVATIVES.get(node)
    return found if found is not None and graph.name_of(node).startswith(_NODE_NAME) else None


def _read(saved: Sequence[Any]) -> list[Any]:
    return [each.read() if type(each) is Saved else each for each in saved]


class _ForEachInput(Derivative):
    rules: list[tuple[Callable[..., Tensor], int, int]]  # and which part of `saved` each reads

    def compute(self, gradients: Gradients, needed: Sequence[bool], is_owned: bool) -> Gradients:
        return [
            rule(gradients[0], *_read(self.saved[start:end])) if is_needed else None
            for (rule, start, end), is_needed in zip(self.rules, needed)
        ]


def derived(name: str, value: Tensor, *rules: tuple[Any, ...]) -> Tensor:
    """Joins a fresh result to its inputs. Each rule is (input, function, *kept), for function(gradient, *kept).

    Only the rules of inputs that require a gradient keep anything, and only those that a pass needs are run.
    """
    derivative = _ForEachInput(name)
    attached = [value, *derivative.link([value], [rule[0] for rule in rules])]
    derivative.rules, saved = [], []  # type: ignore[var-annotated]
    for place in derivative.places:
        _, function, *kept = rules[place][: 2 if place in derivative.dead_ends else None]
        derivative.rules.append((function, len(saved), len(saved) + len(kept)))
        saved += derivative.keep(kept, attached)
    derivative.saved = saved
    return value


def guard_recorded(reads: Sequence[tuple[str, Tensor]], gradients: Gradients) -> list[Tensor | None]:
    """The recorded gradients of a node, which has read these tensors that these ops saved. See guards.py."""
    guards = [
        RereadGuard(op, tensor)
        for op, tensor in reads
        if is_float(tensor.dtype) and op.rpartition(".")[2].strip("_") not in ALIKE_WHEN_RECORDED
    ]

    def checked(gradient: Tensor) -> Tensor:
        for guard in guards:
            guard.check()
        return gradient

    return [
        derived("alias", bare(x), (x, checked))
        if guards and x is not None and x.requires_grad and not x.is_sparse
        else x
        for x in gradients
    ]


class _Joint(Derivative):
    backward: Callable[..., Any]
    output_layouts: Sequence[Layout]

    def compute(self, gradients: Gradients, needed: Sequence[bool], is_owned: bool) -> Gradients:
        given = [zeros(self.output_layouts[i]) if x is None else x for i, x in enumerate(gradients)]
        found = self.backward(*given, *_read(self.saved))
        results = found if isinstance(found, (tuple, list)) else (found,)
        return [
            zeros(layout) if results[place] is None and is_needed else results[place]
            for place, layout, is_needed in zip(self.places, self.input_layouts, needed)
        ]


def with_gradient(
    name: str, value: Any, inputs: Sequence[Any], backward: Callable[..., Any], saved: Sequence[Tensor] = ()
) -> Any:
    """Joins a fresh result, or a tuple of them, to its inputs.

    backward(*output_gradients, *saved) returns one gradient for each input, or None for zeros. It must hold no tensor
    in its closure: an in-place op may make that object stand for another value. Written with differentiable
    ops on the saved inputs, it gives higher derivatives too.
    """
    if not needs_grad(*inputs):
        return value
    outputs = value if isinstance(value, tuple) else (value,)
    derivative = _Joint(name)
    tracked = derivative.link(outputs, inputs)
    derivative.backward, derivative.input_layouts = backward, [layout_of(tensor) for tensor in tracked]
    derivative.output_layouts = [layout_of(tensor) for tensor in outputs] if len(outputs) > 1 else ()
    derivative.saved = derivative.keep(saved, [*outputs, *tracked])
    return value if len(outputs) > 1 else outputs[0]
