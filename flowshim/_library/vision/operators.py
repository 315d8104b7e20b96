"""torch.ops.torchvision. torchvision itself adds their derivatives, and their kernels for autocast and for meta."""

import functools
from collections.abc import Callable

from ..._core import dtypes
from ..._core.declare import ops
from ..._core.errors import refuse, require
from ..._core.promotion import map_tensors
from ..._core.state import context
from ..._core.tensor import Tensor
from ..._core.transforms import Function
from ..registration import lasting
from . import boxes, deformable
from .regions import Regions, sampled_axis, whole_axis

Shape = tuple[int, int, int, int]
Bins = tuple[int, int]
_POOLED = "float spatial_scale, SymInt pooled_height, SymInt pooled_width"
_SHAPE = "SymInt batch_size, SymInt channels, SymInt height, SymInt width"
_DEFORMABLE = (
    "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, SymInt stride_h, SymInt stride_w, "
    "SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, SymInt groups, SymInt offset_groups, "
    "bool use_mask"
)


def _defined(schema: str) -> Callable[[Function], Function]:
    def define(body: Function) -> Function:
        @functools.wraps(body)
        def kernel(*args: object) -> object:
            dtype = args[0].dtype if args and isinstance(args[0], Tensor) else None
            with context.changed(autocast={}):
                if dtype is None or not dtypes.is_half(dtype):
                    return body(*args)
                result = body(*map_tensors(args, lambda x: x.float() if dtypes.is_half(x.dtype) else x))
                return map_tensors(result, lambda x: x.to(dtype) if dtypes.is_float(x.dtype) else x)

        library = lasting("torchvision")
        library.impl(library.define(schema), kernel, "CompositeExplicitAutograd")
        return body

    return define


def _checked(input: Tensor, rois: Tensor, *bins: int) -> Shape:
    require(input.dim() == 4, f"the input must have 4 dimensions, not {input.dim()}")
    require(rois.dim() == 2 and rois.shape[1] == 5, "rois must have shape as Tensor[K, 5]")
    require(dtypes.is_float(input.dtype), f"regions cannot be pooled in {input.dtype}")
    require(input.dtype is rois.dtype, f"the input is {input.dtype}, and the rois must be too, not {rois.dtype}")
    require(min(bins) > 0, f"the output's size must be positive, not {bins}")
    return tuple(input.shape)  # type: ignore[return-value]


def _aligned(rois: Tensor, scale: float, bins: Bins, shape: Shape, ratio: int, aligned: bool, ps: bool) -> Regions:
    left, top, right, bottom = (rois.detach()[:, 1:] * scale - 0.5 * aligned).unbind(1)
    rows, columns = (
        sampled_axis(start, end - start if aligned else (end - start).clamp(min=1), count, size, ratio, ps)
        for start, end, count, size in zip((top, left), (bottom, right), bins, shape[2:])
    )
    return Regions(rois.detach()[:, 0].long(), rows, columns, bins, shape, ps)


def _whole(rois: Tensor, scale: float, bins: Bins, shape: Shape, ps: bool, short_by: int = 0) -> Regions:
    scaled = rois.detach()[:, 1:] * scale
    left, top, right, bottom = (scaled + scaled.sign() * 0.5).trunc().unbind(1)  # a half goes away from zero
    rows, columns = (
        whole_axis(start, (end - start + (not ps)).clamp(min=1), count, size - short_by)
        for start, end, count, size in zip((top, left), (bottom, right), bins, shape[2:])
    )
    return Regions(rois.detach()[:, 0].long(), rows, columns, bins, shape, ps)


def _with_channels(pooled: Tensor) -> tuple[Tensor, Tensor]:
    """And the input's channel for each bin."""
    channels = ops.arange(pooled.shape[1:].numel(), dtype=dtypes.int32, device=pooled.device)
    return pooled, channels.reshape(pooled.shape[1:]).expand(pooled.shape).contiguous()


@_defined(f"roi_align(Tensor input, Tensor rois, {_POOLED}, int sampling_ratio, bool aligned) -> Tensor")
def _roi_align(input: Tensor, rois: Tensor, scale: float, down: int, across: int, ratio: int, aligned: bool) -> Tensor:
    shape = _checked(input, rois, down, across)
    return _aligned(rois, scale, (down, across), shape, ratio, aligned, False).averages(input)


