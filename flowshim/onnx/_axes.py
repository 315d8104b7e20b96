"""Which axes of the inputs are dynamic, by `dynamic_axes` or by `dynamic_shapes`."""

from collections.abc import Mapping, Sequence

from .._core.errors import require
from .._core.tensor import Tensor
from ..export._dims import Dim
from ..utils._pytree import tree_leaves

Axes = dict[int, str | None]  # None for an axis that has no name


def _of_tensor(given: object) -> Axes:
    pairs = given.items() if isinstance(given, Mapping) else enumerate(given or ())  # type: ignore[arg-type]
    axes: Axes = {}
    for dim, size in pairs:
        if isinstance(size, (str, Dim)):
            axes[dim] = size if isinstance(size, str) else size.__name__
        elif size is not None and not isinstance(size, int) and size is not Dim.STATIC:
            axes[dim] = None
    return axes


def _of_tree(example: object, given: object) -> list[Axes]:
    if isinstance(example, Tensor):
        return [_of_tensor(given)]
    tensors = [leaf for leaf in tree_leaves(example) if isinstance(leaf, Tensor)]
    if given is None or not tensors:
        return [{} for _ in tensors]
    if isinstance(example, Mapping) and isinstance(given, Mapping):
        require(
            given.keys() <= example.keys(), f"dynamic_shapes names {list(given)}, and not {list(example)}", ValueError
        )
        return [axes for key, item in example.items() for axes in _of_tree(item, given.get(key))]
    items = list(example.values()) if isinstance(example, Mapping) else example
    if not (isinstance(items, Sequence) and isinstance(given, Sequence) and len(items) == len(given)):
        raise ValueError(f"dynamic_shapes must have the structure of the inputs, but it holds {given!r}")
    return [axes for pair in zip(items, given) for axes in _of_tree(*pair)]


def from_shapes(arguments: Mapping[str, object], dynamic_shapes: object) -> list[Axes]:
    """For each tensor among the arguments."""
    return _of_tree(dict(arguments), dynamic_shapes)


def from_axes(given: Mapping[int, str] | Sequence[int]) -> Axes:
    return dict(given) if isinstance(given, Mapping) else dict.fromkeys(given)
