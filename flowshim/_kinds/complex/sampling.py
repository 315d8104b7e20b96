"""Random complex numbers. The halves are drawn as neighbours in PyTorch's stream."""

import math
from typing import cast

from ..._core import dtypes
from ..._core.declare import ops
from ..._core.tensor import Tensor
from ..._ops.creation import size_of
from ..calls import Call
from ..packed.factories import finished, where_to
from .parts import RULES


def _as_drawn(tensor: Tensor) -> Tensor:
    if tensor.is_conj():
        tensor._parts[..., 1].neg_()
    return tensor


@RULES.generic("uniform_")
def _uniform(call: Call) -> Tensor:
    call.function(call.first._parts, *call.args[1:], **call.kwargs)
    return _as_drawn(call.first)


@RULES.of("normal_")
def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: object = None) -> Tensor:
    self._parts.normal_(mean, std / math.sqrt(2), generator=generator)
    return _as_drawn(self)


@RULES.generic("rand randn")
def _drawn(call: Call) -> Tensor:
    options = dict(call.kwargs)
    shape, generator = size_of(call.args, options), options.pop("generator", None)
    result = ops.empty(shape, dtype=dtypes.known(options["dtype"]), **where_to(options))
    return finished((result.uniform_ if call.name == "rand" else result.normal_)(generator=generator), options)


@RULES.of("normal")
def normal(mean: object = 0.0, std: object = 1.0, size: object = None, **options: object) -> Tensor:
    if isinstance(mean, Tensor):
        shape = ops.broadcast_shapes(mean.shape, getattr(std, "shape", ()))
        return cast(Tensor, (ops.randn(shape, dtype=mean.dtype, device=mean.device, **options) * std + mean).detach())
    generator = options.pop("generator", None)
    result = ops.empty(size, dtype=options["dtype"], **where_to(options))
    return finished(result.normal_(mean, std, generator=generator), options)


@RULES.generic("F.dropout F.alpha_dropout F.feature_alpha_dropout F.dropout1d F.dropout2d F.dropout3d")
def _dropout(call: Call) -> Tensor:
    named = call.bound(with_defaults=True).arguments
    if named["training"] and named["p"]:
        raise NotImplementedError(f"{call.name} is not implemented for complex numbers")
    return call.first
