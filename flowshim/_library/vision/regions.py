"""Pooling of regions of interest.

Each bin of a region reads a grid of pixels. That grid, and its weights, are the product of a few rows and a few
columns, so each axis is worked out alone. The pixels are then rows of a table that has the channels last.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..._core import dtypes
from ..._core.declare import ops
from ..._core.errors import require
from ..._core.tensor import Tensor

_GATHERED_AT_ONCE = {"cpu": 2**20, "cuda": 2**26}  # elements; on the CPU they stay in the cache
Taps = tuple[Tensor, Tensor]  # places and weights, each [regions, bins, taps]


@dataclass
class Axis:
    counts: Tensor  # how many samples or pixels the bins of each region take
    taps: Callable[[Tensor, int], Taps]  # for some regions that have the same count


def _steps(count: int, like: Tensor) -> Tensor:
    return ops.arange(count, dtype=like.dtype, device=like.device)  # type: ignore[no-any-return]


def sampled_axis(start: Tensor, length: Tensor, bins: int, size: int, ratio: int, empty_is_nan: bool = False) -> Axis:
    """Evenly spaced samples, each between two pixels."""
    width = length / bins
    counts = (ops.full_like(width, ratio) if ratio > 0 else width.ceil().nan_to_num(0, 0, 0).clamp(min=0)).long()

    def taps(regions: Tensor, count: int) -> Taps:
        first, step = start[regions, None, None], width[regions, None, None]
        if not count:
            nothing = first.new_full((len(regions), bins, 1), float("nan") if empty_is_nan else 0)
            return ops.zeros_like(nothing, dtype=dtypes.int64), nothing
        at = first + _steps(bins, start)[:, None] * step + (_steps(count, start) + 0.5) * step / count
        share = ((at >= -1) & (at <= size)).to(at.dtype) / count
        at = at.nan_to_num(0).clamp(0, size - 1)
        low = at.floor()
        places = ops.cat([low, (low + 1).clamp(max=size - 1)], -1).long()
        return places, ops.cat([(1 - (at - low)) * share, (at - low) * share], -1)

    return Axis(counts, taps)


def whole_axis(start: Tensor, length: Tensor, bins: int, limit: int) -> Axis:
    """All the pixels that a bin touches, up to `limit`."""
    edges = _steps(bins + 1, start) * (length / bins)[:, None]
    low = (edges[:, :-1].floor() + start[:, None]).nan_to_num(0).clamp(0, limit).long()[..., None]
    high = (edges[:, 1:].ceil() + start[:, None]).nan_to_num(0).clamp(0, limit).long()[..., None]

    def taps(regions: Tensor, count: int) -> Taps:
        places = low[regions] + _steps(count, low)
        is_inside = places < high[regions]
        return places * is_inside, is_inside.to(start.dtype) / is_inside.sum(-1, True).clamp(min=1)

    return Axis((high - low).flatten(1).amax(1).clamp(min=1), taps)


@dataclass
class Regions:
    """With `by_position`, each bin has channels of its own."""

    images: Tensor
    rows: Axis
    columns: Axis
    bins: tuple[int, int]
    shape: tuple[int, int, int, int]  # of the input
    by_position: bool = False

    def __post_init__(self) -> None:
        self.bin_count = self.bins[0] * self.bins[1]
        self.planes = self.bin_count if self.by_position else 1
        require(self.shape[1] % self.planes == 0, "input channels must be a multiple of pooling height * pooling width")
        self.channels = self.shape[1] // self.planes

    def parts(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Some regions, and for each of their bins the rows of the table and their weights."""
        count, _, height, width = self.shape
        groups: dict[tuple[int, int], list[int]] = {}
        facts = ops.stack([self.images, self.rows.counts, self.columns.counts], 1).tolist()
        for region, (image, down, across) in enumerate(facts):
            require(0 <= image < count, f"a region names image {image}, and the batch has {count}")
            groups.setdefault((down, across), []).append(region)
        planes = _steps(self.bin_count, self.images)[:, None] if self.by_position else 0
        for (down, across), members in groups.items():
            regions = self.images.new_tensor(members)
            (y, by_y), (x, by_x) = self.rows.taps(regions, down), self.columns.taps(regions, across)
            first = (self.images[regions, None, None] * self.planes + planes) * (height * width)
            taps = y.shape[2] * x.shape[2]
            step = max(1, _GATHERED_AT_ONCE["cuda" if y.is_cuda else "cpu"] // (self.bin_count * taps * self.channels))
            places = (y[:, :, None, :, None] * width + x[:, None, :, None, :]).reshape(len(members), -1, taps) + first
            weights = (by_y[:, :, None, :, None] * by_x[:, None, :, None, :]).reshape(len(members), -1, taps)
            for some in zip(regions.split(step), places.split(step), weights.split(step)):
                yield some[0], some[1].reshape(-1, taps), some[2].reshape(-1, taps)

    def table(self, input: Tensor) -> Tensor:
        return input.reshape(len(input), self.channels, -1).transpose(1, 2).reshape(-1, self.channels).contiguous()  # type: ignore[no-any-return]

    def joined(self, regions: list[Tensor], pooled: list[Tensor]) -> Tensor:
        values = ops.cat(pooled).reshape(-1, self.bin_count, self.channels).transpose(1, 2)
        values = values.index_select(0, ops.cat(regions).argsort()) if len(regions) > 1 else values
        return values.reshape(-1, self.channels, *self.bins).contiguous()  # type: ignore[no-any-return]

    def _is_empty(self) -> bool:
        return not len(self.images) or 0 in self.shape

    def _zeros(self, like: Tensor) -> Tensor:
        return like.new_zeros(len(self.images), self.channels, *self.bins)  # type: ignore[no-any-return]

    def averages(self, input: Tensor) -> Tensor:
        if self._is_empty():
            return self._zeros(input)
        table, order, pooled = self.table(input), [], []
        for regions, places, weights in self.parts():
            pixels = table.index_select(0, places.flatten()).reshape(*places.shape, self.channels)
            order.append(regions)
            pooled.append(ops.bmm(weights[:, None], pixels))
        return self.joined(order, pooled)

    def spread(self, gradient: Tensor) -> Tensor:
        """The derivative of `averages`."""
        count, _, height, width = self.shape
        if self._is_empty():
            return gradient.new_zeros(self.shape)  # type: ignore[no-any-return]
        table = gradient.new_zeros(count * self.planes * height * width, self.channels)
        by_bin = gradient.flatten(2).transpose(1, 2).contiguous()
        for regions, places, weights in self.parts():
            shares = weights.nan_to_num(0)[..., None] * by_bin.index_select(0, regions).reshape(-1, 1, self.channels)
            table.index_add_(0, places.flatten(), shares.flatten(0, 1))
        return table.reshape(count, -1, self.channels).transpose(1, 2).reshape(self.shape).contiguous()  # type: ignore[no-any-return]

    def maxima(self, input: Tensor) -> tuple[Tensor, Tensor]:
        """And where in its plane each lies, or -1 for an empty bin."""
        if self._is_empty():
            return self._zeros(input), self._zeros(input).int()
        table, order, pooled, found = self.table(input), [], [], []
        for regions, places, weights in self.parts():
            pixels = table.index_select(0, places.flatten()).reshape(*places.shape, self.channels)
            best, tap = pixels.masked_fill((weights == 0)[..., None] | pixels.isnan(), float("-inf")).max(1)
            is_empty = (weights == 0).all(1, True)
            order.append(regions)
            pooled.append(best.masked_fill(is_empty, 0))
            found.append((places.gather(1, tap) % (self.shape[2] * self.shape[3])).masked_fill(is_empty, -1))
        return self.joined(order, pooled), self.joined(order, found).int()
