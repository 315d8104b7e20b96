"""Which of flowshim's Python functions each C++ front in src/eager stands before."""

from collections.abc import Iterator
from typing import Any

from .._backend import internal
from .._core import dtypes, history, memory, primitives
from .._core.declare import F, linalg, ops
from .._core.generator import Generator, default_generator
from .._core.state import state
from .._core.tensor import Parameter, Tensor
from .._ops.common import RETURN_TYPES
from ..nn import _recurrence
from ..optim import _rule, _updates

_OPS = """
    add sub mul div pow eq ne lt le gt ge neg abs square sqrt rsqrt reciprocal exp log erf tanh sigmoid relu clamp
    clamp_min masked_fill sum mean softmax log_softmax logsumexp norm pairwise_distance cdist matmul mm bmm index_select
    reshape view flatten unsqueeze squeeze t transpose permute narrow select chunk split item detach clone contiguous
    cat stack unbind expand flip gather nonzero where sin cos expm1 log1p cumsum argsort argmax argmin amax amin
"""
_METHODS = "add_ sub_ mul_ div_ relu_ copy_ zero_ fill_ clamp_ lerp_ addcmul_ addcdiv_ index_add_"
_FUNCTIONAL = """
    relu gelu silu softmax log_softmax normalize linear embedding dropout conv1d conv2d conv3d max_pool2d avg_pool2d
    adaptive_avg_pool2d layer_norm batch_norm cross_entropy nll_loss mse_loss margin_ranking_loss leaky_relu
"""
_DTYPES = "float32 float64 float16 bfloat16 int64 int32 int8 uint8 bool"  # in the order of DType, in array.h
_OPERATORS = {
    **{name: name for name in ("add", "sub", "mul", "pow", "matmul", "eq", "ne", "lt", "le", "gt", "ge", "getitem")},
    **{"truediv": "div", "radd": "add", "rmul": "mul", "rsub": "rsub", "rtruediv": "rdiv", "setitem": "setitem"},
    **{"iadd": "add_", "isub": "sub_", "imul": "mul_", "itruediv": "div_"},
}


def _functions() -> Iterator[tuple[Any, str]]:
    yield from ((getattr(ops, name), name) for name in _OPS.split())
    yield from ((getattr(Tensor, name), name) for name in _METHODS.split())
    yield from ((getattr(Tensor, f"__{operator}__"), name) for operator, name in _OPERATORS.items())
    yield from ((getattr(F, name), f"F.{name}") for name in _FUNCTIONAL.split())
    yield from ((getattr(linalg, name), f"linalg.{name}") for name in ("norm", "vector_norm"))
    yield from ((getattr(Generator, f"_{name}"), f"Generator.{name}") for name in ("uniform", "normal", "permutation"))
    yield from ((getattr(_updates, name), name) for name in ("sgd_update", "adam_update", "adagrad_update"))
    yield _rule.advance, "advance"
    yield _recurrence.lstm_layer, "lstm_layer"
    yield history.check, "history.check"
    yield from ((getattr(primitives, name), name) for name in ("bare", "cast", "constant"))


def connect(plugin: Any) -> None:
    internal.eager.Sync()  # no op may be looking up a kernel meanwhile
    plugin.install(
        {
            "Tensor": Tensor,
            "Parameter": Parameter,
            "Memory": memory.Memory,
            "state": state,
            "mark_borrowed": memory.mark_borrowed,
            "with_weak": memory._with_weak,
            "generator": default_generator,
            "dtypes": tuple(dtypes.SUPPORTED[name] for name in _DTYPES.split()),
        }
    )
    for function, name in _functions():
        plugin.attach(function, name)
    for name in ("topk", "sort", "max", "min"):
        plugin.attach(getattr(ops, name), name, RETURN_TYPES[name])
