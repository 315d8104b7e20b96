"""Hands the plugin the objects of the core that it works with. It imports none of them itself."""

from .. import _native
from .._backend import flow, graph
from . import dispatch, dtypes, memory, results, writes
from .autograd import accumulation, backward, derivatives, leaves, passes, saved  # noqa: F401  (leaves adds methods)
from .devices import CPU
from .emulation import Emulation
from .errors import NeedsEmulation
from .generator import Generator, default_generator
from .observers import watching
from .state import context, state
from .tensor import Memory, Parameter, Tensor, TensorState

_DTYPES = "float32 float64 float16 bfloat16 int64 int32 int8 uint8 bool"  # in the order of DType, in array.h

if _native.plugin is not None:
    _native.plugin.connect(
        {
            **{kind.__name__: kind for kind in (Tensor, Parameter, TensorState, Memory, NeedsEmulation, Generator)},
            "dtypes": tuple(dtypes.SUPPORTED[name] for name in _DTYPES.split()),
            "context": context,
            "generator": default_generator,
            "sequence": derivatives.sequence,
            "accumulating": accumulation.accumulating,
            "save_for_kernel": saved.save_for_kernel,
            "raise_modified": saved.raise_modified,
            "guard_for_kernel": saved.guard_for_kernel,
            "guard_recorded": derivatives.guard_recorded,
            "raise_freed": saved.raise_freed,
            "made_without_grad": memory.MADE_WITHOUT_GRAD,
            "one_of_several": memory.ONE_OF_SEVERAL,
            "before_write": writes.before_write,
            "arranged": results.arranged,
            "replay": dispatch.replay,
            "finish": dispatch.finish,
            "answer_emulated": lambda *call: Emulation.answer(*call),
            "Pass": passes.Pass,
            "Edge": graph.Edge,
            "watching": watching,
            "own_copy": accumulation.own_copy,
            "raise_unused": backward.raise_unused,
            "Size": flow.Size,
            "device": flow.device,
            "cpu": CPU,
            "state": state,
        }
    )
