"""repr() of tensors, in PyTorch's layout."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from . import dtypes
from .arrays import Array, to_array
from .autograd.views import is_invalid
from .declare import method
from .emulation import is_emulated
from .state import state
from .tensor import Parameter, Tensor


@dataclass
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_options = _Options()
_PROFILES = {"default": _Options(), "short": _Options(2, edgeitems=2), "full": _Options(threshold=math.inf)}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    for option in fields(_Options):
        if given.get(option.name) is not None:
            setattr(_options, option.name, given[option.name])
        elif profile is not None:
            setattr(_options, option.name, getattr(_PROFILES[profile], option.name))
    _options.sci_mode = sci_mode


def _cells(shown: Array) -> tuple[Any, int]:
    """How to write one number, and the width of a column."""
    if shown.dtype.kind == "c":
        (real, width), (imaginary, more) = _cells(shown.real), _cells(shown.imag)

        def both(value: complex) -> str:
            after = imaginary(value.imag)
            return f"{real(value.real):>{width}}{'' if after[0] == '-' else '+'}{after}j"

        return both, width + more + 1
    if shown.dtype.kind != "f":
        return str, max(len(str(value)) for value in shown.ravel().tolist())
    telling = shown[np.isfinite(shown) & (shown != 0)].astype(np.float64)
    sizes = np.abs(telling)
    whole = bool((telling == np.ceil(telling)).all())
    scientific = _options.sci_mode
    if scientific is None:
        scientific = bool(sizes.size) and (sizes.max() / sizes.min() > 1e3 or sizes.max() > 1e8 or sizes.min() < 1e-4)

    def write(value: float) -> str:
        if scientific:
            return f"{value:.{_options.precision}e}"
        if whole:
            return f"{value:.0f}" + "." * math.isfinite(value)
        return f"{value:.{_options.precision}f}"

    return write, max((len(write(value)) for value in telling.tolist()), default=1)


def show_values(array: Array, indent: int) -> str:
    if not array.size:
        return "[]"
    edge = _options.edgeitems
    cut = [array.size > _options.threshold and size > 2 * edge for size in array.shape]
    for dim in np.flatnonzero(cut):
        array = array.take([*range(edge), *range(array.shape[dim] - edge, array.shape[dim])], dim)
    write, width = _cells(array)

    def lay_out(part: Any, depth: int) -> str:
        if depth == array.ndim:
            return str(write(part).rjust(0 if array.dtype.kind == "c" else width))
        items = [lay_out(item, depth + 1) for item in part]
        margin = " " * (indent + depth + 1)
        if depth < array.ndim - 1:
            items[edge:edge] = ["..."] * cut[depth]
            return "[" + ("," + "\n" * (array.ndim - depth - 1) + margin).join(items) + "]"
        items[edge:edge] = [" ..."] * cut[depth]
        each = max(1, (_options.linewidth - indent - depth) // (width + 2))
        return "[" + (",\n" + margin).join(", ".join(items[i : i + each]) for i in range(0, len(items), each)) + "]"

    return lay_out(array.tolist(), 0)


def notes_on(tensor: Tensor) -> list[str]:
    notes = []
    if not tensor.is_local:
        notes += [f"placement={tensor.placement}", f"sbp={tensor.sbp}"]
    elif tensor.is_cuda:
        notes.append(f"device='{tensor.device}'")
    if tensor.is_lazy or (not tensor.numel() and len(tensor.shape) != 1):
        notes.append(f"size={tuple(tensor.shape)}")
    implied = [state.default_dtype]
    if tensor.numel():
        implied += [dtypes.int64, dtypes.bool_, dtypes.COMPLEX_OF.get(state.default_dtype)]
    if not any(tensor.dtype is dtype for dtype in implied):
        notes.append(f"dtype={tensor.dtype}")
    return notes


def _autograd_notes(tensor: Tensor) -> list[str]:
    if is_invalid(tensor):
        return ["grad_fn=<Invalid>"]
    if tensor.grad_fn is not None:
        return [f"grad_fn=<{tensor.grad_fn.name()}>"]
    return ["requires_grad=True"] * tensor.requires_grad


def tensor_repr(self: Tensor, *, tensor_contents: str | None = None) -> str:
    if is_emulated(self):
        return str(self._text(tensor_contents))
    return with_notes(
        self,
        lambda indent: tensor_contents or ("..." if self.is_lazy else show_values(to_array(self), indent)),
        notes_on(self),
    )


def with_notes(tensor: Tensor, contents: Callable[[int], str], notes: list[str]) -> str:
    """`contents` takes the indent."""
    opening = "tensor(" if tensor.__class__ is Tensor or isinstance(tensor, Parameter) else type(tensor).__name__ + "("
    text = opening + contents(len(opening))
    column = len(text) - text.rfind("\n") + 1
    for note in notes + _autograd_notes(tensor):
        if column + len(note) + 2 > _options.linewidth:
            text, column = f"{text},\n{' ' * len(opening)}{note}", len(opening) + len(note)
        else:
            text, column = f"{text}, {note}", column + len(note) + 2
    return text + ")"


method(tensor_repr, "__repr__")
Tensor.__str__ = lambda self: repr(self)
