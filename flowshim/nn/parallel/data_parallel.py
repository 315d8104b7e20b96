"""DataParallel. OneFlow drives one GPU from each process, so the whole batch runs on the first device."""

import warnings
from typing import Any

import flowshim as fs
from flowshim.nn.modules.module import Module
from flowshim.nn.parallel.parallel_apply import parallel_apply
from flowshim.nn.parallel.replicate import replicate
from flowshim.nn.parallel.scatter_gather import _gpu, _moved, gather, scatter_kwargs

__all__ = ["DataParallel", "data_parallel"]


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
        (inputs, *_), (kwargs, *_) = self.scatter(inputs, kwargs, self.device_ids[:1])
        return _moved(self.module(*inputs, **kwargs), _gpu(self.output_device))

    def scatter(self, inputs: tuple, kwargs: dict | None, device_ids: Any) -> tuple[tuple, tuple]:
        return scatter_kwargs(inputs, kwargs, device_ids, self.dim)

    def replicate(self, module: Module, device_ids: Any) -> list[Module]:
        return replicate(module, device_ids)

    def parallel_apply(self, replicas: Any, inputs: Any, kwargs: Any) -> list:
        return parallel_apply(replicas, inputs, kwargs)

    def gather(self, outputs: Any, output_device: Any) -> Any:
        return gather(outputs, output_device, self.dim)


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
