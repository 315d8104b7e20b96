"""Tensors that PyTorch's recorded derivative of an op depends on in name only, as that of ReLU does on its result.

They decide whether a gradient requires a gradient, and whether a second pass leaves zeros in `.grad`, or None.
"""

from collections.abc import Sequence

from ..._backend import graph
from ..dtypes import is_float
from ..primitives import unchanged
from ..raw import bare, filled, needs_grad, views_are_copies, window
from ..tensor import Tensor
from .derivatives import Derivative, Gradients, derivative_of, derived, layout_of, zeros
from .notes import ensure_node
from .views import in_graph, is_dead_end


class _Flat(Derivative):
    gives_zeros: bool

    def compute(self, gradients: Gradients, needed: Sequence[bool], is_owned: bool) -> Gradients:
        return [
            gradients[0] if place == 0 else zeros(layout) if is_needed and self.gives_zeros else None
            for place, layout, is_needed in zip(self.places, self.input_layouts, needed)
        ]


class _Sources:
    """Only places in the graph are kept, and no values."""

    def __init__(self, tensors: Sequence[Tensor], result: Tensor, gives_zeros: bool) -> None:
        self.places = [(ensure_node(in_graph(tensor)), layout_of(tensor)) for tensor in tensors]
        # A node must not keep itself alive.
        self.holders = [graph.stand_in(edge) for (edge, _), x in zip(self.places, tensors) if x is not result]
        self.gives_zeros = gives_zeros

    def __call__(self, gradient: Tensor) -> Tensor:
        sources = [
            graph.put_at(window(filled((), 0, dtype, place), shape, [0] * len(shape), 0), edge)
            for edge, (shape, dtype, place) in self.places
        ]
        node, joined = _Flat("constant"), bare(gradient)
        node.input_layouts = [layout_of(tensor) for tensor in node.link([joined], [gradient, *sources])]
        node.gives_zeros = self.gives_zeros
        return joined


def depend_in_name(name: str, result: Tensor, tensors: Sequence[Tensor], gives_zeros: bool) -> Tensor:
    """For a fresh result. In a recorded pass, the gradients that come from it will lead to those tensors too."""
    tensors = [
        tensor for tensor in tensors if is_float(tensor.dtype) and needs_grad(tensor) and not is_dead_end(tensor)
    ]
    if not tensors or not result.requires_grad or views_are_copies(result):
        return result
    fresh = result
    if (derivative := derivative_of(graph.node_of(result))) is None:
        result = derived(name, bare(fresh), (fresh, unchanged))
        derivative = derivative_of(graph.node_of(result))
    assert derivative is not None
    derivative.when_recorded = _Sources([result if x is fresh else x for x in tensors], result, gives_zeros)
    return result
