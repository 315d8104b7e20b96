"""The kinds of tensor that OneFlow lacks: meta tensors, complex ones, and those of the narrow dtypes."""

from collections.abc import Mapping, Sequence

from .._core.dispatch import into
from .._core.emulation import Emulation, Function
from .._core.errors import NeedsEmulation, refuse
from .._core.state import context
from . import complex, meta, narrow
from .calls import Call


def _answer(
    function: Function, args: Sequence[object], kwargs: Mapping[str, object], need: NeedsEmulation | None
) -> object:
    call = Call.of(function, args, kwargs, need and need.wanted)
    if (out := call.kwargs.pop("out", None)) is not None:
        return into(out, function(*call.args, **call.kwargs), call.name)
    if context.autocast:
        with context.changed(autocast={}):  # it casts none of these, and must not cast their parts
            return _answer(function, call.args, call.kwargs, need)
    try:
        if meta.is_concerned(call):
            return meta.answer(call)
        return narrow.answer(call) if narrow.is_concerned(call) else complex.answer(call)
    except NeedsEmulation as error:
        wanted = error.wanted
    refuse(f"{call.name} with {wanted}", "convert its operands to another dtype or device first")


Emulation.answer = _answer
