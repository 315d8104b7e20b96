"""Tells a kernel's entry how a Python function is called. The entry knows only the names of what it reads."""

import inspect
import sys
from collections.abc import Sequence
from dataclasses import dataclass

_Parameter = inspect.Parameter
_MISSING = object()  # no entry takes this for an argument


@dataclass(frozen=True)
class Body:
    """What the plugin needs to call an op's Python body itself, past the entry point in dispatch.py."""

    by_position: tuple[str, ...]
    is_view: bool
    takes_tensor: bool
    ends_in_view: bool
    has_flats: bool
    keeps_usual_strides: bool  # whether the results are contiguous if the inputs are
    has_layout: bool


@dataclass(frozen=True)
class Binding:
    entry: str  # empty if there is only a body
    record: object  # handed back to Python for layouts and second derivatives. None is no op, and ignores the modes
    result_type: type | None
    read: tuple[str, ...]  # the parameters that the entry reads, in its order
    names: tuple[str, ...]  # all parameters
    defaults: tuple[object, ...]
    numbers: tuple[int, ...]  # of each in `read`, or -1
    positional: int  # how many can be given by position
    variadic: int  # which takes the remaining positions, or -1
    saves: int | None  # a bit for each of `read` that PyTorch saves, then one for the result
    has_layout: bool
    rereads: int | None  # likewise
    is_autocast: bool = False  # on the CPU
    writes: bool = False  # it is the in-place form of the entry's op
    body: Body | None = None


def without_entry(record: object) -> Binding:
    return Binding("", record, None, (), (), (), (), 0, -1, None, False, None)


def bind(
    entry: str,
    read: Sequence[str],
    signature: inspect.Signature,
    record: object = None,
    result_type: type | None = None,
    saves: Sequence[str] | None = None,
    has_layout: bool = False,
    rereads: Sequence[str] | None = None,
    is_reflected: bool = False,
) -> Binding:
    """`is_reflected`: the first two arguments come the other way round."""
    parameters = [p for p in signature.parameters.values() if p.kind is not _Parameter.VAR_KEYWORD]
    if len(parameters) < len(signature.parameters):
        named = {p.name for p in parameters}
        parameters += [_Parameter(sys.intern(n), _Parameter.KEYWORD_ONLY, default=None) for n in read if n not in named]
    if is_reflected:
        parameters[:2] = parameters[1::-1]
    names = tuple(p.name for p in parameters)
    if missing := [name for name in read if name not in names]:
        raise TypeError(f"the kernel {entry} reads {missing}, which its function does not take")
    kinds = [p.kind for p in parameters]

    def bits(chosen: Sequence[str] | None) -> int | None:
        return None if chosen is None else sum(1 << i for i, name in enumerate([*read, "result"]) if name in chosen)

    return Binding(
        entry=entry,
        record=record,
        result_type=result_type,
        read=tuple(read),
        names=names,
        defaults=tuple(_MISSING if p.default is p.empty else p.default for p in parameters),
        numbers=tuple(read.index(name) if name in read else -1 for name in names),
        positional=kinds.count(_Parameter.POSITIONAL_OR_KEYWORD),
        variadic=kinds.index(_Parameter.VAR_POSITIONAL) if _Parameter.VAR_POSITIONAL in kinds else -1,
        saves=bits(saves),
        has_layout=has_layout,
        rereads=bits(rereads),
    )
