"""torch.cuda. Without a usable GPU, what PyTorch allows there works, and the rest raises with the reason."""

import secrets
from typing import Any

from .._backend import flow
from .._core import devices
from .._core.errors import OutOfMemoryError as OutOfMemoryError
from .._core.exports import missing
from .._core.tensor import Tensor
from .._ops.legacy_types import CUDA_TYPES
from . import amp as amp
from ._streams import Event as Event
from ._streams import Stream as Stream
from ._streams import current_stream as current_stream
from ._streams import default_stream as default_stream
from ._streams import stream as stream

globals().update(CUDA_TYPES)


def is_available() -> bool:
    return devices.cuda_problem() is None


def is_initialized() -> bool:
    return is_available()


def device_count() -> int:
    return int(flow.cuda.device_count()) if is_available() else 0


def _index(device: Any = None) -> int:
    found = devices.usable("cuda" if device is None else device)
    if found.type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return int(found.index)


def init() -> None:
    _index()


def current_device() -> int:
    return _index()


def _names_no_gpu(device: Any) -> bool:
    return isinstance(device, int) and device < 0


def set_device(device: Any) -> None:
    if not _names_no_gpu(device):
        flow.cuda.set_device(_index(device))


class device:
    """Makes a GPU the current one for a while. None, or a negative index, changes nothing."""

    def __init__(self, device: Any) -> None:
        if not isinstance(device, (int, type(None))) and devices.device(device).type != "cuda":
            raise ValueError(f"Expected a cuda device, but got: {device}")
        self._wanted, self._previous = -1 if device is None else device, -1

    def __enter__(self) -> None:
        if not _names_no_gpu(self._wanted):
            self._previous = current_device()
            set_device(self._wanted)

    def __exit__(self, *_: Any) -> None:
        set_device(self._previous)


class device_of(device):
    def __init__(self, obj: Tensor) -> None:
        super().__init__(obj.get_device())


def synchronize(device: Any = None) -> None:
    flow.cuda.synchronize(_index(device))


def get_device_properties(device: Any = None) -> Any:
    return flow.cuda.get_device_properties(_index(device))


def get_device_name(device: Any = None) -> str:
    return str(get_device_properties(device).name)


def get_device_capability(device: Any = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return is_available() and including_emulation


def is_current_stream_capturing() -> bool:
    return False


def manual_seed(seed: int) -> None:
    if is_available():
        flow.cuda.manual_seed(int(seed) % 2**63)


def manual_seed_all(seed: int) -> None:
    if is_available():
        flow.cuda.manual_seed_all(int(seed) % 2**63)


def seed_all() -> None:
    manual_seed_all(secrets.randbits(53))


def initial_seed() -> int:
    return int(flow.default_generator.initial_seed())


seed = seed_all


def get_rng_state(device: Any = "cuda") -> Tensor:
    return flow.cuda.get_rng_state(_index(device))


def set_rng_state(new_state: Tensor, device: Any = "cuda") -> None:
    if is_available():
        flow.cuda.set_rng_state(new_state, _index(device))


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Any) -> None:
    for index, new_state in enumerate(new_states):
        set_rng_state(new_state, index)


def empty_cache() -> None:
    if is_available():
        flow.cuda.empty_cache()


ipc_collect = empty_cache
_peaks: dict[int, int] = {}


def memory_allocated(device: Any = None) -> int:
    """All that is in use on the GPU: OneFlow keeps no count of its own tensors."""
    if not is_available():
        return 0
    with globals()["device"](_index(device)):
        used = int(flow._oneflow_internal.GetCUDAMemoryUsed() * 2**20)
    _peaks[_index(device)] = max(used, _peaks.get(_index(device), 0))
    return used


def max_memory_allocated(device: Any = None) -> int:
    """The most that memory_allocated() has seen."""
    return memory_allocated(device) and _peaks[_index(device)]


def reset_peak_memory_stats(device: Any = None) -> None:
    _peaks.clear()


def mem_get_info(device: Any = None) -> tuple[int, int]:
    total = get_device_properties(device).total_memory
    return total - memory_allocated(device), total


memory_reserved = memory_cached = memory_allocated
max_memory_reserved = max_memory_cached = max_memory_allocated
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats


def __getattr__(name: str) -> Any:
    raise missing(__name__, name)
