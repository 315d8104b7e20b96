"""DistributedDataParallel: each rank has the whole model and a part of the batch, and the gradients are averaged."""

import contextlib
import functools
import weakref
from collections.abc import Iterator
from typing import Any

import flowshim as fs
from flowshim._core.errors import refuse
from flowshim._core.state import context
from flowshim._core.tensor import Tensor
from flowshim.distributed._nccl import from_each_host
from flowshim.nn._rows import InChunks
from flowshim.nn.modules.module import Module
from flowshim.nn.parallel.scatter_gather import _gpu, _moved

__all__ = ["DistributedDataParallel"]

_NONE, _DENSE, _SPARSE = range(3)


def _buckets(tensors: list[Tensor], limit: int) -> Iterator[list[Tensor]]:
    """Runs of one dtype and device, each of about `limit` bytes at most."""
    kinds: dict[Any, list[Tensor]] = {}
    for tensor in tensors:
        kinds.setdefault((tensor.dtype, tensor.device if tensor.is_local else None), []).append(tensor)
    for alike in kinds.values():
        bucket, size = [], 0
        for tensor in alike:
            bucket.append(tensor)
            size += tensor.numel() * tensor.element_size()
            if size >= limit or tensor is alike[-1]:
                yield bucket
                bucket, size = [], 0


def _on_gradient(reference: Any, grad: Tensor) -> None:
    wrapper = reference()
    if wrapper is not None and wrapper._expects_gradients and context.passes and context.passes[0].accumulates:
        afterwards = context.passes[0].afterwards  # of the outermost pass, since a checkpoint runs inner ones
        if wrapper._average_gradients not in afterwards:
            afterwards.append(wrapper._average_gradients)


class DistributedDataParallel(Module):
    def __init__(
        self,
        module: Module,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = True,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        super().__init__()
        self.module = module
        self.process_group = fs.distributed._group.resolve(process_group)
        self.device_ids = [_gpu(device).index or 0 for device in device_ids] if device_ids else None
        self.output_device = output_device
        self.dim = dim
        self.broadcast_buffers = (
            broadcast_buffers is not False if forward_sync_buffers is None else forward_sync_buffers
        )
        self.find_unused_parameters = find_unused_parameters  # they are always found
        self.static_graph = static_graph
        self.bucket_bytes_cap = int((bucket_cap_mb or 25) * 2**20)
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self._expects_gradients = False
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        parameters = self._replicated(module.named_parameters())
        self._trained = [parameter for parameter in parameters if parameter.requires_grad]
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise RuntimeError(
                "DistributedDataParallel is not needed when a module doesn't have any parameter that requires a "
                "gradient."
            )
        self.device = next(module.parameters()).device
        layouts = self.process_group._gather(
            "DistributedDataParallel()", [(tuple(p.shape), p.requires_grad) for p in parameters]
        )
        if any(layout != layouts[0] for layout in layouts):
            raise RuntimeError("DistributedDataParallel expects the same model on all ranks, but the parameters differ")
        if init_sync:
            self._broadcast(
                parameters + (self._replicated(module.named_buffers()) if broadcast_buffers is not False else [])
            )
        for parameter in self._trained:
            parameter.register_hook(functools.partial(_on_gradient, weakref.ref(self)))

    def _replicated(self, named: Any) -> list[Tensor]:
        kept = [item for name, item in named if name not in self.parameters_to_ignore]
        return [item for item in kept if not isinstance(item, InChunks) or item._is_replicated()]

    def _in_buckets(self, tensors: list[Tensor], collective: Any, is_source: bool = False) -> None:
        with fs.no_grad():
            for bucket in _buckets(tensors, self.bucket_bytes_cap):
                flat = fs.cat([tensor.reshape(-1) for tensor in bucket])
                collective(flat, group=self.process_group)
                if is_source:
                    continue
                for tensor, part in zip(bucket, flat.split([tensor.numel() for tensor in bucket])):
                    tensor.data.copy_(part.reshape(tensor.shape))

    def _broadcast(self, tensors: list[Tensor]) -> None:
        from_first = functools.partial(fs.distributed.broadcast, group_src=0)
        plain = [tensor for tensor in tensors if not isinstance(tensor, InChunks)]
        self._in_buckets(plain, from_first, is_source=self.process_group.rank() == 0)
        for table in tensors:
            if isinstance(table, InChunks):
                table._take_from_first(self.process_group)

    def _average_gradients(self) -> None:
        self._expects_gradients = False
        own = [_NONE if p.grad is None else _SPARSE if p.grad.is_sparse else _DENSE for p in self._trained]
        everywhere = from_each_host(self.process_group, "DistributedDataParallel's backward", own, self._trained[0])
        average, dense = functools.partial(fs.distributed.all_reduce, op=fs.distributed.ReduceOp.AVG), []
        for parameter, kinds in zip(self._trained, map(set, zip(*everywhere))):
            if isinstance(parameter, InChunks):
                parameter._average_gradient(self.process_group)
            elif _DENSE in kinds:
                if parameter.grad is None or parameter.grad.is_sparse:
                    parameter.grad = fs.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
                dense.append(parameter.grad)
            elif _SPARSE in kinds:
                if parameter.grad is None:
                    nowhere = fs.zeros((1, 0), dtype=fs.int64, device=parameter.device)
                    parameter.grad = fs.sparse_coo_tensor(nowhere, parameter.detach()[:0], parameter.shape)
                average(parameter.grad, group=self.process_group)
        self._in_buckets(dense, average)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.broadcast_buffers and self.require_forward_param_sync:
            self._broadcast(self._replicated(self.module.named_buffers()))
        self.require_forward_param_sync = fs.is_grad_enabled() and self.require_backward_grad_sync
        if fs.is_grad_enabled():
            self._expects_gradients = self.require_backward_grad_sync
        if self.device_ids and self.device.type == "cuda":
            inputs, kwargs = _moved((inputs, kwargs), _gpu(self.device_ids[0]))
        return self.module(*inputs, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def __getstate__(self) -> dict:
        refuse("pickling or copying a DistributedDataParallel", "use its .module, or its state_dict()")

    def _set_static_graph(self) -> None:
        self.static_graph = True

    def join(self, *args: Any, **kwargs: Any) -> None:
        refuse("DistributedDataParallel.join", "give every rank as many batches, as DistributedSampler does")

    def register_comm_hook(self, state: Any, hook: Any) -> None:
        refuse("DistributedDataParallel.register_comm_hook", "gradients are always averaged in full")
