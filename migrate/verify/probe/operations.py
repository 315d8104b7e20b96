"""For the run that narrows a difference down: compares each op that the program calls outside its modules."""

from __future__ import annotations

import functools
import math
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType

import numpy as np

from . import reproducer
from .callers import Call, Callers, asker
from .exits import EXITS
from .patching import passes_on, wrap_op
from .values import dtype_name, is_close, measure, overwrite, plain, tensors_in, to_array, with_values

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor".split()
_OPERATORS = {
    *(f"__{form}{name}__" for name in _ARITHMETIC for form in ("", "r", "i")),
    *(f"__{name}__" for name in "neg abs invert lt le gt ge eq ne getitem setitem".split()),
}
# They compute nothing, leave their result undefined, or are compared elsewhere.
_PASSED_OVER = ("empty", "new_empty", "is_", "get_", "set_", "register_", "rand", "save", "load", "backward", "compile")
_PLAIN_FACTS = ("size", "dim", "stride", "numel", "detach", "manual_seed", "seed", "typename")
_SAME_INPUT, _PLAIN_FAULT = 1e-5, 1e-3
_MOST_REPRODUCERS = 50


def _is_op(name: str) -> bool:
    is_public = name.islower() and not name.startswith(("_", *_PASSED_OVER))
    return name in _OPERATORS or (is_public and name not in (*EXITS, *_PLAIN_FACTS))


class Operations:
    def __init__(self, callers: Callers, framework: ModuleType, is_in_module: Callable[[], bool]) -> None:
        self._callers, self._link, self._framework = callers, callers.link, framework
        self._is_in_module = is_in_module
        self._reproducers = 0

    def install(self) -> None:
        framework = self._framework
        owners = {"torch": framework, "torch.Tensor": framework.Tensor, "torch.nn.functional": framework.nn.functional}
        owners |= {f"torch.{name}": getattr(framework, name, None) for name in ("linalg", "special", "fft")}
        for path, owner in owners.items():
            for name in filter(_is_op, dir(owner) if owner else ()):
                value = getattr(owner, name, None) if isinstance(owner, type) else vars(owner).get(name)
                if callable(value) and not isinstance(value, (type, ModuleType)):
                    wrap_op(owner, name, functools.partial(self._call, f"{path}.{name}"))

    @passes_on
    def _call(self, name: str, original: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        call = None if self._is_in_module() else self._callers.call(name, asker())
        if call is None:
            return original(*args, **kwargs)
        writes = re.search(r"(\.__(setitem|i\w+)_|[^_])_$", name) is not None
        given, sums = self._before(args, writes), self._sums(args, kwargs)
        result = original(*args, **kwargs)
        aligned = self._compare(call, name, args[0] if name.endswith("__setitem__") else result, sums, given, kwargs)
        return result if aligned is None or writes else aligned

    def _before(self, args: tuple[object, ...], writes: bool) -> tuple[object, ...]:
        if writes and self._link.role == "port" and args and isinstance(args[0], self._framework.Tensor):
            return (args[0].detach().clone(), *args[1:])
        return args

    def _sums(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[tuple[float, float]]:
        """Enough of the arguments to tell whether both runs gave the same: for each a weighted mean, and its size."""
        values = [*args, *kwargs.values()]
        arrays = [to_array(tensor, copy=False) for _, tensor in tensors_in(self._framework, values)]
        arrays += [np.array(value, float) for value in values if isinstance(plain(value), (int, float))]
        flat = [
            np.nan_to_num(a.reshape(-1)[:: a.size // 65536 + 1], posinf=7, neginf=-7) for a in arrays if a is not None
        ]
        return [
            (float(a @ np.linspace(1, 2, a.size)) / a.size, float(np.abs(a, dtype=float).mean()))
            for a in flat
            if a.size
        ]

    def _compare(
        self,
        call: Call,
        name: str,
        result: object,
        sums: list[tuple[float, float]],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        """Takes rounding out of the result. One that autograd follows comes back as a new tensor."""
        link = self._link
        for path, tensor in tensors_in(self._framework, result):
            array, facts = to_array(tensor, copy=False), {"dtype": dtype_name(tensor), "sums": sums}
            event = None if array is None else link.exchange((*call.key, path), facts, array)
            if event is None or event.array is None or array is None:
                continue
            theirs = event.facts["sums"]
            had_same_inputs = len(theirs) == len(sums) and all(
                abs(a - b) <= _SAME_INPUT * size for (a, size), (b, _) in zip(theirs, sums)
            )
            if not had_same_inputs or (link.role == "port" and not self._callers.is_unchanged()):
                continue
            error = measure(event.array, array).error if array.shape == event.array.shape else math.inf
            # Where terms cancel, a small result shows the rounding of its inputs.
            if theirs == sums or error > _PLAIN_FAULT * max(size for _, size in sums):
                about = {"role": "op", "tensor": name, "where": call.where}
                if link.role == "port" and not is_close(event.array, array, dtype_name(tensor), strictly=True):
                    about["reproducer"] = self._save(name, path, args, kwargs, event.array)
                link.report(event, event.array, array, about, {"dtype": facts["dtype"]})
            if 0 < error < math.inf and not tensor.requires_grad:
                overwrite(self._framework, tensor, event.array)
            elif 0 < error < math.inf and tensor is result and getattr(tensor, "_base", None) is None:
                return with_values(self._framework, tensor, event.array, array)
        return None

    def _save(
        self, name: str, path: str, args: Sequence[object], kwargs: Mapping[str, object], want: np.ndarray
    ) -> str:
        if self._reproducers == _MOST_REPRODUCERS:
            return ""
        self._reproducers += 1
        folder = os.path.join(tempfile.gettempdir(), f"op-{os.getpid()}-{self._reproducers}")
        return folder if reproducer.write(folder, self._framework, name, path, args, kwargs, want) else ""
