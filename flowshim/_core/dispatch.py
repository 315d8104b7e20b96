"""The one entry point of an op: overrides, `out=`, autocast, the body, and what is owed for its results.

Where the op has a kernel in the plugin, that stands before this entry point, and goes by the same record.
"""

import functools
from typing import Any

import numpy as np

from .. import _native
from . import dtypes, modes
from .arguments import tensor_argument, tensors_in
from .autograd import saved
from .autograd.backward import differentiate
from .autograd.views import is_invalid
from .emulation import Emulation, is_emulated
from .errors import NeedsEmulation, refuse, reject_real_torch
from .grad_mode import no_grad
from .limits import is_out_of_reach
from .memory import settle
from .primitives import copy, is_dense, needs_grad
from .promotion import Body, beside, map_tensors
from .raw import LARGE, bare, check_fits, strides_of, windows_overlap
from .records import Declaration
from .results import Arguments, Keywords, arranged_call, follow_copies, owned, with_flats
from .state import context
from .tensor import Tensor, state_of
from .writes import as_read_by_write, check_writable, write

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}
_OPERANDS = (Tensor, int, float, complex, np.generic, np.ndarray)
_FOLLOW_STRIDES = ("matmul", "mm", "linear", "clone")  # these see to it themselves, and copy no transposed table
SELF_FIRST = ("add", "mul", "and", "or", "xor")  # in PyTorch's reflected operators


def normalised(declaration: Declaration, args: Arguments, kwargs: Keywords) -> Arguments:
    """Moves leading keyword arguments to their positions; changes `kwargs` to match."""
    parameters = declaration.parameters
    for key in [key for key in kwargs if key not in parameters]:
        if _NUMPY_KEYWORDS.get(key) in parameters:
            kwargs[_NUMPY_KEYWORDS[key]] = kwargs.pop(key)
    while len(args) < declaration.positional and parameters[len(args)] in kwargs:
        args += (kwargs.pop(parameters[len(args)]),)
    return args


def entry_point(declaration: Declaration) -> Body:
    takes_tensor, view, name = declaration.takes_tensor, declaration.view, declaration.name
    ends_in_view = declaration.ends_in_view
    takes_data = declaration.parameters[:1] == ("data",)  # which may be long, and is only read

    def call(*args: Any, **kwargs: Any) -> Any:
        special = [] if takes_data else modes.overriding((*args, *kwargs.values()) if kwargs else args)
        if special or context.function_modes:
            return modes.dispatch(call, special, args, kwargs)
        if kwargs:
            if "out" in kwargs:
                out = kwargs.pop("out")
                return call(*args, **kwargs) if out is None else into(out, _uncast(call, args, kwargs), name)
            args = normalised(declaration, args, kwargs)
            if id(kwargs.get("dtype")) in dtypes.EMULATED_IDS:
                return Emulation.answer(call, args, kwargs, NeedsEmulation(kwargs["dtype"]))
        try:
            if context.autocast and (declaration.autocast or not view):
                return modes.autocast(declaration.autocast, call, args, kwargs)
            return plain(args, kwargs)
        except NeedsEmulation as error:
            need = error.with_traceback(None)
        return Emulation.answer(call, args, kwargs, need)

    def plain(args: Arguments, kwargs: Keywords) -> Any:
        if takes_tensor and args and not isinstance(args[0], Tensor):
            tensor_argument(args[0], name)
        result = declaration.run(*args, **kwargs) if view else _computed(declaration, args, kwargs)
        if ends_in_view and (ends_in_view is True or ends_in_view(tensors_in((*args, *kwargs.values())))):
            for tensor in tensors_in([result]):
                state_of(tensor).is_view_in_torch = True
        return result

    return call


