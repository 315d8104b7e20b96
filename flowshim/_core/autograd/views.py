"""A view's place in the graph. As in PyTorch, it is taken anew from the base when it is first needed after a write.

A view also requires a gradient whenever its base does, even one that has no node: no gradient gets through that.
"""

from ..._backend import graph
from ..._backend.objects import StockTensor
from ..grad_mode import enable_grad
from ..memory import base_of, sealed_error
from ..raw import bare
from ..tensor import Tensor, state_of
from . import windows
from .notes import become, notes_of

_has_own_flag = StockTensor.requires_grad.__get__
_is_stock_leaf = StockTensor.is_leaf.__get__


def requires_grad(tensor: Tensor) -> bool:
    if _has_own_flag(tensor):
        return True
    own = tensor._state
    return own is not None and own.base is not None and own.route is None and _has_own_flag(base_of(tensor))


def has_node(tensor: Tensor) -> bool:
    """Whether it was computed, as far as is known before it catches up."""
    return _has_own_flag(tensor) and not _is_stock_leaf(tensor)


def is_behind(tensor: Tensor) -> bool:
    own = tensor._state
    if own is None or own.base is None or own.seen == own.counter.version or own.route is not None:
        return False
    base = base_of(tensor)
    return base is not tensor and (_has_own_flag(base) or has_node(tensor))


def is_invalid(tensor: Tensor) -> bool:
    return is_behind(tensor) and state_of(tensor).sealed is not None


def from_base(view: Tensor) -> Tensor:
    """The same elements, with a gradient that goes straight to the base."""
    base = base_of(view)
    with enable_grad():
        return windows.taken_again(view, base if _has_own_flag(base) else _dead_end(base))


def catch_up(tensor: Tensor) -> None:
    if is_behind(tensor):
        own = state_of(tensor)
        if own.sealed is not None:
            raise sealed_error(own.sealed, "its base or another view of its base has been")
        become(tensor, from_base(tensor))
        own.seen = own.counter.version


def leads_straight_to_base(view: Tensor) -> bool:
    """Whether its gradient reaches the base as it is now, with nothing of the program's in between."""
    base = base_of(view)
    if state_of(view).sealed or is_behind(view) or not has_node(view) or not _has_own_flag(base):
        return False
    node = graph.node_of(view)
    return notes_of(node) is None and graph.edges_from(node) == [graph.edge_of(base)]


def _dead_end(like: Tensor) -> Tensor:
    """A leaf that nobody holds."""
    return bare(like).requires_grad_()


def is_dead_end(tensor: Tensor) -> bool:
    """Whether it requires a gradient only because its base does."""
    return not _has_own_flag(tensor) and requires_grad(tensor) and not is_behind(tensor)


def in_graph(tensor: Tensor) -> Tensor:
    """What a new node links to, for a tensor that requires a gradient."""
    catch_up(tensor)
    return tensor if _has_own_flag(tensor) else _dead_end(tensor)


Tensor._in_graph = in_graph
