"""Suppression and overlap of boxes."""

import numpy as np

from ..._core import dtypes
from ..._core.declare import ops
from ..._core.errors import require
from ..._core.tensor import Tensor


def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """On the host: each box's fate hangs on those before it."""
    require(dets.dim() == 2, f"boxes should be a 2d tensor, got {dets.dim()}D")
    require(dets.shape[1] == 4, f"boxes should have 4 elements in dimension 1, got {dets.shape[1]}")
    require(scores.dim() == 1, f"scores should be a 1d tensor, got {scores.dim()}D")
    require(len(dets) == len(scores), f"there are {len(dets)} boxes and {len(scores)} scores")
    require(dets.dtype is scores.dtype or dets.is_cuda or not len(dets), "dets should have the same type as scores")
    require(dtypes.is_float(dets.dtype) or not len(dets), f"nms is not implemented for {dets.dtype}")
    order = scores.detach().argsort(stable=True, descending=True)
    ranked = dets.detach()[order].t().contiguous().cpu()
    left, top, right, bottom = (ranked.float() if dtypes.is_half(ranked.dtype) else ranked).numpy()
    areas, is_kept = (right - left) * (bottom - top), np.ones(len(order), bool)
    with np.errstate(all="ignore"):
        for i in range(len(order)):
            if is_kept[i]:
                rest = slice(i + 1, None)
                width = np.minimum(right[rest], right[i]) - np.maximum(left[rest], left[i])
                height = np.minimum(bottom[rest], bottom[i]) - np.maximum(top[rest], top[i])
                shared = np.maximum(width, 0) * np.maximum(height, 0)
                is_kept[rest] &= ~((shared / (areas[i] + areas[rest] - shared)).astype(np.float64) > iou_threshold)
    return order[ops.from_numpy(np.flatnonzero(is_kept)).to(order.device)]  # type: ignore[no-any-return]


def _turned(x: Tensor, y: Tensor, angle: Tensor) -> Tensor:
    """Counter-clockwise, in an image whose y points down."""
    cos, sin = angle.cos(), angle.sin()
    return ops.stack([x * cos + y * sin, y * cos - x * sin], -1)  # type: ignore[no-any-return]


def _shared_area(first: Tensor, second: Tensor) -> Tensor:
    """Seen from the second box, the first one's outline is pressed into it. What that encloses is what they share."""
    angle, other_angle = first[..., 4:].deg2rad(), second[..., 4:].deg2rad()
    across, down = first.new_tensor([[-0.5, 0.5, 0.5, -0.5], [-0.5, -0.5, 0.5, 0.5]])
    offset = first[..., :2] - second[..., :2]
    corners = _turned(first[..., 2:3] * across, first[..., 3:4] * down, angle - other_angle)
    corners = corners + _turned(offset[..., :1], offset[..., 1:], -other_angle)
    edges, half = corners.roll(-1, -2) - corners, second[..., None, 2:4].abs() / 2
    crossings = ops.cat([(-half - corners) / edges, (half - corners) / edges, ops.zeros_like(edges[..., :1])], -1)
    along = crossings.nan_to_num(0).clamp(0, 1).sort(-1).values
    points = (corners[..., None, :] + along[..., None] * edges[..., None, :]).flatten(-3, -2)
    x, y = points.clamp(-half, half).unbind(-1)
    return (x * y.roll(-1, -1) - y * x.roll(-1, -1)).sum(-1).abs() / 2  # type: ignore[no-any-return]


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """A box is its centre, its width and height, and an angle in degrees."""
    for boxes in (boxes1, boxes2):
        require(boxes.dim() == 2 and boxes.shape[1] == 5, f"rotated boxes have the shape [N, 5], not {boxes.shape}")
    if not len(boxes1) or not len(boxes2):
        return boxes1.new_zeros(len(boxes1), len(boxes2), dtype=dtypes.float32)  # type: ignore[no-any-return]
    first, second = boxes1.detach().double()[:, None], boxes2.detach().double()[None]
    shared = ops.cat([_shared_area(part, second) for part in first.split(max(1, 2**16 // len(boxes2)))])
    areas, other_areas = first[..., 2] * first[..., 3], second[..., 2] * second[..., 3]
    ratios = shared / (areas + other_areas - shared)
    return ratios.masked_fill((areas < 1e-14) | (other_areas < 1e-14), 0).float()  # type: ignore[no-any-return]
