"""torch.cuda. Without a usable GPU, what PyTorch allows there works, and the rest raises with the reason."""

from typing import Any

from .._backend import gpus, inline
from .._core import devices
from .._core.errors import OutOfMemoryError as OutOfMemoryError
from .._core.exports import missing
from .._core.generator import gpu_generators
from .._core.state import context
from .._core.tensor import Tensor
from .._ops.legacy_types import CUDA_TYPES
from .._ops.storage_types import CUDA_STORAGES
from . import amp as amp
from . import memory as memory
from . import random as random
from ._streams import Event as Event
from ._streams import Stream as Stream
from ._streams import StreamContext as StreamContext
from ._streams import current_stream as current_stream
from ._streams import default_stream as default_stream
from ._streams import set_stream as set_stream
from ._streams import stream as stream
from .memory import *  # noqa: F403
from .random import *  # noqa: F403

globals().update(CUDA_TYPES, **CUDA_STORAGES)
default_generators = gpu_generators
ipc_collect = memory.empty_cache


def is_available() -> bool:
    return devices.cuda_problem() is None


def is_initialized() -> bool:
    return bool(devices.started_gpus) and inline.has_scheduler()


def device_count() -> int:
    return gpus.COUNT if is_available() else 0


def init() -> None:
    devices.usable("cuda")


def current_device() -> int:
    return devices.gpu_index()


def _names_no_gpu(device: Any) -> bool:
    return isinstance(device, int) and device < 0


def set_device(device: Any) -> None:
    if not _names_no_gpu(device):
        context.current_gpu = devices.gpu_index(device)


class device:
    """Makes a GPU the current one for a while. None, or a negative index, changes nothing."""

    def __init__(self, device: Any) -> None:
        if not isinstance(device, (int, type(None))) and devices.device(device).type != "cuda":
            raise ValueError(f"Expected a cuda device, but got: {device}")
        self._wanted, self._previous = -1 if device is None else device, -1

    def __enter__(self) -> None:
        if not _names_no_gpu(self._wanted):
            self._previous = context.current_gpu
            set_device(self._wanted)

    def __exit__(self, *_: Any) -> None:
        if not _names_no_gpu(self._previous):
            context.current_gpu = self._previous


class device_of(device):
    def __init__(self, obj: Tensor) -> None:
        super().__init__(obj.get_device())


def synchronize(device: Any = None) -> None:
    default_stream(device).synchronize()


def get_device_properties(device: Any = None) -> Any:
    return gpus.PROPERTIES[devices.gpu_index(device)]


def get_device_name(device: Any = None) -> str:
    return str(get_device_properties(device).name)


def get_device_capability(device: Any = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return is_available() and (including_emulation or is_tf32_supported())


def is_tf32_supported() -> bool:
    return is_available() and get_device_capability()[0] >= 8


def is_current_stream_capturing() -> bool:
    return False


def __getattr__(name: str) -> Any:
    raise missing(__name__, name)
