"""Writes one call of an op as a script that stands alone, with its inputs and PyTorch's result beside it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from types import ModuleType

import numpy as np

from .values import dtype_name, to_array

_MOST_BYTES = 32 * 2**20
_SCRIPT = '''\
"""{name} gave another result than PyTorch. Run this with `python`, and with `flowmigrate run`."""

from math import inf, nan
from pathlib import Path

import numpy as np
import torch

saved = np.load(Path(__file__).with_name("values.npz"))


def tensor(name, dtype):
    values = torch.tensor(saved[name])
    return torch.view_as_complex(values) if dtype.is_complex else values.to(dtype)


arguments = {arguments}
options = {options}
result = {name}(*arguments, **options)
result = {result}
result = torch.view_as_real(result) if result.is_complex() else result
np.testing.assert_allclose(result.double().numpy(), saved["expected"], rtol=1e-5, atol={allowed:.1e})
print("The result is PyTorch's.")
'''


class _NoLiteral(Exception):
    pass


def write(
    folder: str,
    framework: ModuleType,
    name: str,
    part: str,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    expected: np.ndarray,
) -> bool:
    """`part` is the subscript of the result that differs. False if the call is too large, or cannot be written."""
    arrays = {"expected": expected}

    def code(value: object) -> str:
        if isinstance(value, (framework.Tensor, np.ndarray)) and (array := to_array(value)) is not None:
            arrays[key := f"input_{len(arrays)}"] = array
            return f"saved[{key!r}]" if isinstance(value, np.ndarray) else f"tensor({key!r}, torch.{dtype_name(value)})"
        if isinstance(value, (list, tuple)):
            items = "".join(f"{code(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, slice):
            return f"slice{code((value.start, value.stop, value.step))}"
        if isinstance(value, framework.dtype):
            return "torch." + str(value).rpartition(".")[2]
        if isinstance(value, framework.device):
            return repr("cpu")
        if value is None or value is ... or isinstance(value, (int, float, complex, str, np.generic)):
            return repr(value.item() if isinstance(value, np.generic) else value)
        raise _NoLiteral

    try:
        arguments, options = code(list(args)), ", ".join(f"{key!r}: {code(value)}" for key, value in kwargs.items())
    except _NoLiteral:
        return False
    if sum(array.nbytes for array in arrays.values()) > _MOST_BYTES:
        return False
    allowed = 1e-6 * np.abs(expected[np.isfinite(expected)], dtype=float).max(initial=0)
    result = "arguments[0]" if name.endswith("__setitem__") else f"result{part}"
    os.makedirs(folder)
    np.savez_compressed(os.path.join(folder, "values.npz"), **arrays)
    with open(os.path.join(folder, "reproduce.py"), "w", encoding="utf-8") as file:
        file.write(
            _SCRIPT.format(name=name, arguments=arguments, options=f"{{{options}}}", result=result, allowed=allowed)
        )
    return True
