"""The entry of vmap, in PyTorch's three steps. tensordict replaces them, to map over its own containers."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence

from .._batched import Batched
from .._core.declare import ops
from .._core.errors import require
from .._core.generator import default_generator, gpu_generators
from .._core.modes import ModesOff
from .._core.tensor import Tensor
from .._vmap import _dims_of, _Level, _read_only
from ..utils._pytree import PyTree, TreeSpec, tree_flatten, tree_unflatten
from ..utils._pytree import _broadcast_to_and_flatten as _broadcast_to_and_flatten

Dims = Sequence[int | None]


class _Levels(threading.local):
    def __init__(self) -> None:
        self.active: list[_Level] = []  # the outermost has the number 1
        self.lent: weakref.WeakValueDictionary[int, Batched] = weakref.WeakValueDictionary()


_levels = _Levels()


@contextlib.contextmanager
def _entered(level: _Level) -> Iterator[int]:
    """In PyTorch a level is only a number, so libraries keep what `_add_batch_dim` gave for later calls."""
    number = len(_levels.active) + 1
    for kept in list(_levels.lent.values()):
        tensor, dim, lent_to = vars(kept)["source"]
        if lent_to == number and type(tensor) is not Batched and tensor.shape[dim] == level.count:
            kept.__dict__.update(vars(level.mapped(tensor, dim)))
    _levels.active.append(level)
    try:
        yield number
    finally:
        _levels.active.pop()


def _add_batch_dim(tensor: Tensor, batch_dim: int, level: int) -> Tensor:
    batched = _levels.active[level - 1].mapped(tensor, batch_dim)
    batched.__dict__["source"], _levels.lent[id(batched)] = (tensor, batch_dim, level), batched
    return batched


def _remove_batch_dim(tensor: Tensor, level: int, batch_size: int, out_dim: int) -> Tensor:
    return _levels.active[level - 1].packed(tensor, out_dim)  # type: ignore[return-value]


def _maybe_remove_batch_dim(name: str, output: object, level: int, batch_size: int, out_dim: int | None) -> object:
    return _levels.active[level - 1].packed(output, out_dim)


def is_batchedtensor(tensor: Tensor) -> bool:
    return type(tensor) is Batched


def _are_functorch_transforms_active() -> bool:
    return bool(_levels.active)


def _get_name(func: object) -> str:
    return getattr(func, "__name__", repr(func))


def _process_batched_inputs(in_dims: PyTree, args: PyTree, func: object) -> tuple[int, Dims, list[PyTree], TreeSpec]:
    (leaves, structure), dims = tree_flatten(args), _dims_of(args, in_dims)
    sizes = {int(leaf.size(dim)) for leaf, dim in zip(leaves, dims) if dim is not None}
    require(len(sizes) == 1, f"vmap: Expected one size in the mapped dimension, got {sizes}", ValueError)
    return sizes.pop(), dims, leaves, structure


def _create_batched_inputs(flat_in_dims: Dims, flat_args: list[PyTree], vmap_level: int, args_spec: TreeSpec) -> PyTree:
    level = _levels.active[vmap_level - 1]
    return tree_unflatten([x if d is None else level.mapped(x, d) for x, d in zip(flat_args, flat_in_dims)], args_spec)


def _unwrap_batched(outputs: PyTree, out_dims: PyTree, vmap_level: int, batch_size: int, func: object) -> PyTree:
    (leaves, structure), level = tree_flatten(outputs), _levels.active[vmap_level - 1]
    return tree_unflatten([level.packed(*pair) for pair in zip(leaves, _dims_of(outputs, out_dims))], structure)


def vmap(
    func: Callable[..., PyTree],
    in_dims: PyTree = 0,
    out_dims: PyTree = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., PyTree]:
    require(
        randomness in ("error", "different", "same"),
        f"Only allowed values for randomness are 'error', 'different', or 'same'. Got {randomness}",
    )
    require(chunk_size is None or chunk_size > 0, "vmap: chunk_size should be None or greater than 0", ValueError)

    def each(*args: object, **kwargs: object) -> PyTree:
        count, dims, leaves, structure = _process_batched_inputs(in_dims, args, func)
        require(count, "vmap: Expected a size above 0 in the mapped dimension", ValueError)
        mapped = [(x, d) for x, d in zip(leaves, dims) if d is not None and isinstance(x, Tensor)]
        repeated = [x for x, d in mapped if count > 1 and not x.stride(d)]
        with ModesOff():
            states = [(each, each.get_state()) for each in (default_generator, *gpu_generators) if randomness == "same"]
        chunks = []
        for start in range(0, count, chunk_size or count):
            level = _Level(min(chunk_size or count, count - start), randomness)
            for generator, state in states:
                generator.set_state(state)
            is_whole = level.count == count
            parts = [x if d is None or is_whole else x.narrow(d, start, level.count) for x, d in zip(leaves, dims)]
            with _entered(level) as number:
                given = _create_batched_inputs(dims, parts, number, structure)
                with _read_only(repeated):
                    result = level.run(func, *given, **kwargs)
                chunks.append(_unwrap_batched(result, out_dims, number, level.count, func))
        if len(chunks) == 1:
            return chunks[0]
        columns = zip(zip(*(tree_flatten(chunk)[0] for chunk in chunks)), _dims_of(chunks[0], out_dims))
        return tree_unflatten([x[0] if d is None else ops.cat(x, d) for x, d in columns], tree_flatten(chunks[0])[1])

    return each
