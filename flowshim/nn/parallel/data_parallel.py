"""DataParallel. OneFlow drives one GPU from each process, so the whole batch runs on the first device."""

import warnings
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.nn.modules.module import Module

__all__ = ["DataParallel", "data_parallel"]


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, Tensor) or isinstance(value, tuple) and hasattr(value, "batch_sizes"):
        return value.to(device)  # type: ignore[union-attr]
    if isinstance(value, dict):
        return type(value)({key: _moved(item, device) for key, item in value.items()})
    if isinstance(value, (list, tuple)):
        items = [_moved(item, device) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def _gpu(device: Any) -> Any:
    return fs.device("cuda", device) if isinstance(device, int) else fs.device(device)


class DataParallel(Module):
    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        super().__init__()
        self.module = module
        self.dim = dim
        self.device_ids = []
        if fs.cuda.is_available():
            self.device_ids = [_gpu(device).index or 0 for device in device_ids or range(fs.cuda.device_count())]
            self.output_device = self.device_ids[0] if output_device is None else output_device
            self.src_device_obj = _gpu(self.device_ids[0])
            self.module.to(self.src_device_obj)
            if len(self.device_ids) > 1:
                warnings.warn(
                    "DataParallel runs the whole batch on its first GPU. To use them all, wrap the model in "
                    "DistributedDataParallel and start one process for each GPU.",
                    stacklevel=2,
                )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if not self.device_ids or not fs.cuda.is_available():
            return self.module(*inputs, **kwargs)
        inputs, kwargs = _moved((inputs, kwargs), _gpu(self.device_ids[0]))
        return _moved(self.module(*inputs, **kwargs), _gpu(self.output_device))


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: dict | None = None,
) -> Any:
    inputs = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return DataParallel(module, device_ids, output_device, dim)(*inputs, **(module_kwargs or {}))
