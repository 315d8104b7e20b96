"""Which of several equal values sort, topk, kthvalue and mode pick on CPU.

PyTorch leaves that to its selection algorithms, which are not stable. Programs that rank tied scores print other
numbers under another order, so the same textbook algorithms run here, on the few rows that hold ties.
"""

from collections.abc import Callable

import numpy as np

from .._core import dtypes
from .._core.arrays import array_beside, to_array
from .._core.primitives import can_read
from .._core.tensor import Tensor

Item = tuple[float, int]  # a key and its place
SHORT_RUN = 16  # up to here, quicksort is an insertion sort, which is stable
_MOST_ELEMENTS = (1 << 15) - 1  # beyond this, ties keep their order: these loops are Python's


def _by_key(items: list[Item]) -> list[Item]:
    return sorted(items, key=lambda item: item[0])


def _partition(items: list[Item], first: int, last: int) -> int:
    a, b, c = first + 1, (first + last) // 2, last - 1
    x, y, z = items[a][0], items[b][0], items[c][0]
    median = (b if y < z else c if x < z else a) if x < y else (a if x < z else c if y < z else b)
    items[first], items[median] = items[median], items[first]
    pivot, low, high = items[first][0], first + 1, last - 1
    while True:
        while items[low][0] < pivot:
            low += 1
        while pivot < items[high][0]:
            high -= 1
        if low >= high:
            return low
        items[low], items[high] = items[high], items[low]
        low, high = low + 1, high - 1


def quicksorted(items: list[Item]) -> list[Item]:
    pending = [(0, len(items))]
    while pending:
        first, last = pending.pop()
        if last - first > SHORT_RUN:
            cut = _partition(items, first, last)
            pending += [(first, cut), (cut, last)]
    return _by_key(items)


def _sift(heap: list[Item], length: int, hole: int, item: Item) -> None:
    top = hole
    while (child := 2 * hole + 1) < length:
        child += child + 1 < length and not heap[child + 1][0] < heap[child][0]
        heap[hole], hole = heap[child], child
    while hole > top and heap[(hole - 1) // 2][0] < item[0]:
        heap[hole], hole = heap[(hole - 1) // 2], (hole - 1) // 2
    heap[hole] = item


def _least_by_heap(items: list[Item], count: int) -> list[Item]:
    heap = items[:count]
    for parent in reversed(range(count // 2)):
        _sift(heap, count, parent, heap[parent])
    for item in items[count:]:
        if item[0] < heap[0][0]:
            _sift(heap, count, 0, item)
    for end in reversed(range(1, count)):
        item, heap[end] = heap[end], heap[0]
        _sift(heap, end, 0, item)
    return heap


def least(items: list[Item], count: int, in_order: bool) -> list[Item]:
    if count * 64 <= len(items):
        return _least_by_heap(items, count)
    first, last = 0, len(items)
    while last - first > 3:
        cut = _partition(items, first, last)
        first, last = (cut, last) if cut < count else (first, cut)
    items[first:last] = _by_key(items[first:last])
    return [*quicksorted(items[: count - 1]), items[count - 1]] if in_order else items[:count]


def at_rank(items: list[Item], rank: int) -> list[Item]:
    def order(i: int, j: int) -> None:
        if items[i][0] > items[j][0]:
            items[i], items[j] = items[j], items[i]

    left, right = 0, len(items) - 1
    while right > left + 1:
        middle, low, high = (left + right) // 2, left + 1, right
        items[middle], items[low] = items[low], items[middle]
        for pair in ((low, right), (left, right), (low, left)):
            order(*pair)
        pivot = items[left][0]
        while True:
            low = next(i for i in range(low + 1, right + 1) if items[i][0] >= pivot)
            high = next(i for i in range(high - 1, left - 1, -1) if items[i][0] <= pivot)
            if high < low:
                break
            items[low], items[high] = items[high], items[low]
        items[left], items[high] = items[high], items[left]
        left, right = low if high <= rank else left, high - 1 if high >= rank else right
    if right == left + 1:
        order(left, right)
    return [items[rank]]


def reordered(
    input: Tensor,
    dim: int,
    order: Tensor,
    part: slice,
    pick: Callable[[list[Item]], list[Item]],
    descending: bool = False,
    always: bool = False,
) -> Tensor:
    """`part` of a stable order along dim, or what pick() gives on a row where ties touch that part."""
    order = order.movedim(dim, -1)
    if input.is_cuda or not can_read(input) or not order[..., part].numel():
        return order[..., part].movedim(-1, dim)
    places = to_array(order).reshape(-1, order.shape[-1])
    rows = to_array(input.movedim(dim, -1)).reshape(places.shape)
    near = np.take_along_axis(rows, places[:, max(part.start - 1, 0) : part.stop + 1], 1)
    tied = np.flatnonzero((near[:, 1:] == near[:, :-1]).any(1) | always)
    chosen = places[:, part].copy()
    for row in tied if len(tied) * rows.shape[1] <= _MOST_ELEMENTS else ():
        keys = np.unique(rows[row], return_inverse=True)[1] * (-1 if descending else 1)  # NaN is the largest
        chosen[row] = [place for _, place in pick([(key, place) for place, key in enumerate(keys.tolist())])]
    return array_beside(chosen.reshape(*order.shape[:-1], -1), input, dtypes.int64).movedim(-1, dim)
