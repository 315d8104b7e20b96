"""What third-party optimizers use to batch their calls of torch._foreach_*."""

from collections.abc import Sequence

from .._core.devices import device
from .._core.dtypes import DType
from .._core.tensor import Tensor

Lists = list[list[Tensor | None]]


def _get_foreach_kernels_supported_devices() -> list[str]:
    return ["cuda"]


def _get_fused_kernels_supported_devices() -> list[str]:
    return ["cuda", "cpu"]


def _device_has_foreach_support(device: device) -> bool:
    return device.type in ("cuda", "cpu")


def _has_foreach_support(tensors: Sequence[Tensor | None], device: device) -> bool:
    return _device_has_foreach_support(device)


def _group_tensors_by_device_and_dtype(
    tensorlistlist: Sequence[Sequence[Tensor | None]], with_indices: bool = False
) -> dict[tuple[device, DType], tuple[Lists, list[int]]]:
    """By the tensors of the first list. A list that is empty stays so in each group."""
    places: dict[tuple[device, DType], list[int]] = {}
    for index, first in enumerate(tensorlistlist[0]):
        if first is None:
            raise RuntimeError("Tensors of the first list of nested Tensor lists are supposed to be defined")
        places.setdefault((first.device, first.dtype), []).append(index)
    return {
        key: ([[tensors[i] for i in indices if tensors] for tensors in tensorlistlist], indices * with_indices)
        for key, indices in places.items()
    }
