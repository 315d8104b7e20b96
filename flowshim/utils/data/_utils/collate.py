"""Turning samples into a batch."""

import copy
import re
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

import flowshim as fs
from flowshim._core.errors import reject_real_torch
from flowshim._core.tensor import Tensor

np_str_obj_array_pattern = re.compile("[SaUO]")
default_collate_err_msg_format = (
    "default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; found {}"
)


def _like(model: Any, items: Any) -> Any:
    """`items` in a container of the model's type where that can be built. A plain tuple becomes a list."""
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    if type(model) is type(items):
        return items
    try:
        if not isinstance(model, (MutableMapping, MutableSequence)):
            return type(model)(items)
        twin = copy.copy(model)
        for key, item in items.items() if isinstance(items, dict) else enumerate(items):
            twin[key] = item
        return twin
    except TypeError:
        return items


def _map_container(function: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, Mapping):
        return _like(data, {key: function(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _like(data, [function(item) for item in data])
    return data


def default_convert(data: Any) -> Any:
    if isinstance(data, (np.ndarray, np.generic)):
        return data if np_str_obj_array_pattern.search(data.dtype.str) else fs.as_tensor(data)
    return _map_container(default_convert, data)


def collate(batch: Any, *, collate_fn_map: dict | None = None) -> Any:
    first, rules = batch[0], collate_fn_map or {}
    rule = rules.get(type(first)) or next((rules[kind] for kind in rules if isinstance(first, kind)), None)
    if rule is not None:
        return rule(batch, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        return _like(first, {key: collate([sample[key] for sample in batch], collate_fn_map=rules) for key in first})
    if isinstance(first, Sequence):
        if len(set(map(len, batch))) > 1:
            raise RuntimeError("each element in list of batch should be of equal size")
        return _like(first, [collate(column, collate_fn_map=rules) for column in zip(*batch)])
    reject_real_torch(first)
    raise TypeError(default_collate_err_msg_format.format(type(first)))


def collate_tensor_fn(batch: Any, *, collate_fn_map: dict | None = None) -> Tensor:
    return fs.stack(list(batch))


def collate_numpy_array_fn(batch: Any, *, collate_fn_map: dict | None = None) -> Tensor:
    first = batch[0]
    if np_str_obj_array_pattern.search(first.dtype.str):
        raise TypeError(default_collate_err_msg_format.format(first.dtype))
    if all(
        isinstance(array, np.ndarray) and (array.shape, array.dtype) == (first.shape, first.dtype) for array in batch
    ):
        return fs.tensor(np.stack(batch))
    return collate([fs.as_tensor(array) for array in batch], collate_fn_map=collate_fn_map)


def collate_float_fn(batch: Any, *, collate_fn_map: dict | None = None) -> Tensor:
    return fs.tensor(batch, dtype=fs.float64)


def collate_int_fn(batch: Any, *, collate_fn_map: dict | None = None) -> Tensor:
    return fs.tensor(batch)


def collate_str_fn(batch: Any, *, collate_fn_map: dict | None = None) -> Any:
    return batch


collate_numpy_scalar_fn = collate_int_fn
default_collate_fn_map: dict[Any, Callable] = {
    Tensor: collate_tensor_fn,
    np.ndarray: collate_numpy_array_fn,
    (np.bool_, np.number, np.object_): collate_numpy_scalar_fn,
    float: collate_float_fn,
    int: collate_int_fn,
    str: collate_str_fn,
    bytes: collate_str_fn,
}


def default_collate(batch: Any) -> Any:
    return collate(batch, collate_fn_map=default_collate_fn_map)
