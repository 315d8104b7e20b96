"""Deformable convolution: each tap of the kernel reads the input at a learned offset."""

from ..._core.declare import ops
from ..._core.errors import require
from ..._core.grad_mode import enable_grad
from ..._core.tensor import Tensor
from ...autograd import grad


def _sampled(planes: Tensor, y: Tensor, x: Tensor, height: int, width: int) -> Tensor:
    """Bilinear, with zeros outside. `planes` is [batch, groups, channels, pixels], and a place [batch, groups, n]."""
    top, left, total = y.detach().floor(), x.detach().floor(), 0
    for row, by_row in ((top, 1 - (y - top)), (top + 1, y - top)):
        for column, by_column in ((left, 1 - (x - left)), (left + 1, x - left)):
            is_outside = ~((row >= 0) & (row < height) & (column >= 0) & (column < width))
            places = (row.long() * width + column.long()).masked_fill(is_outside, 0)[:, :, None]
            pixels = planes.gather(3, places.expand(-1, -1, planes.shape[2], -1))
            total = total + pixels * (by_row * by_column).masked_fill(is_outside, 0)[:, :, None]
    return total  # type: ignore[return-value]


def deform_conv2d(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, stride_h: int, stride_w: int,
    pad_h: int, pad_w: int, dilation_h: int, dilation_w: int, groups: int, offset_groups: int, use_mask: bool,
) -> Tensor:  # fmt: skip
    require(input.dim() == weight.dim() == offset.dim() == 4, "input, weight and offset must have 4 dimensions")
    require(min(stride_h, stride_w, dilation_h, dilation_w) > 0, "stride and dilation must be positive")
    (count, channels, height, width), (filters, _, kernel_h, kernel_w) = input.shape, weight.shape
    out_h = (height + 2 * pad_h - dilation_h * (kernel_h - 1) - 1) // stride_h + 1
    out_w = (width + 2 * pad_w - dilation_w * (kernel_w - 1) - 1) // stride_w + 1
    require(out_h > 0 and out_w > 0, f"Calculated output size too small - out_h: {out_h} out_w: {out_w}")
    require(
        weight.shape[1] * groups == channels and not filters % groups and not channels % offset_groups,
        f"the {channels} channels of the input do not fit the weight and the groups",
    )
    taps = offset_groups * kernel_h * kernel_w
    for name, tensor, depth in [("offset", offset, 2 * taps), ("mask", mask, taps)][: 1 + use_mask]:
        wanted = [count, depth, out_h, out_w]
        require(list(tensor.shape) == wanted, f"{name}.shape is not valid: got {list(tensor.shape)}, expected {wanted}")
    if not count:
        return input.new_zeros(0, filters, out_h, out_w)  # type: ignore[no-any-return]

    def steps(length: int) -> Tensor:
        return ops.arange(length, dtype=offset.dtype, device=offset.device)  # type: ignore[no-any-return]

    down, across = offset.reshape(count, offset_groups, kernel_h, kernel_w, 2, out_h, out_w).unbind(4)
    y = down + (steps(kernel_h)[:, None, None, None] * dilation_h + steps(out_h)[:, None] * stride_h - pad_h)
    x = across + (steps(kernel_w)[:, None, None] * dilation_w + steps(out_w) * stride_w - pad_w)
    columns = _sampled(
        input.reshape(count, offset_groups, -1, height * width), y.flatten(2), x.flatten(2), height, width
    )
    if use_mask:
        columns = columns * mask.reshape(count, offset_groups, 1, -1)
    result = weight.reshape(groups, filters // groups, -1) @ columns.reshape(count, groups, -1, out_h * out_w)
    return result.reshape(count, filters, out_h, out_w) + bias[:, None, None]  # type: ignore[no-any-return]


def deform_conv2d_backward(gradient: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
    inputs = [tensor.detach().requires_grad_() for tensor in arguments[:5]]
    with enable_grad():
        result = deform_conv2d(*inputs, *arguments[5:])  # type: ignore[arg-type]
    found = grad(result, inputs, gradient, allow_unused=True) if result.requires_grad else [None] * 5
    return tuple(ops.zeros_like(tensor) if each is None else each for tensor, each in zip(inputs, found))
