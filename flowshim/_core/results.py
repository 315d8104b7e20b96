"""What is done to the results of an op's body, before the program gets them."""

import itertools
from collections.abc import Sequence
from typing import Any

from . import layouts
from .autograd import saved
from .autograd.flats import depend_in_name
from .autograd.views import catch_up, has_node
from .layouts import Strides
from .memory import leave_base, memory_of
from .primitives import copy, is_dense, with_strides
from .promotion import map_tensors
from .raw import strides_of, views_are_copies
from .records import Declaration
from .tensor import Tensor

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def owned(result: Any, inputs: list[Tensor]) -> Any:
    """Results that are contiguous, share nothing with the inputs, and are no views of some temporary."""
    if not isinstance(result, Tensor):
        return map_tensors(result, lambda tensor: owned(tensor, inputs))
    if result.is_sparse or result._is_stand_in:
        return result
    own = result._state
    for tensor in inputs:
        if tensor is result or (own is not None and tensor._state is not None and tensor._state.memory is own.memory):
            return copy(result)
    if not is_dense(result):
        return copy(result)
    if own is not None and own.memory.shared:
        catch_up(result)
        leave_base(result)
        own.memory.shared = own.memory.extent = None
    if own is not None:
        own.memory.exact_layout = None
    return result


def laid_out(tensor: Tensor, strides: Strides | None) -> Tensor:
    """For a fresh, contiguous tensor."""
    if tensor._is_stand_in:
        return tensor._laid_out(strides)
    if strides is None or not tensor.numel() or views_are_copies(tensor) or strides == strides_of(tensor):
        return tensor
    return with_strides(tensor, strides)


def arranged(declaration: Declaration, result: Any, inputs: Sequence[Tensor]) -> Any:
    rule = declaration.layout
    assert rule is not None
    return map_tensors(result, lambda tensor: laid_out(tensor, rule(inputs, tensor.shape)))


def arranged_call(
    declaration: Declaration, result: object, inputs: Sequence[Tensor], args: Arguments, kwargs: Keywords
) -> object:
    if type(declaration.layout) is not layouts.BySettings:
        return arranged(declaration, result, inputs)
    chosen = declaration.layout.choose(*args, **kwargs)
    rules = iter(chosen) if isinstance(chosen, tuple) else itertools.repeat(chosen)
    return map_tensors(result, lambda tensor: laid_out(tensor, next(rules)(inputs, tensor.shape)))


def follow_copies(saves: list[saved.Saved], computed: list[Tensor], shown: list[Tensor]) -> None:
    """Where a result was copied on its way to the program, what was saved of it follows."""
    for old, new in zip(computed, shown):
        if memory_of(old) is not memory_of(new) and has_node(new) and not views_are_copies(new):
            for each in saves:
                each.follow_result(old, new)


def with_flats(declaration: Declaration, args: Arguments, kwargs: Keywords, result: Any) -> Any:
    names = declaration.flat_in or (declaration.one_node and declaration.saves)
    if not names:
        if type(result) is not Tensor or result.numel():
            return result
        return depend_in_name(declaration.name, result, declaration.saved(args, kwargs, [result]) or (), True)
    return map_tensors(
        result,
        lambda tensor: depend_in_name(
            declaration.name, tensor, declaration.named(names, args, kwargs, [tensor]), bool(declaration.flat_in)
        ),
    )
