"""The nodes of OneFlow's autograd graph, known by their addresses. Whoever holds an address keeps its node alive."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import C, engine, flow
from .objects import NODE, OUTPUT_NUMBER, StockTensor, inner_of
from .symbols import BYTES, PYTHON_HEADER, WORD, WORDS, checked_procedure, procedure

# In words. A vector is its start, its end and one more word; a shared pointer is an address and its count's address.
_NAME, _NEXT, _INPUTS, _OUTPUTS, _INFOS, _FUNCTION = 1, 2, 5, 8, 11, 14  # in a node
_HOOKS, _LATER_HOOKS = 5, 8  # in what a node and a tensor share about one output
_HOOK_WORDS = 4

_LOCAL, _GLOBAL = "11LocalTensor", "12GlobalTensor"
_SETTERS = {
    is_local: (
        procedure(f"_ZN7oneflow3one{kind}17set_autograd_metaERKSt10shared_ptrINS0_12AutogradMetaEE", 2),
        procedure(f"_ZN7oneflow3one8TensorIfINS0_{kind}EE16set_grad_fn_nodeERKSt10shared_ptrINS0_12FunctionNodeEE", 2),
    )
    for is_local, kind in ((True, _LOCAL), (False, _GLOBAL))
}
_add_leaf_node = checked_procedure("_ZN7oneflow3one25AddAccumulateFunctionNodeERKSt10shared_ptrINS0_6TensorEE", 1)
_set_gradient = checked_procedure("_ZN7oneflow3one12AutogradMeta12set_acc_gradERKSt10shared_ptrINS0_6TensorEE", 2)
_Pointer = ctypes.c_size_t * 2
_NO_TENSOR = _Pointer()
_SCRATCH = C.constant((), 0.0, dtype=flow.float32, device=flow.device("cpu"))

drop_after_use = procedure("_ZN7oneflow3one17GraphFunctionNode11ReleaseDataEv", 1)


class Edge(NamedTuple):
    """One output of a node."""

    node: int
    output: int
    control_block: int  # the other half of a shared pointer to the node


def _items(owner: int, vector: int) -> range:
    """Where each shared pointer of a vector is, in words."""
    at = owner // WORD + vector
    return range(WORDS[at] // WORD, WORDS[at + 1] // WORD, 2)


def node_of(tensor: StockTensor) -> int:
    """Zero if it has none."""
    return WORDS[inner_of(tensor) + NODE]


def edge_of(tensor: StockTensor) -> Edge:
    inner = inner_of(tensor)
    return Edge(WORDS[inner + NODE], WORDS[inner + OUTPUT_NUMBER] & 0xFFFFFFFF, WORDS[inner + NODE + 1])


def edges_from(node: int) -> list[Edge | None]:
    """One for each input; None where that requires no gradient."""
    following = iter(_items(node, _NEXT))
    edges: list[Edge | None] = []
    for at in _items(node, _INPUTS):
        if not WORDS[at] or not (next_node := WORDS[pointer := next(following)]):
            edges.append(None)
            continue
        places = _items(next_node, _OUTPUTS)
        outputs = WORDS[places.start : places.stop : places.step].tolist()
        edges.append(Edge(next_node, outputs.index(WORDS[at]) if WORDS[at] in outputs else 0, WORDS[pointer + 1]))
    return edges


def name_of(node: int) -> str:
    return ctypes.string_at(WORDS[node // WORD + _NAME]).decode()


def output_count(node: int) -> int:
    return len(_items(node, _OUTPUTS))


def is_leaf(node: int) -> bool:
    return not _items(node, _INPUTS)


def was_dropped(node: int) -> bool:
    return not WORDS[node // WORD + _FUNCTION]


def _shared(node: int, output: int = 0) -> int:
    return WORDS[_items(node, _OUTPUTS)[output]]


def first_output(node: int) -> int:
    """An address that stands for the node as long as its hooks exist."""
    return _shared(node)


def is_frozen(leaf: int) -> bool:
    return not BYTES[_shared(leaf) + 1]


def hook_count(leaf: int) -> int:
    """Of those that OneFlow's own pass would call."""
    return sum(len(_items(_shared(leaf), hooks)) for hooks in (_HOOKS, _LATER_HOOKS)) * 2 // _HOOK_WORDS


