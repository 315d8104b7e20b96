"""int16, the unsigned types and float8. An op decodes them, computes in a wider dtype, and encodes its result."""

import functools
from typing import cast

import numpy as np

from .._core import dtypes
from .._core.arguments import Dims, reduced_axes, reduced_shape, tensors_in
from .._core.declare import op, ops
from .._core.dtypes import DType
from .._core.errors import refuse, require
from .._core.promotion import map_tensors
from .._core.tensor import Tensor
from .._ops.common import holds_anywhere
from .._ops.creation import require_in_range
from .calls import Call
from .moves import MOVES
from .packed import tensor as packed
from .packed.codes import decoded, encoded, wide_dtype
from .packed.tensor import Packed
from .packed.writes import in_place

# Their results are places, counts or totals, whose dtype does not follow the input's.
_COUNTING = frozenset(
    """sum sum_to_size nansum prod cumsum cumprod trace argsort argmax argmin nonzero argwhere nonzero_static
    count_nonzero bincount searchsorted bucketize F.one_hot masked.sum masked.prod linalg.vander vander
    unravel_index""".split()
)
_COMPARING = frozenset("eq ne equal isnan isinf isfinite any all nonzero argwhere count_nonzero".split())
# These give the same bits, whether the upper half of uint64 is taken as negative or not.
_MODULAR = frozenset("add sub rsub mul sum prod bitwise_and bitwise_or bitwise_xor bitwise_not".split())


def _is_narrow(dtype: object) -> bool:
    return id(dtype) in dtypes.EMULATED_IDS and not cast(DType, dtype).is_complex


def is_concerned(call: Call) -> bool:
    return _is_narrow(call.wanted) or any(_is_narrow(tensor.dtype) for tensor in call.tensors)


def _data_dtype(call: Call) -> DType:
    """What the operands that are no indices promote to."""
    if call.operand_count:
        return dtypes.result_type(*call.args[: call.operand_count], *tensors_in(call.kwargs.values()))
    if call.name not in MOVES:
        return call.first.dtype if call.name not in ("max", "min") else dtypes.result_type(*call.tensors)
    named = call.bound().arguments
    data = tensors_in(named.get(name) for name in MOVES[call.name])
    if call.name.endswith("where"):
        return dtypes.result_type(*(named.get(name) for name in MOVES[call.name]))
    return functools.reduce(dtypes.promote_types, [x.dtype for x in (data if "tensors" in named else data[:1])])


def _require_exact(call: Call, tensor: Packed) -> None:
    if call.name in MOVES or call.name in _COMPARING:
        return
    if tensor.dtype.is_floating_point:
        refuse(f"{call.name} on {tensor.dtype}", "it can be stored, moved and cast. Convert it with float() first")
    if tensor.dtype is dtypes.uint64 and call.name not in _MODULAR and holds_anywhere(tensor._parts < 0):
        refuse(f"{call.name} on uint64 values of 2**63 or more", "OneFlow has only int64")


def _widened(call: Call) -> object:
    asked = call.kwargs.get("dtype")
    dtype = dtypes.known(asked) if asked is not None else _data_dtype(call)

    def wide(value: object) -> object:
        if isinstance(value, np.ndarray):
            return wide(ops.tensor(value, device=call.first.device))
        if isinstance(value, int) and dtype is dtypes.uint64 and value >> 63 == 1:
            return value - (1 << 64)
        return map_tensors(value, wide_tensor)

    def wide_tensor(tensor: Tensor) -> Tensor:
        if isinstance(tensor, Packed) and _is_narrow(tensor.dtype):
            _require_exact(call, tensor)
            return decoded(tensor) if _is_narrow(dtype) or not call.operand_count else tensor.to(dtype)
        is_byte = tensor.dtype in (dtypes.uint8, dtypes.int8) and call.wanted is dtypes.int16 and asked is None
        return tensor.int() if is_byte else tensor

    kwargs = {key: wide(value) for key, value in call.kwargs.items()}
    if _is_narrow(asked):
        kwargs["dtype"] = wide_dtype(asked)
        kwargs.pop("requires_grad", None)
    args = [*map(wide, call.args)]
    result = call.function(*args, **kwargs)
    if not _is_narrow(dtype) or (asked is None and call.name in _COUNTING):
        return call.args[0] if args and result is args[0] else result  # sum_to_size may have nothing to add
    results = tensors_in([result])
    values = results if call.name in ("aminmax", "meshgrid") else results[:1]
    narrowed = {id(x): encoded(x, dtype) for x in values if x.dtype is wide_dtype(dtype)}
    return map_tensors(result, lambda x: narrowed.get(id(x), x))


def _filled_in_place(call: Call) -> Tensor:
    target = cast(Packed, call.first)
    wide, bounds = decoded(target), call.args[1:]
    if call.name == "random_" and all(bound is None for bound in bounds):
        bounds = (0, min(dtypes.iinfo(target.dtype).max + 1, (1 << 63) - 1))
    return target.copy_(call.function(wide, *bounds, **call.kwargs))


def answer(call: Call) -> object:
    if (rule := packed.RULES.find(call)) is not None:
        return rule(call)
    if call.out_of_place is not None:
        return in_place(call)
    if call.declaration is None:
        refuse(f"{call.name} on {call.first.dtype}", "convert it to another dtype first")
    if call.name.endswith("_") and isinstance(call.first, Packed):
        return _filled_in_place(call)
    if call.name == "randint":
        bounds = [call.kwargs.get("low"), call.kwargs.get("high"), *call.args[: None if "size" in call.kwargs else -1]]
        require_in_range(np.array([n - 1 for n in bounds if isinstance(n, int)], object), call.kwargs["dtype"])
    return _widened(call)


@op(method=True, view=True, host=True)
def hash_tensor(input: Tensor, dim: Dims = None, *, keepdim: bool = False, mode: int = 0) -> Tensor:
    """The exclusive or of the elements' bits, as 64-bit numbers."""
    require(mode == 0, f"Unknown hash_tensor mode: {mode}")
    input = input.detach()
    bits = input.to(dtypes.float64, copy=True).view(dtypes.int64) if input.is_floating_point() else input.long()
    dims = reduced_axes(dim, len(input.shape))
    shape = reduced_shape(input.shape, dims, keepdim)
    rows = bits.movedim(dims, list(range(len(dims)))).flatten(0, len(dims) - 1) if dims else bits.unsqueeze(0)
    require(
        len(rows), "hash_tensor: Expected reduction dim to have non-zero size.", IndexError if dim else RuntimeError
    )
    while (half := len(rows) // 2) > 0:
        rows = ops.cat([rows[:half] ^ rows[half : 2 * half], rows[2 * half :]])
    return encoded(rows.reshape(shape), dtypes.uint64)
