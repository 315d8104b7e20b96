"""Devices. OneFlow aborts on CUDA without a driver, so none reaches it unchecked."""

import functools
import operator
import re
from dataclasses import dataclass
from typing import Any

from .._backend import flow, spelling
from .errors import refuse
from .state import context

CPU = flow.device("cpu")
_KNOWN = ("cpu", "cuda", "meta", "mps", "xpu", "xla", "hpu", "mtia", "hip", "lazy", "privateuseone")


@functools.cache
def cuda_problem() -> str | None:
    """Why no GPU can be used, or None if one can."""
    if not flow.cuda.is_available():
        return "OneFlow found no NVIDIA GPU with a working driver"
    properties = flow.cuda.get_device_properties(0)
    if not 6 <= properties.major <= 8:
        return (
            f"{properties.name} has compute capability {properties.major}.{properties.minor}, "
            "and OneFlow 0.9.0 is built for 6.0 to 8.x"
        )
    return None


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

    def __new__(cls, type: Any, index: int | None = None) -> Any:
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
        if parts[1] == "cuda" and cuda_problem() is None and (index or 0) < flow.cuda.device_count():
            return flow.device("cuda", flow.cuda.current_device() if index is None else index)
        return AbsentDevice(parts[1], index)


def usable(wanted: Any) -> Any:
    """A device that OneFlow can compute on; None is the default one."""
    if wanted is None:
        wanted = context.default_device
        if wanted is None:
            return CPU
    found = device(wanted)
    if isinstance(found, AbsentDevice) and found.type != "cuda":
        refuse(f"the device {found.type!r}", "OneFlow computes on 'cpu' and 'cuda'")
    if found.type == "cuda" and (isinstance(found, AbsentDevice) or cuda_problem()):
        reason = cuda_problem() or f"there are only {flow.cuda.device_count()} GPUs"
        raise RuntimeError(f"cannot use {found}: {reason}. Run `flowmigrate doctor` for the fix.")
    return found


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
    _kind.__reduce_ex__ = lambda self, protocol: (device, (self.type,) if self.index is None else (str(self),))