def put_at(tensor: StockTensor, edge: Edge) -> Any:
    """Makes a tensor that is in no graph that output."""
    set_shared, set_node = _SETTERS[tensor.is_local]
    inner, node = inner_of(tensor), _Pointer(edge.node, edge.control_block)
    set_shared(inner * WORD, _items(edge.node, _OUTPUTS)[edge.output] * WORD)
    set_node(inner * WORD, ctypes.addressof(node))
    WORDS[inner + OUTPUT_NUMBER] = edge.output
    return tensor


def stand_in(edge: Edge) -> Any:
    """A tensor that is that output in all but its values. It keeps the node alive."""
    return put_at(StockTensor.detach(_SCRATCH), edge)


def add_leaf_node(tensor: StockTensor) -> int:
    """The gradient that the tensor had is dropped."""
    _add_leaf_node(id(tensor) + PYTHON_HEADER)
    return node_of(tensor)


def describe_leaf_anew(tensor: StockTensor) -> None:
    """Tells a leaf's node of the tensor's new shape, dtype and device."""
    twin = StockTensor.detach(tensor)
    ours, theirs = node_of(tensor) // WORD + _INFOS, add_leaf_node(twin) // WORD + _INFOS
    for i in range(3):
        WORDS[ours + i], WORDS[theirs + i] = WORDS[theirs + i], WORDS[ours + i]


def set_gradient(leaf: int, gradient: StockTensor | None) -> None:
    """Unlike OneFlow's setter, this keeps the very tensor."""
    _set_gradient(_shared(leaf), ctypes.addressof(_NO_TENSOR) if gradient is None else id(gradient) + PYTHON_HEADER)


def gradient_at(leaf: int) -> Any:
    reader = StockTensor.detach(_SCRATCH)
    _SETTERS[True][0](inner_of(reader) * WORD, _items(leaf, _OUTPUTS)[0] * WORD)
    return StockTensor.grad.__get__(reader)


def add_node(
    name: str, backward: Callable[..., Any], outputs: Sequence[StockTensor], inputs: Sequence[StockTensor]
) -> None:
    """Joins fresh outputs to inputs that have nodes. backward(context, *gradients) is kept as long as the new node."""
    handover = [tuple(outputs)]  # emptied, so that the node does not keep its own outputs alive
    # OneFlow would first copy each input that is not contiguous.
    sources = inputs if engine.is_tracing() else [stand_in(edge_of(tensor)) for tensor in inputs]
    engine.apply_function(name, lambda *_: handover.pop(), backward, *sources)


def run_stock_node(node: int, gradients: Sequence[StockTensor | None], record: bool) -> list[Any]:
    """Lends the node's derivative to a small graph of its own, so that OneFlow's pass touches nothing else."""
    wanted = [bool(WORDS[at]) for at in _items(node, _INPUTS)]
    leaves = [StockTensor.requires_grad_(StockTensor.detach(_SCRATCH), each) for each in wanted]
    given = [i for i, gradient in enumerate(gradients) if gradient is not None]
    seeds = tuple(gradients[i] for i in given)
    outputs = [StockTensor.detach(_SCRATCH) for _ in gradients]
    root = StockTensor.detach(_SCRATCH)
    was_enabled = engine.is_grad_enabled()
    engine.set_grad_enabled(True)
    try:
        engine.apply_function("borrowed", lambda *_: tuple(outputs), print, *leaves)
        # A root of its own, since OneFlow runs a node once for each of its outputs that a pass starts from.
        engine.apply_function("outputs", lambda *_: root, lambda *_: seeds, *(outputs[i] for i in given))
    finally:
        engine.set_grad_enabled(was_enabled)
    borrower, lender = node_of(outputs[0]) // WORD, node // WORD
    places = [*range(_INFOS, _INFOS + 3), _FUNCTION, _FUNCTION + 1]
    own = [WORDS[borrower + place] for place in places]
    for place in places:
        WORDS[borrower + place] = WORDS[lender + place]
    try:
        found = iter(engine.stock_grad([root], [x for x, each in zip(leaves, wanted) if each], [_SCRATCH], record))
    finally:
        for place, word in zip(places, own):
            WORDS[borrower + place] = word
    return [next(found) if each else None for each in wanted]