def _computed(declaration: Declaration, args: Arguments, kwargs: Keywords) -> Any:
    inputs = tensors_in((*args, *kwargs.values()) if kwargs else args)
    if any(map(is_out_of_reach, inputs)) and declaration.name not in _FOLLOW_STRIDES:
        args, kwargs = map_tensors((args, kwargs), lambda tensor: copy(tensor) if is_out_of_reach(tensor) else tensor)
    if context.saves is not None:  # a part of another op, which will see to the rest
        return with_flats(declaration, args, kwargs, owned(declaration.run(*args, **kwargs), inputs))
    if not _native.runs_host_ops_inline():
        _check_room(inputs)
    saves: list[saved.Saved] = []
    context.saves = saves
    try:
        result = owned(declaration.run(*args, **kwargs), inputs)
    except RuntimeError:
        if not any(map(is_invalid, inputs)):
            raise
        saves.clear()
        with no_grad():  # only the op's parts may have asked for the view's node, as those of argmax do
            result = owned(declaration.run(*args, **kwargs), inputs)
        if any(dtypes.is_float(tensor.dtype) for tensor in tensors_in([result])):
            raise
    finally:
        context.saves = None
    return _handed_over(declaration, args, kwargs, inputs, saves, result)


def finish(
    declaration: Declaration,
    args: Arguments,
    kwargs: Keywords,
    inputs: list[Tensor],
    saves: list[saved.Saved] | None,
    result: object,
) -> object:
    """The rest of _computed(), where the plugin has run the body. Inside another op there are no `saves`."""
    if saves is None:
        return with_flats(declaration, args, kwargs, owned(result, inputs))
    with context.changed(saves=saves):
        result = owned(result, inputs)
    return _handed_over(declaration, args, kwargs, inputs, saves, result)


def _handed_over(
    declaration: Declaration,
    args: Arguments,
    kwargs: Keywords,
    inputs: list[Tensor],
    saves: list[saved.Saved],
    result: object,
) -> object:
    result = with_flats(declaration, args, kwargs, result)
    if declaration.layout is not None and inputs:
        computed, result = result, arranged_call(declaration, result, inputs, args, kwargs)
        if saves:
            follow_copies(saves, tensors_in([computed]), tensors_in([result]))
    if saves:
        results = tensors_in([result])
        declared, rereads = declaration.saved(args, kwargs, results), declaration.rereads
        views = declaration.through_views(inputs) if callable(declaration.through_views) else declaration.through_views
        fixed = declaration.named((*views, "result"), args, kwargs, results) if views else results
        saved.settle(declaration.name, saves, declared, inputs, fixed)
        reread = declaration.named(rereads, args, kwargs, results) if rereads else ()
        saved.guard(saves, [*inputs, *results] if declared is None else declared, reread, is_alike=rereads is None)
    settle(inputs)
    return result


def _check_room(inputs: list[Tensor]) -> None:
    """Most results are no larger than an input. The primitives check those that can be."""
    for tensor in inputs:
        if tensor.numel() > LARGE and tensor.is_local and not tensor.is_cuda:
            check_fits(tensor.shape, tensor.dtype, {"device": tensor.device})


def replay(
    declaration: Declaration, given: Keywords, wanted: list[str], gradients: list[Tensor], output: Tensor | None
) -> list[Tensor]:
    """The recorded gradients of a call that a kernel answered, from the op's body. `output`, if the kernel kept it."""

    def compute(*tensors: Tensor) -> Any:
        kwargs = {**given, **dict(zip(wanted, tensors))}
        args, saves = normalised(declaration, (), kwargs), list[saved.Saved]()
        with context.changed(saves=saves):  # so that nothing is strict
            result = with_flats(declaration, args, kwargs, declaration.run(*args, **kwargs))
        if output is not None:
            follow_copies(saves, tensors_in([result]), [output])
        return result

    return differentiate(compute, [given[name] for name in wanted], gradients, record=True)


def _uncast(compute: Body, args: Arguments, kwargs: Keywords) -> Any:
    """Autocast leaves a call alone if it has a tensor to write to."""
    if not context.autocast:
        return compute(*args, **kwargs)
    with context.changed(autocast={}):
        return compute(*args, **kwargs)


def fitted(value: Tensor, target: Tensor) -> Tensor:
    if value.dtype is target.dtype:
        return value
    if not dtypes.can_cast(value.dtype, target.dtype):
        raise RuntimeError(f"result type {value.dtype} can't be cast to the desired output type {target.dtype}")
    return value.to(target.dtype)


