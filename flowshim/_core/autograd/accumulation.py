"""How a gradient gets into `.grad`."""

import threading

from ..._backend import engine, graph
from ..layouts import has_no_gaps
from ..primitives import copy, is_dense, with_strides
from ..raw import strides_of
from ..tensor import Tensor
from .notes import Notes, has_joined_a_graph, leaf_of
from .views import has_node

_lock = threading.RLock()  # threads may share a leaf
accumulating: list[Tensor] = []  # while it is not empty, the plugin leaves all leaves to this file


def own_copy(gradient: Tensor, is_owned: bool = False) -> Tensor:
    """One that the program may keep and write to. Others may be seeds, or be on their way to several nodes."""
    if gradient.is_sparse:
        return gradient.clone() if engine.is_grad_enabled() else gradient.detach().clone()
    return gradient if is_owned else copy(gradient)


def add_to_grad(tensor: Tensor, gradient: Tensor, is_owned: bool, in_place: bool) -> None:
    with _lock:
        accumulating.append(tensor)
        try:
            held = tensor.grad
            if held is None:
                held = own_copy(gradient, is_owned)
                keeps_layout = (
                    not has_node(tensor) and not held.is_sparse and not is_dense(tensor) and has_no_gaps(tensor)
                )
                tensor.grad = with_strides(held, strides_of(tensor)) if keeps_layout else held
            elif in_place and (gradient.is_sparse or not held.is_sparse):
                held.add_(gradient)
            else:
                tensor.grad = gradient + held if held.is_sparse and not gradient.is_sparse else held + gradient
        finally:
            accumulating.pop()


def accumulate(node: int, notes: Notes | None, gradient: Tensor | None, is_owned: bool) -> None:
    leaf = leaf_of(node, notes)
    if leaf is None and gradient is not None and has_joined_a_graph(node):
        raise RuntimeError("leaf variable has been moved into the graph interior")
    if gradient is not None and not graph.is_frozen(node):
        _add_to_leaf(node, notes, leaf, gradient, is_owned)
    for hook in list(notes.accumulation_hooks.values()) if notes and leaf is not None else ():
        if hook(leaf) is not None:
            raise RuntimeError("Tensor post accumulate grad hooks should return None.")


def _add_to_leaf(node: int, notes: Notes | None, leaf: Tensor | None, gradient: Tensor, is_owned: bool) -> None:
    records = engine.is_grad_enabled()
    if leaf is None:
        held = graph.gradient_at(node)
        graph.set_gradient(node, own_copy(gradient.to_dense(), is_owned) if held is None else held + gradient)
        return
    if leaf.shape != gradient.shape:
        raise RuntimeError(f"a leaf of shape {list(leaf.shape)} was sent a gradient of shape {list(gradient.shape)}")
    if leaf.is_local != gradient.is_local:
        raise RuntimeError("a leaf has moved between local and global since the forward pass")
    if not leaf.is_local or graph.hook_count(node) > (notes is not None):
        # OneFlow restores the sbp, and runs the hooks of its own DistributedDataParallel.
        engine.stock_backward([leaf], [gradient.to_dense()], True, records)
    else:
        add_to_grad(leaf, gradient.to(leaf.device, leaf.dtype), is_owned, in_place=not records)
