"""torch.nn.functional. The ops are declared in _ops."""

from typing import Any

from .._core.exports import export, missing
from .._core.tensor import Tensor as Tensor
from ..overrides import handle_torch_function as handle_torch_function
from ..overrides import has_torch_function as has_torch_function
from ..overrides import has_torch_function_unary as has_torch_function_unary
from ..overrides import has_torch_function_variadic as has_torch_function_variadic
from ._attention import multi_head_attention_forward as multi_head_attention_forward

from . import _reduction as _Reduction  # noqa: F401  # isort: skip

export(globals())


def __getattr__(name: str) -> Any:
    raise missing(__name__, name)
