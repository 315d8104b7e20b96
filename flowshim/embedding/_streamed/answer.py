"""Finds the rule for an op on streamed tensors. Without one, the op gets plain copies, if they fit in memory."""

from collections.abc import Mapping, Sequence

import numpy as np

import flowshim as fs
from flowshim._backend import engine
from flowshim._core.arguments import tensors_in
from flowshim._core.dispatch import into
from flowshim._core.emulation import Function
from flowshim._core.errors import refuse
from flowshim._core.memory import memory_of
from flowshim._core.promotion import map_tensors
from flowshim._core.tensor import Tensor
from flowshim._kinds.calls import RESHAPING_IN_PLACE, Call, by_body
from flowshim.embedding._streamed import writes
from flowshim.embedding._streamed.results import (
    LARGE,
    RULES,
    broadcast_axes,
    is_large,
    largest,
    loaded,
    on_tensors,
    operands,
    plain,
    pointwise,
)
from flowshim.embedding._streamed.sources import Evaluation, InMemory, chunks_of
from flowshim.embedding._streamed.storages import chunks
from flowshim.embedding._streamed.tensor import Streamed

_ALSO_POINTWISE = frozenset(
    """masked_fill Tensor.where hardtanh F.relu F.leaky_relu F.elu F.celu F.selu F.hardtanh F.relu6 F.hardsigmoid
    F.hardswish F.silu F.mish F.threshold fill""".split()
)
_WRITES_EACH_ELEMENT = frozenset([*writes.RANDOM_FILLS, "copy_", "fill_", "zero_", "masked_fill_"])
_UNRECORDED = frozenset(["copy_", "fill_", "zero_", "uniform_", "normal_", "__setitem__"])


def _is_pointwise(call: Call) -> bool:
    is_random = "rrelu" in call.name
    return not is_random and bool(call.operand_count or call.name in _ALSO_POINTWISE or _is_where(call))


def _is_where(call: Call) -> bool:
    return call.name == "where" and len(call.args) == 3


def _writes_pointwise(call: Call) -> bool:
    if call.name in _WRITES_EACH_ELEMENT or (call.name.endswith("_") and call.name[:-1] in _ALSO_POINTWISE):
        return True
    if call.out_of_place is not None:
        return _is_pointwise(Call.of(call.out_of_place, (), {}, None))
    has_flag = call.declaration is not None and "inplace" in call.declaration.parameters
    return has_flag and _is_pointwise(call) and bool(call.bound().arguments.get("inplace"))


def _into_plain(call: Call) -> Tensor:
    target, *rest = tensors = call.tensors
    leader = largest(rest)
    if leader.shape != target.shape or not is_large(leader) or writes.records(tensors):
        return NotImplemented
    function, axis = on_tensors(call), leader._window.axis
    given = operands(list(zip(rest, broadcast_axes(rest, leader, axis))), lasts=False)
    for ids in chunks(target.shape[axis], [source for source, _ in given]):
        function(target.narrow(axis, int(ids[0]), len(ids)), *chunks_of(given, ids, Evaluation()))
    return target


def _write_back(call: Call, target: Streamed, copy: Tensor) -> None:
    if writes.records([target, copy]):
        writes.replace_value(target, call.name, lambda axis: InMemory(copy, axis))
    else:
        target.detach().copy_(copy.detach())


def on_copies(call: Call) -> object:
    """What the op writes to a copy goes back. A view of one cannot be written to."""
    wanted = {id(tensor): tensor for tensor in call.tensors if isinstance(tensor, Streamed)}
    copies = dict(zip(wanted, loaded(list(wanted.values()), call.name)))
    versions = {key: copy._version for key, copy in copies.items()}
    args, kwargs = map_tensors((call.args, call.kwargs), lambda tensor: copies.get(id(tensor), tensor))
    result = call.function(*args, **kwargs)
    for key, copy in copies.items():
        if copy._version != versions[key]:
            _write_back(call, wanted[key], copy)
        memory_of(copy).read_only = True
    originals = {id(copy): wanted[key] for key, copy in copies.items()}
    return map_tensors(result, lambda tensor: originals.get(id(tensor), tensor)) if tensors_in([result]) else result


def _into(out: object, result: object, name: str) -> object:
    if isinstance(out, Tensor) and isinstance(result, Tensor) and out.shape == result.shape:
        if not (fs.is_grad_enabled() and (result.requires_grad or out.requires_grad)):
            return out.copy_(result)
    return into(out, map_tensors(result, plain), name)


def _copy_from_array(target: Streamed, array: np.ndarray) -> Tensor:
    """A LargeEmbedding's weight takes an array, which may be memory-mapped."""
    if array.shape != tuple(target.shape):
        raise ValueError(f"cannot copy a weight of shape {array.shape} into a table of {tuple(target.shape)}")
    with fs.no_grad():
        for ids in chunks(len(array), [target._source(0)]):
            part = slice(int(ids[0]), int(ids[-1]) + 1)
            target[part].copy_(fs.from_numpy(np.array(array[part], np.float32)))
    return target


def _by_rule(call: Call) -> object:
    tensors = call.tensors
    if call.name in RESHAPING_IN_PLACE and isinstance(tensors[0], Streamed):
        refuse(f"{call.name} on a large table", f"use {call.name[:-1]}")
    if (rule := RULES.get(call.name)) is not None and (result := rule(call)) is not NotImplemented:
        return result
    if call.name.startswith("_foreach_"):
        return by_body(call)
    if _writes_pointwise(call):
        if any(tensor.is_sparse for tensor in tensors):
            return NotImplemented
        return writes.in_place(call) if isinstance(tensors[0], Streamed) else _into_plain(call)
    if not any(map(is_large, tensors)):
        return NotImplemented
    if _is_pointwise(call):
        return pointwise(call)
    return rule(call) if (rule := LARGE.get(call.name)) is not None else NotImplemented


def answer(function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    if engine.is_tracing():
        refuse("a large table in nn.Graph", "run the model eagerly")
    call = Call.of(function, args, kwargs, None)
    if (out := call.kwargs.pop("out", None)) is not None:
        return _into(out, function(*call.args, **call.kwargs), call.name)
    target = call.args[0] if call.args else None
    if call.name in _UNRECORDED and isinstance(target, Streamed) and target.is_leaf and target._holds_optimizer_state:
        with fs.no_grad():  # a LargeEmbedding's weight needs no no_grad() for these
            if call.name == "copy_" and isinstance(call.args[1], np.ndarray):
                return _copy_from_array(target, call.args[1])
            result = _by_rule(call)
            return on_copies(call) if result is NotImplemented else result
    result = _by_rule(call)
    return on_copies(call) if result is NotImplemented else result


Streamed._answer_first = staticmethod(answer)  # type: ignore[assignment]
