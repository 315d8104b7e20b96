"""Compares what leaves the framework: numbers and arrays taken from tensors, and tensors that are saved."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from types import FrameType, ModuleType

import numpy as np

from .callers import Call, Callers, asker
from .patching import AfterImport, passes_on, wrap, wrap_op
from .printed_numbers import is_of_the_machine
from .values import dtype_name, is_close, like, to_array, with_values

EXITS = "item tolist numpy __array__ __float__ __int__ __bool__ __complex__ __format__ __repr__ __str__".split()
# These turn a rounding error into another integer.
_DECISIONS = """lt le gt ge eq ne __lt__ __le__ __gt__ __ge__ __eq__ __ne__ argmax argmin argsort sort topk kthvalue
    max min median round floor ceil sign long int unique searchsorted bucketize histc equal""".split()
_GENERATOR_STATE = (5056,)  # its padding is not defined


class Exits:
    def __init__(self, callers: Callers, framework: ModuleType) -> None:
        self._callers, self._link, self._framework = callers, callers.link, framework

    def install(self) -> None:
        framework = self._framework
        for name in EXITS:
            if getattr(framework.Tensor, name, None) is not getattr(object, name, None):
                wrap(framework.Tensor, name, functools.partial(self._leave, name))
        for name in _DECISIONS:
            for owner in (framework, framework.Tensor):
                if callable(getattr(owner, name, None)):
                    wrap_op(owner, name, self._decide)
        wrap(framework, "save", functools.partial(self._save, "obj", 0))
        wrap(np, "save", functools.partial(self._save, "arr", 1))
        for name in ("savez", "savez_compressed"):
            wrap(np, name, self._save_several)
        save_file = functools.partial(self._save, "tensors", 0)
        AfterImport({"safetensors.torch": lambda module: wrap(module, "save_file", save_file)})

    def _leave(
        self, name: str, original: Callable[..., object], tensor: object, /, *args: object, **kw: object
    ) -> object:
        call = self._callers.call("exit", asker())
        theirs = call and self._compare(call, tensor, "result", name.strip("_"))
        if theirs is None:
            return original(tensor, *args, **kw)
        # From here on each run computes with the original's numbers, so that what it prints must be the same.
        if name not in ("numpy", "__array__"):
            return original(like(self._framework, tensor, theirs), *args, **kw)
        result = original(tensor, *args, **kw)
        if isinstance(result, np.ndarray) and result.flags.writeable and result.shape == theirs.shape:
            np.copyto(result, theirs, casting="unsafe")
        else:
            self._link.is_exact = False
        return result

    @passes_on
    def _decide(self, original: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        if any(map(self._is_float, args)) and (call := self._callers.call("decision", asker())):
            args = tuple(self._steadied((*call.key, index), value) for index, value in enumerate(args))
        return original(*args, **kwargs)

    def _is_float(self, value: object) -> bool:
        return isinstance(value, self._framework.Tensor) and "float" in dtype_name(value)

    def _steadied(self, key: tuple, value: object) -> object:
        """The original's values where these differ only by rounding, so that a near tie falls the same way."""
        array = to_array(value, copy=False) if self._is_float(value) else None
        event = None if array is None else self._link.exchange(key, {}, array)
        if event is None or event.array is None or array is None or type(value) is not self._framework.Tensor:
            return value
        differs = is_close(event.array, array, dtype_name(value)) and not np.array_equal(event.array, array)
        return with_values(self._framework, value, event.array, array) if differs else value

    def _save(
        self, keyword: str, index: int, original: Callable[..., object], /, *args: object, **kwargs: object
    ) -> object:
        self._compare_saved(asker(), args[index] if len(args) > index else kwargs.get(keyword))
        return original(*args, **kwargs)

    def _save_several(self, original: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        self._compare_saved(asker(), {**{f"arr_{index}": it for index, it in enumerate(args[1:])}, **kwargs})
        return original(*args, **kwargs)

    def _compare_saved(self, frame: FrameType | None, saved: object) -> None:
        if call := self._callers.call("saved", frame):
            for path, value in self._tensors_of(saved, "", depth=8):
                self._compare(Call((*call.key, path), call.where, False), value, "saved", path or "the tensor")

    def _tensors_of(self, value: object, path: str, depth: int) -> Iterator[tuple[str, object]]:
        if isinstance(value, self._framework.nn.Module):
            value = {**dict(value.named_parameters()), **dict(value.named_buffers())}
        if isinstance(value, (self._framework.Tensor, np.ndarray)):
            yield path, value
        elif (numbers := _as_numbers(value)) is not None:  # such as the best score, and not an optimizer's settings
            if path.count("[") <= 2 and not any(map(is_of_the_machine, re.findall(r"\w+", path))):
                yield path, numbers
        elif depth and isinstance(value, (Mapping, list, tuple)):
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from self._tensors_of(item, f"{path}[{key!r}]", depth - 1)

    def _compare(self, call: Call, value: object, role: str, name: str) -> np.ndarray | None:
        """The original's values, if this run is to take them over."""
        link, array = self._link, to_array(value, copy=False)
        if array is None or (array.shape == _GENERATOR_STATE and array.dtype == np.uint8):
            return None
        facts = {"dtype": dtype_name(value), "result_at": call.where}
        event = link.exchange(call.key, facts, array)
        if link.leads:
            return None
        if event is None or event.array is None or (call.rewritten and not is_close(event.array, array, "float32")):
            link.is_exact = False
            link.unpaired[call.where] += 1
            return None
        about = {"role": role, "tensor": name, "where": call.where, **self._callers.changed_statement()}
        gap = link.report(event, event.array, array, about, facts)
        return event.array if gap.largest and event.array.shape == array.shape else None


def _as_numbers(value: object) -> np.ndarray | None:
    items = value if isinstance(value, (list, tuple)) and value else [value]
    are_numbers = all(isinstance(item, (float, np.floating)) or type(item) is int for item in items)
    return np.array(items, float) if are_numbers and not isinstance(value, tuple) else None
