"""An optimizer's step on a table: on the rows with a gradient, while the others note that they have missed it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

import flowshim as fs
from flowshim._core.arrays import to_array
from flowshim._core.tensor import Tensor
from flowshim.embedding._shard import Shard, picked
from flowshim.embedding._store import WEIGHT, chunk_rows, spans
from flowshim.embedding._streamed.gradients import Entries, Gradient
from flowshim.embedding._streamed.leaves import entries_of, own_gradient
from flowshim.embedding._streamed.results import taken
from flowshim.embedding._streamed.storages import Spill
from flowshim.embedding._streamed.tensor import Streamed, streamed
from flowshim.embedding._table import Table
from flowshim.optim._rule import Group, RuleOptimizer, State

if TYPE_CHECKING:
    from flowshim.embedding._columns import Weight

_MARK = "rows"  # in the state of a LargeEmbedding's optimizer, so that even SGD's shows that it has taken steps
_HELD = "in the table"


def _is_column(value: object) -> bool:
    return value is None or getattr(value, "ndim", 0) == 2


def _counters(state: State) -> State:
    return {name: value for name, value in state.items() if name != _MARK and not _is_column(value)}


def _numbers(state: State) -> dict[str, float]:
    return {name: float(value) for name, value in _counters(state).items()}


def _one() -> Tensor:
    return fs.zeros((1, 1), dtype=fs.float32, device="cpu")


def _template(optimizer: RuleOptimizer, group: Group) -> tuple[dict[str, float], State]:
    """What each column of a new state starts from, and the rest of that state."""
    state = optimizer._rule_state(_one(), group)
    return {
        name: 0.0 if value is None else float(value) for name, value in state.items() if _is_column(value)
    }, _counters(state)


def _rows_of(tensor: Tensor, ids: np.ndarray) -> Tensor:
    if gradient := own_gradient(tensor):
        return gradient.read(ids)
    if isinstance(tensor, Streamed):
        return taken(tensor, 0, ids)
    return picked(tensor, ids).to_dense() if tensor.is_sparse else tensor[int(ids[0]) : int(ids[-1]) + 1].clone()


def _has_only(tensor: Tensor, value: float) -> bool:
    storage = tensor._whole_storage() if isinstance(tensor, Streamed) else None
    return isinstance(storage, Spill) and storage.file is None and np.float32(storage.fill) == np.float32(value)


def _adopt(weight: Weight, fills: dict[str, float], given: dict[str, Tensor]) -> None:
    """Starts a new state in the table. Rows for which the given one has only the first values stay without."""
    table, shard = weight.table, weight.table.shard
    for name, tensor in given.items():
        if tuple(tensor.shape) != table.shape:
            raise RuntimeError(f"the optimizer's {name} has shape {tuple(tensor.shape)}, and the table {table.shape}")
    weight.give_up_state()
    table.optimizer = None
    shard.reset_state(fills)
    given = {name: tensor for name, tensor in given.items() if not _has_only(tensor, fills[name])}
    for ids in spans(shard.count if given else 0, chunk_rows(shard.width * len(shard.names))):
        columns = {name: _rows_of(tensor, ids).to(shard.store.device, fs.float32) for name, tensor in given.items()}
        differs = np.any([to_array((values != fills[name]).any(1)) for name, values in columns.items()], 0)
        own = np.flatnonzero(differs & (ids % shard.size == shard.rank))
        shard.assign(ids[own], {name: picked(values, own) for name, values in columns.items()})


def _given(state: State) -> dict[str, Tensor]:
    return {name: value for name, value in state.items() if value is not None and _is_column(value)}


def _take_up_shown(weight: Weight, optimizer: RuleOptimizer, group: Group, state: State) -> bool:
    """For an optimizer whose state shows the columns. It says whether momentum has yet to start."""
    present, given = weight.table.shard.store.fills, _given(state)
    is_unstarted = bool(group.get("momentum")) and "momentum_buffer" not in given
    if given.keys() == present.keys() and not is_unstarted and all(weight.shows(*item) for item in given.items()):
        if state or not optimizer._rule_state(_one(), group):
            return False
    fills, counters = _template(optimizer, group)
    fills = {**fills, **{name: 0.0 for name in given if name not in fills}}
    _adopt(weight, fills, given)
    state.update({**counters, **state, **{name: weight.show_state(name) for name in fills}})
    return is_unstarted


def _take_up_held(weight: Weight, optimizer: RuleOptimizer, group: Group, state: State) -> bool:
    """For a LargeEmbedding, whose optimizer has only the counters."""
    table, kind, given = weight.table, type(optimizer).__name__, _given(state)
    held, present = table.optimizer, table.shard.store.fills
    is_ours = held is not None and held["kind"] == kind and (not group.get("momentum") or "momentum_buffer" in present)
    former, weight.owner = weight.owner, state
    if held and is_ours and _MARK in state:
        if table.is_restored or (state[_MARK] == _HELD and held["counters"] == _numbers(state)):
            state[_MARK] = _HELD
            return False
    fills, counters = _template(optimizer, group)
    is_unstarted = False
    starts_momentum = former is state and held is not None and not present and list(fills) == ["momentum_buffer"]
    if _MARK in state and fills and not starts_momentum:
        weight.owner = former
        raise RuntimeError(
            f"{kind} has taken steps, but the table does not hold its state for each row: its rows were initialized "
            "or loaded since, or another optimizer has taken a step. Load the table's snapshot from the same moment "
            "as the optimizer's state_dict, or make a new optimizer."
        )
    if former is not None and former is not state:
        former[_MARK] = "replaced"
    if held and not state and is_ours and table.is_restored and list(fills) == list(present):
        saved = held["counters"]
        counters = {
            n: fs.full_like(v, saved[n]) if isinstance(v, Tensor) else int(saved[n]) for n, v in counters.items()
        }
    else:
        _adopt(weight, fills, {name: tensor for name, tensor in given.items() if name in fills})
        is_unstarted = "momentum_buffer" in fills and "momentum_buffer" not in given
    counters.update(_counters(state))
    state.clear()
    state.update({**counters, _MARK: _HELD})
    return is_unstarted


def _check_as_pytorch(weight: Weight, optimizer: RuleOptimizer, group: Group, is_sparse: bool) -> None:
    """It raises if the optimizer does not take this kind of gradient."""
    if (case := (type(optimizer), is_sparse, bool(group.get("weight_decay")))) not in weight.checked:
        rule = optimizer._apply_sparse_rule if is_sparse else optimizer._apply_rule
        rule(_one(), (_one() + 1).to_sparse(1) if is_sparse else _one(), optimizer._rule_state(_one(), group), group)
        weight.checked.add(case)


class _Step:
    def __init__(self, table: Table, optimizer: RuleOptimizer, group: Group, state: State, is_unstarted: bool) -> None:
        self._table, self._optimizer, self._state = table, optimizer, state
        self._shard: Shard = table.shard
        # SGD starts its momentum from the first gradient, as if there were no dampening.
        self._group = {**group, "dampening": 0} if is_unstarted and "dampening" in group else group
        self._after: State = {}

    def _applied(self, ids: np.ndarray, grad: Tensor) -> tuple[np.ndarray, dict[str, Tensor]]:
        """This rank's rows among those, after the step. Nothing is changed yet."""
        shard = self._shard
        if shard.size > 1:
            ids, grad = ids[own := self._table.owns(ids)], picked(grad, own)
        rows, *columns = shard.for_a_step(ids)
        rows = shard.normalized(rows)
        counters = {name: x.clone() if isinstance(x, Tensor) else x for name, x in _counters(self._state).items()}
        self._after = {**counters, **dict(zip(shard.store.fills, columns))}
        self._optimizer._apply_rule_to_rows(rows, grad.to(rows.device), self._after, self._group)
        return ids, {WEIGHT: rows, **{name: self._after[name] for name in shard.store.fills}}

    def on_rows(self, entries: Entries, may_stand_still: bool) -> bool:
        """It says whether the other rows can catch up later. If not, it takes the step only if they may stand still."""
        ids, columns = self._applied(*entries)
        idle = self._optimizer._idle_step(self._after, self._group)
        if idle is not None and idle.into_mean and self._shard.normalize is not None:
            idle = None
        if idle is not None:
            self._shard.record(idle)
        if idle is not None or may_stand_still:
            self._shard.put_stepped(ids, columns)
        return idle is not None

    def on_all(self, grad: Tensor) -> None:
        shard = self._shard
        for ids in spans(shard.count, chunk_rows(shard.width * len(shard.names))):
            shard.put_stepped(*self._applied(ids, _rows_of(grad, ids)))

    def count(self) -> None:
        for name, value in _counters(self._after).items():
            if isinstance(self._state[name], Tensor) and isinstance(value, Tensor):
                self._state[name].copy_(value)
            else:
                self._state[name] = value


