"""Devices. OneFlow aborts on CUDA without a driver, so none reaches it unchecked."""

import operator
import os
import re
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._backend import C, flow, gpu_random, gpus, internal, spelling
from .errors import NeedsEmulation, OutOfMemoryError, refuse
from .portable import portable
from .state import context

CPU = flow.device("cpu")
_KNOWN = ("cpu", "cuda", "meta", "mps", "xpu", "xla", "hpu", "mtia", "hip", "lazy", "privateuseone")
_GPUS = [flow.device("cuda", index) for index in range(gpus.COUNT)]
started_gpus: set[int] = set()
_starting = threading.Lock()
if gpus.COUNT and _native.plugin is not None:
    _native.plugin.watch_gpus(OutOfMemoryError)


def _gpu_problem(index: int) -> str | None:
    if not gpus.COUNT:
        return "OneFlow found no NVIDIA GPU with a working driver"
    if index >= gpus.COUNT:
        return f"invalid device ordinal: there are only {gpus.COUNT} GPUs"
    properties = gpus.PROPERTIES[index]
    if not 6 <= properties.major <= 8:
        return (
            f"{properties.name} has compute capability {properties.major}.{properties.minor}, "
            "and OneFlow 0.9.0 is built for 6.0 to 8.x"
        )
    return None


def cuda_problem() -> str | None:
    """Why no GPU can be used, or None if one can."""
    return _gpu_problem(0) if all(map(_gpu_problem, range(gpus.COUNT))) else None


class _CurrentGpu(flow.device):  # type: ignore[name-defined]
    """`cuda` without an index: whichever GPU is current when it is used. OneFlow's functions see the rank's own."""

    index = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _CurrentGpu)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash("cuda")


_CURRENT_GPU = _CurrentGpu("cuda") if gpus.COUNT else None


@dataclass(frozen=True)
class AbsentDevice:
    """Programs name devices that they never use, such as `cuda` on a machine without one."""

    type: str
    index: int | None = None

    __str__ = spelling.device_text
    __repr__ = spelling.device_repr


class _DeviceMeta(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, (flow.device, AbsentDevice))


class device(metaclass=_DeviceMeta):
    __module__ = "flowshim"
    type: str
    index: int

    def __new__(cls, type: Any = None, index: int | None = None, *, device: "Named | None" = None) -> Any:
        type = device if type is None else type
        if isinstance(type, (flow.device, AbsentDevice)):
            return type
        if not isinstance(type, str):
            type, index = "cuda", operator.index(type)
        parts = re.fullmatch(r"([a-z]+)(?::(\d+))?", type)
        if not parts or parts[1] not in _KNOWN:
            raise RuntimeError(f"Expected one of {', '.join(_KNOWN)} device type at start of device string: {type}")
        index = index if parts[2] is None else int(parts[2])
        if index is not None and index < 0:
            raise RuntimeError("Device index must not be negative")
        if parts[1] == "cpu":
            return CPU
        if parts[1] == "cuda" and (index or 0) < gpus.COUNT:
            return _CURRENT_GPU if index is None else _GPUS[index]
        return AbsentDevice(parts[1], index)


Named = device | str | int


def gpu_index(wanted: Named | None = None) -> int:
    """Of a GPU that can be used; None is the current one. It is not started."""
    found = device("cuda" if wanted is None else wanted)
    if found.type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {wanted}")
    index = context.current_gpu if found.index is None else int(found.index)
    if index not in started_gpus and (reason := _gpu_problem(index)):
        raise RuntimeError(f"cannot use {found}: {reason}. Run `flowmigrate doctor` for the fix.")
    return index


def _start(index: int) -> None:
    """Makes all that OneFlow allocates outside its pool. Later the GPU may be full, and it would abort."""
    with _starting, internal.lazy_mode.guard(False):
        if index not in started_gpus:
            if os.environ.get("CUDA_VISIBLE_DEVICES") != gpus.VISIBLE:
                warnings.warn("CUDA_VISIBLE_DEVICES was changed too late: set it before the import", stacklevel=1)
            C.to(C.to(C.empty([1], dtype=flow.float32, device=CPU), _GPUS[index]), CPU)  # the streams
            gpu_random.make_for(index)
            internal.eager.Sync()
            started_gpus.add(index)


def usable(wanted: Any) -> Any:
    """A device that OneFlow can compute on; None is the default one."""
    if wanted is None:
        wanted = context.default_device
        if wanted is None:
            return CPU
    found = device(wanted)
    if found is CPU or found.type == "cpu":
        return found
    if found.type == "meta":
        raise NeedsEmulation("meta")
    if found.type != "cuda":
        refuse(f"the device {found.type!r}", "OneFlow computes on 'cpu' and 'cuda'")
    index = gpu_index(found)
    gpus.require_unforked()
    if index not in started_gpus:
        _start(index)
    return _GPUS[index]


def require_together(tensors: Sequence[flow.Tensor], scalars_travel: bool = True) -> None:  # type: ignore[name-defined]
    """OneFlow checks this for a kernel, but not for an op that computes on the host or moves its operands."""
    found = [x.device for x in tensors if x.is_local and (x.shape or x.is_cuda or not scalars_travel)]
    for other in found[1:]:
        if other != found[0]:
            raise RuntimeError(f"Expected all tensors to be on the same device, but found {found[0]} and {other}")


def place_of(tensor: Any) -> dict[str, Any]:
    """Keywords with which OneFlow makes a tensor that can meet this one."""
    if tensor.is_local:
        return {"device": tensor.device}
    return {"placement": tensor.placement, "sbp": [flow.sbp.broadcast] * len(tensor.sbp)}


def _enter(self: Any) -> Any:
    context.outer_devices += (context.default_device,)
    context.default_device = None if self.type == "cpu" else self
    return self


def _exit(self: Any, *_: Any) -> None:
    context.default_device, context.outer_devices = context.outer_devices[-1], context.outer_devices[:-1]


_kind: Any
for _kind in (flow.device, AbsentDevice):
    _kind.__enter__, _kind.__exit__ = _enter, _exit
    _kind.__reduce_ex__ = lambda self, protocol: (portable("device"), (str(self),))