@_defined(
    f"_roi_align_backward(Tensor grad, Tensor rois, {_POOLED}, {_SHAPE}, int sampling_ratio, bool aligned) -> Tensor"
)
def _roi_align_backward(
    grad: Tensor, rois: Tensor, scale: float, down: int, across: int, n: int, c: int, h: int, w: int, ratio: int,
    aligned: bool,
) -> Tensor:  # fmt: skip
    return _aligned(rois, scale, (down, across), (n, c, h, w), ratio, aligned, False).spread(grad)


@_defined(f"ps_roi_align(Tensor input, Tensor rois, {_POOLED}, int sampling_ratio) -> (Tensor, Tensor)")
def _ps_roi_align(input: Tensor, rois: Tensor, scale: float, down: int, across: int, ratio: int) -> object:
    shape = _checked(input, rois, down, across)
    return _with_channels(_aligned(rois, scale, (down, across), shape, ratio, True, True).averages(input))


@_defined(
    f"_ps_roi_align_backward(Tensor grad, Tensor rois, Tensor channel_mapping, {_POOLED}, int sampling_ratio, {_SHAPE})"
    " -> Tensor"
)
def _ps_roi_align_backward(
    grad: Tensor, rois: Tensor, _: Tensor, scale: float, down: int, across: int, ratio: int, n: int, c: int, h: int,
    w: int,
) -> Tensor:  # fmt: skip
    return _aligned(rois, scale, (down, across), (n, c, h, w), ratio, True, True).spread(grad)


@_defined(f"roi_pool(Tensor input, Tensor rois, {_POOLED}) -> (Tensor, Tensor)")
def _roi_pool(input: Tensor, rois: Tensor, scale: float, down: int, across: int) -> object:
    return _whole(rois, scale, (down, across), _checked(input, rois, down, across), False).maxima(input)


@_defined(f"_roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, {_POOLED}, {_SHAPE}) -> Tensor")
def _roi_pool_backward(
    grad: Tensor, rois: Tensor, argmax: Tensor, scale: float, down: int, across: int, n: int, c: int, h: int, w: int
) -> object:
    planes = rois[:, :1].long() * c + ops.arange(c, device=grad.device)
    places = planes[..., None, None] * (h * w) + argmax.long().clamp(min=0)
    total = grad.new_zeros(n * c * h * w).index_add_(0, places.flatten(), grad.masked_fill(argmax < 0, 0).flatten())
    return total.reshape(n, c, h, w)


@_defined(f"ps_roi_pool(Tensor input, Tensor rois, {_POOLED}) -> (Tensor, Tensor)")
def _ps_roi_pool(input: Tensor, rois: Tensor, scale: float, down: int, across: int) -> object:
    """torchvision leaves out the last row and column here, though not in the derivative."""
    shape = _checked(input, rois, down, across)
    return _with_channels(_whole(rois, scale, (down, across), shape, True, short_by=1).averages(input))


@_defined(f"_ps_roi_pool_backward(Tensor grad, Tensor rois, Tensor channel_mapping, {_POOLED}, {_SHAPE}) -> Tensor")
def _ps_roi_pool_backward(
    grad: Tensor, rois: Tensor, _: Tensor, scale: float, down: int, across: int, n: int, c: int, h: int, w: int
) -> Tensor:
    return _whole(rois, scale, (down, across), (n, c, h, w), True).spread(grad)


_defined("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")(boxes.nms)
_defined("box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor")(boxes.box_iou_rotated)
_defined(f"deform_conv2d({_DEFORMABLE}) -> Tensor")(deformable.deform_conv2d)
_defined(f"_deform_conv2d_backward(Tensor grad, {_DEFORMABLE}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)")(
    deformable.deform_conv2d_backward
)
_defined("_cuda_version() -> int")(lambda: -1)  # it was compiled against none
for _schema in (
    "qnms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
    "qroi_align(Tensor input, Tensor rois, float input_scale, int input_zero_point, float rois_scale, "
    f"int rois_zero_point, {_POOLED}, int sampling_ratio, bool aligned) -> Tensor",
):
    _defined(_schema)(lambda *_: refuse("torchvision's quantized ops", "OneFlow has no quantized tensors"))
