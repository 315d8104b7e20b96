"""The steps of DataParallel, for subclasses that take them themselves. The batch always stays in one piece."""

from collections.abc import Sequence
from typing import Any

import flowshim as fs
from flowshim._core.state import context
from flowshim._core.tensor import Tensor


def _gpu(device: Any) -> Any:
    found = fs.device(device)
    return fs.device(context.current_gpu) if found.type == "cuda" and found.index is None else found


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, Tensor) or isinstance(value, tuple) and hasattr(value, "batch_sizes"):
        return value.to(device)  # type: ignore[union-attr]
    if isinstance(value, dict):
        return type(value)({key: _moved(item, device) for key, item in value.items()})
    if isinstance(value, (list, tuple)):
        items = [_moved(item, device) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def scatter(inputs: Any, target_gpus: Sequence[Any], dim: int = 0) -> list[Any]:
    return [_moved(inputs, _gpu(target_gpus[0]))]


def scatter_kwargs(inputs: tuple, kwargs: dict | None, target_gpus: Sequence[Any], dim: int = 0) -> tuple[tuple, tuple]:
    return tuple(scatter(inputs, target_gpus)), tuple(scatter(kwargs or {}, target_gpus))


def gather(outputs: Sequence[Any], target_device: Any, dim: int = 0) -> Any:
    first = outputs[0]
    if isinstance(first, Tensor):
        device = "cpu" if target_device == -1 else _gpu(target_device)
        return fs.cat([fs.atleast_1d(output).to(device) for output in outputs], dim)
    if isinstance(first, dict):
        return type(first)({key: gather([output[key] for output in outputs], target_device, dim) for key in first})
    if isinstance(first, (list, tuple)):
        items = [gather(parts, target_device, dim) for parts in zip(*outputs)]
        return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)
    return first