def into(out: Any, result: Any, name: str) -> Any:
    if not isinstance(result, Tensor):
        filled = [into(target, value, name) for target, value in zip(out, result, strict=True)]
        return type(result)(*filled) if hasattr(result, "_fields") else tuple(filled)
    if needs_grad(result, out):
        raise RuntimeError(
            f"{name}(): functions with out=... arguments don't support automatic differentiation, "
            "but one of the arguments requires grad."
        )
    result = fitted(result, tensor_argument(out, name))
    if is_emulated(out):
        return out.resize_(result.shape).copy_(result)
    if out.shape != result.shape:
        out.resize_(result.shape)
        if not is_dense(result):
            out.as_strided_(result.shape, strides_of(result))
    write(out, beside(result, out))
    return out


def update(target: Tensor, compute: Body, *args: Any, **kwargs: Any) -> Tensor:
    """The in-place form of compute(target, ...)."""
    check_writable(target)
    if windows_overlap(target):
        refuse("an in-place op on a view whose elements overlap", "the result depends on their order. Clone it first")
    declaration: Declaration | None = getattr(compute, "_declaration", None)
    if (
        target.is_cuda
        and declaration
        and declaration.cuda_in_place
        and declaration.cuda_in_place(target, *args, **kwargs)
    ):
        return target
    outer = context.saves
    saves = context.saves = [] if outer is None else outer
    try:
        source = as_read_by_write(target)
        result = _uncast(compute, (source, *args), kwargs) if context.autocast else compute(source, *args, **kwargs)
        if result.shape != target.shape:
            raise RuntimeError(
                f"output with shape {list(target.shape)} doesn't match the broadcast shape {list(result.shape)}"
            )
        result = fitted(result, target)
    finally:
        context.saves = outer
    if outer is None and saves:
        declared = declaration and declaration.saved((target, *args), kwargs, [result])
        # The op may read the old value of its own target.
        memory = target._state and target._state.memory
        strict = [x for x in declared or () if x._state is not None and x._state.memory is not memory]
        saved.settle(compute.__name__, saves, strict, tensors_in((target, *args, *kwargs.values())), [result])
    if result is not source:
        written = bare(result)
        write(target, result, fresh=True)
        if outer is None:
            follow_copies(saves, [written], [target])
    return target


def overridable(function: Body) -> Body:
    """Shows __torch_function__ a method that is no op."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        special = modes.overriding((*args, *kwargs.values()) if kwargs else args)
        if special or context.function_modes:
            return modes.dispatch(call, special, args, kwargs)
        return function(*args, **kwargs)

    call.__name__ = function.__name__.removesuffix("_op")
    return call


def in_place_entry_point(call: Body) -> Body:
    def call_in_place(*args: Any, **kwargs: Any) -> Tensor:
        target = tensor_argument(args[0] if args else kwargs.pop("input"), call.__name__)
        special = modes.overriding((*args, *kwargs.values()) if kwargs else args)
        if context.function_modes or (special and not all(isinstance(x, Tensor) and x.is_sparse for x in special)):
            return modes.dispatch(call_in_place, special, (target, *args[1:]), kwargs)
        if target.is_sparse:
            return target._become(call(target, *args[1:], **kwargs))
        return update(target, call, *args[1:], **kwargs)

    call_in_place._out_of_place = call  # type: ignore[attr-defined]
    return call_in_place


def operators(name: str, call: Body, in_place: Body | None) -> dict[str, Body]:
    def accepts(other: Any) -> bool:
        if isinstance(other, _OPERANDS):
            return True
        reject_real_torch(other)
        return hasattr(type(other), "__torch_function__")

    def forward(self: Tensor, other: Any) -> Any:
        return call(self, other) if accepts(other) else NotImplemented

    def reflected(self: Tensor, other: Any) -> Any:
        if name == "truediv" and isinstance(other, (Tensor, int, float)):  # which decides what is saved
            return self.reciprocal() * other
        if isinstance(other, Tensor) and name in SELF_FIRST:  # and the layout
            return call(self, other)
        return call(other, self) if accepts(other) else NotImplemented

    def augmented(self: Tensor, other: Any) -> Any:
        return in_place(self, other) if in_place and accepts(other) else NotImplemented

    forms: dict[str, Body] = {f"__{name}__": forward}
    if name not in ("eq", "ne", "lt", "le", "gt", "ge"):
        forms |= {f"__r{name}__": reflected, f"__i{name}__": augmented}
    for dunder, form in forms.items():
        form.__name__ = form.__qualname__ = dunder
    return forms