def step(weight: Weight, parameter: Tensor, optimizer: RuleOptimizer, group: Group) -> bool:
    if not optimizer._elementwise:
        return False
    if (grad := parameter.grad) is None:
        return True
    table, state, name = weight.table, optimizer.state.get(parameter, {}), type(optimizer).__name__
    with table.lock:
        if weight.is_strict:
            _check_as_pytorch(weight, optimizer, group, grad.is_sparse)
        is_unstarted = (_take_up_shown if weight.is_strict else _take_up_held)(weight, optimizer, group, state)
        if state:
            optimizer.state[parameter] = state
        table.before_write()
        one, entries = _Step(table, optimizer, group, state, is_unstarted), entries_of(grad, weight)
        if entries is None:
            one.on_all(grad)
        elif not one.on_rows(entries, may_stand_still=not weight.is_strict):
            cheaper = "With usual settings, AdamW, and Adam without weight_decay, are exact without a pass."
            if weight.is_strict:
                weight.warn_once(
                    name,
                    f"With these settings, {name} moves every row in a way that cannot be caught up on later, so each "
                    f"step is a pass over the whole {weight.count} x {weight.width} table. {cheaper}",
                )
                (rows := Gradient(weight)).add(*entries)
                one.on_all(streamed(rows))
            else:
                weight.warn_once(
                    name,
                    f"With these settings, {name} updates only the rows of a LargeEmbedding that were read, where "
                    f"PyTorch would go on moving all rows of a dense table. {cheaper}",
                )
        one.count()
        if not weight.is_strict:
            table.optimizer, table.is_restored = {"kind": name, "counters": _numbers(state)}, False
    return True
