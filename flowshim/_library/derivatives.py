"""The kernels that register_autograd and register_autocast give an op."""

from collections.abc import Sequence

from .._core import dtypes
from .._core.promotion import map_tensors
from .._core.raw import needs_grad
from .._core.state import context
from .._core.tensor import Tensor
from .._core.transforms import Function, leaves_of
from ..autograd import function
from . import keys
from .operators import OpOverload

_Lengths = list[int | None]  # of each list of tensors, and None for any other value


def _flattened(values: Sequence[object], lengths: _Lengths) -> list[object]:
    flat: list[object] = []
    for value, length in zip(values, lengths):
        flat += [value] if length is None else value if isinstance(value, (list, tuple)) else [value] * length
    return flat


def _nested(flat: Sequence[object], lengths: _Lengths) -> tuple[object, ...]:
    rest = iter(flat)
    return tuple(next(rest) if length is None else [next(rest) for _ in range(length)] for length in lengths)


def _lengths(values: Sequence[object]) -> _Lengths:
    return [len(x) if isinstance(x, list) and any(isinstance(y, Tensor) for y in x) else None for x in values]


def autograd_kernel(op: OpOverload, backward: Function | None, setup_context: Function | None) -> Function:
    """An autograd.Function follows only the tensors that it is given one by one, so lists are spread out for it."""
    has_keywords = any(argument.kwarg_only for argument in op._schema.arguments)
    has_one_result = len(op._schema.returns) < 2

    def below(args: Sequence[object], kwargs: dict[str, object]) -> object:
        return op.redispatch(keys._after_autograd_keyset, *args, **kwargs)

    def forward(ctx: function.FunctionCtx, call: "_Call", *flat: object) -> tuple[object, ...]:
        args = _nested(flat, call.inputs)
        result = below(args, call.kwargs)
        ctx.needs_input_grad = _nested(ctx.needs_input_grad[1:], call.inputs)  # type: ignore[assignment]
        if setup_context is not None:
            keywords = {"keyword_only_inputs": call.kwargs} if has_keywords else {}
            setup_context(ctx=ctx, inputs=args, output=result, **keywords)
        results: Sequence[object] = [result] if has_one_result else result  # type: ignore[assignment]
        call.outputs, vars(ctx)["_call"] = _lengths(results), call
        return tuple(_flattened(results, call.outputs))

    def gradients(ctx: function.FunctionCtx, *flat: object) -> tuple[object, ...]:
        if backward is None:
            raise RuntimeError(
                f"Trying to backward through {op} but no autograd formula was registered. "
                "Please use register_autograd to add one."
            )
        call = vars(ctx)["_call"]
        found = backward(ctx, *_nested(flat, call.outputs))
        results = found if isinstance(found, tuple) else (found,)
        required = sum(not (each.kwarg_only or each.has_default_value()) for each in op._schema.arguments)
        if not required <= len(results) <= len(call.inputs):
            raise RuntimeError(f"the backward of {op} returned {len(results)} gradients for {len(call.inputs)} inputs")
        return None, *_flattened([*results, *[None] * len(call.inputs)], call.inputs)

    members = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
    node = type(f"GeneratedBackwardFor_{str(op).replace('.', '_')}", (function.Function,), members)

    def kernel(*args: object, **kwargs: object) -> object:
        if not needs_grad(*leaves_of(args)):
            return below(args, kwargs)
        call = _Call(_lengths(args), kwargs)
        results = _nested(node.apply(call, *_flattened(args, call.inputs)), call.outputs)  # type: ignore[attr-defined]
        return results[0] if has_one_result else results

    return kernel


class _Call:
    def __init__(self, inputs: _Lengths, kwargs: dict[str, object]) -> None:
        self.inputs, self.kwargs = inputs, kwargs
        self.outputs: _Lengths = []


def autocast_kernel(op: OpOverload, device_type: str, dtype: dtypes.DType) -> Function:
    def cast(tensor: Tensor) -> Tensor:
        is_eligible = dtypes.is_float(tensor.dtype) and tensor.dtype is not dtypes.float64
        return tensor.to(dtype) if is_eligible and tensor.device.type == device_type else tensor

    def kernel(*args: object, **kwargs: object) -> object:
        with context.changed(autocast={}):
            return op(*map_tensors(args, cast), **kwargs)

    return kernel
