"""Batch normalisation."""

from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.nn import functional as F
from flowshim.nn.modules._parameters import empty_parameter, reset_affine
from flowshim.nn.modules.lazy import LazyModuleMixin
from flowshim.nn.modules.module import Module
from flowshim.nn.parameter import UninitializedBuffer, UninitializedParameter

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "SyncBatchNorm",
]


class _NormBase(Module):
    _version = 2
    _input_ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        self.register_parameter("weight", empty_parameter(num_features, device, dtype, affine))
        self.register_parameter("bias", empty_parameter(num_features, device, dtype, affine and bias))
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            self.register_buffer(name, None)
        if track_running_stats:
            self.running_mean = fs.zeros(num_features, device=device, dtype=dtype)
            self.running_var = fs.ones(num_features, device=device, dtype=dtype)
            self.num_batches_tracked = fs.zeros((), device=device, dtype=fs.int64)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        reset_affine(self.weight, self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() not in self._input_ranks:
            wanted = " or ".join(f"{rank}D" for rank in self._input_ranks)
            raise ValueError(f"expected {wanted} input (got {input.dim()}D input)")

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )

    def _load_from_state_dict(
        self, state_dict: dict, prefix: str, local_metadata: dict, *args: Any, **kwargs: Any
    ) -> None:
        if self.track_running_stats and (local_metadata.get("version") or 1) < 2:  # saved before the counter existed
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)


class _BatchNorm(_NormBase):
    def _count_batch(self) -> float:
        """Returns the weight of this batch in the running statistics."""
        if self.training and self.track_running_stats and (count := self.num_batches_tracked) is not None:
            count.add_(1)
            if self.momentum is None:
                return 1.0 / float(count)
        return self.momentum or 0.0

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        momentum = self._count_batch()
        mean, var = (
            (None, None) if self.training and not self.track_running_stats else (self.running_mean, self.running_var)
        )
        return F.batch_norm(input, mean, var, self.weight, self.bias, self.training or mean is None, momentum, self.eps)


class _LazyNormBase(LazyModuleMixin, _NormBase):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        for name in ("weight", "bias", "running_mean", "running_var"):
            if getattr(self, name) is not None:
                placeholder = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, placeholder(device=device, dtype=dtype))

    def reset_parameters(self) -> None:
        if self.num_features and not self.has_uninitialized_params():
            super().reset_parameters()

    def _input_channel_count(self, input: Tensor) -> int:
        return input.shape[1]

    def initialize_parameters(self, input: Tensor) -> None:
        self.num_features = self._input_channel_count(input)
        if self.has_uninitialized_params():
            for tensor in (self.weight, self.bias, self.running_mean, self.running_var):
                if tensor is not None:
                    tensor.materialize((self.num_features,))
            self.reset_parameters()


class BatchNorm1d(_BatchNorm):
    _input_ranks = (2, 3)


class LazyBatchNorm1d(_LazyNormBase, _BatchNorm):
    cls_to_become = BatchNorm1d
    _input_ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _input_ranks = (4,)


class LazyBatchNorm2d(_LazyNormBase, _BatchNorm):
    cls_to_become = BatchNorm2d
    _input_ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _input_ranks = (5,)


class LazyBatchNorm3d(_LazyNormBase, _BatchNorm):
    cls_to_become = BatchNorm3d
    _input_ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation with the statistics of all ranks' batches together."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected at least 2D input (got {input.dim()}D input)")

    def forward(self, input: Tensor) -> Tensor:
        if not (
            self.training and fs.distributed.is_initialized() and fs.distributed.get_world_size(self.process_group) > 1
        ):
            return super().forward(input)
        from flowshim.distributed.nn.functional import all_reduce

        self._check_input_dim(input)
        momentum = self._count_batch()
        others, per_channel = [0, *range(2, input.dim())], (-1,) + (1,) * (input.dim() - 2)
        x = input if input.dtype == fs.float64 else input.float()
        totals = all_reduce(fs.cat([x.sum(others), x.new_full([1], x.numel() // x.shape[1])]), group=self.process_group)
        count = totals[-1].detach()
        mean = totals[:-1] / count
        centred = x - mean.view(per_channel)
        var = all_reduce(centred.square().sum(others), group=self.process_group) / count
        if self.track_running_stats:
            with fs.no_grad():
                self.running_mean.lerp_(mean.to(self.running_mean.dtype), momentum)
                self.running_var.lerp_((var * count / (count - 1)).to(self.running_var.dtype), momentum)
        output = centred * (var + self.eps).rsqrt().view(per_channel)
        if self.weight is not None:
            output = output * self.weight.view(per_channel)
        if self.bias is not None:
            output = output + self.bias.view(per_channel)
        return output.to(input.dtype)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        converted = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            converted = cls(module.num_features, *settings, process_group).train(module.training)
            converted._parameters.update(module._parameters)
            converted._buffers.update(module._buffers)
        for name, child in list(module.named_children()):
            converted.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return converted
