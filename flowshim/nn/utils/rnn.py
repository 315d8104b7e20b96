"""Batches of sequences of different lengths."""

from collections import namedtuple
from collections.abc import Iterable
from typing import Any

import numpy as np

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim._core.transforms import indivisible

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class PackedSequence(namedtuple("PackedSequence", ["data", "batch_sizes", "sorted_indices", "unsorted_indices"])):
    def __new__(
        cls, data: Any, batch_sizes: Any = None, sorted_indices: Any = None, unsorted_indices: Any = None
    ) -> Any:
        if batch_sizes is None:  # built from one iterable, as code that maps over tuples does
            return cls(*data)
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> "PackedSequence":
        data = self.data.to(*args, **kwargs)
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return self if data is self.data else type(self)(data, self.batch_sizes, *orders)

    def cuda(self, device: Any = None, non_blocking: bool = False) -> "PackedSequence":
        return self.to("cuda" if device is None else device)

    def cpu(self) -> "PackedSequence":
        return self.to("cpu")

    def double(self) -> "PackedSequence":
        return self.to(fs.float64)

    def float(self) -> "PackedSequence":
        return self.to(fs.float32)

    def half(self) -> "PackedSequence":
        return self.to(fs.float16)

    def long(self) -> "PackedSequence":
        return self.to(fs.int64)

    def int(self) -> "PackedSequence":
        return self.to(fs.int32)

    def pin_memory(self) -> "PackedSequence":
        return self._replace(data=self.data.pin_memory())

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    return None if permutation is None else permutation.argsort()


@indivisible
def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    lengths = fs.as_tensor(lengths, dtype=fs.int64).cpu()
    padded = input.transpose(0, 1) if batch_first else input
    steps, batch = padded.shape[:2]
    if input.numel() == 0:
        raise RuntimeError("Cannot pack empty tensors.")
    if tuple(lengths.shape) != (batch,):
        raise RuntimeError(f"Expected `len(lengths)` to be equal to batch_size, but got {lengths.shape} ({batch=})")
    order = None
    if not enforce_sorted:
        lengths, order = fs.sort(lengths, descending=True)
    sizes = lengths.numpy()
    if sizes.min() <= 0:
        raise RuntimeError(
            "Length of all samples has to be greater than 0, but found an element in 'lengths' that is <= 0"
        )
    if (np.diff(sizes) > 0).any():
        raise RuntimeError("`lengths` array must be sorted in decreasing order when `enforce_sorted` is True.")
    if sizes[0] > steps:
        raise RuntimeError(f"a length of {sizes[0]} is more than the {steps} steps of the input")
    present = np.arange(sizes[0])[:, None] < sizes
    step, column = present.nonzero()
    rows = fs.tensor(step * batch + (column if order is None else order.numpy()[column]), device=input.device)
    data = padded.flatten(0, 1).index_select(0, rows)
    return PackedSequence(data, fs.tensor(present.sum(1)), None if order is None else order.to(input.device))


@indivisible
def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    data, sizes = sequence.data, sequence.batch_sizes.numpy()
    if total_length is not None:
        if total_length < len(sizes):
            raise ValueError(
                f"Expected total_length to be at least {len(sizes)}, the longest sequence's, but got {total_length}"
            )
        sizes = np.pad(sizes, (0, total_length - len(sizes)))
    present = np.arange(sizes[0]) < sizes[:, None]
    rows = np.where(present, present.cumsum().reshape(present.shape) - 1, len(data))  # the last row is the padding
    lengths = present.sum(0)
    if sequence.unsorted_indices is not None:
        order = sequence.unsorted_indices.cpu().numpy()
        rows, lengths = rows[:, order], lengths[order]
    # The layout in memory follows PyTorch's, since `view` and dropout masks depend on it.
    swap_after = batch_first and sequence.unsorted_indices is None
    rows = rows.T if batch_first and not swap_after else rows
    source = fs.cat([data, data.new_full((1, *data.shape[1:]), padding_value)])
    padded = source.index_select(0, fs.tensor(rows.flatten(), device=data.device)).unflatten(0, rows.shape)
    return padded.transpose(0, 1) if swap_after else padded, fs.tensor(lengths)


@indivisible
def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"Expected padding_side to be one of left or right, but got {padding_side}.")
    sequences = list(sequences)
    if not sequences:
        raise RuntimeError("received an empty list of sequences")
    first, lengths = sequences[0], np.array([len(sequence) for sequence in sequences])
    filler = first.new_full((1, *first.shape[1:]), padding_value)
    source = fs.cat([*(sequence.to(first.dtype) for sequence in sequences), filler])
    steps = np.arange(lengths.max())
    present = (steps if padding_side == "right" else steps[::-1]) < lengths[:, None]
    rows = np.where(present, present.cumsum().reshape(present.shape) - 1, lengths.sum())
    rows = rows if batch_first else rows.T
    return source.index_select(0, fs.tensor(rows.flatten(), device=first.device)).reshape(*rows.shape, *first.shape[1:])


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    return [row[: int(length)] for row, length in zip(padded_sequences.unbind(0 if batch_first else 1), lengths)]


def pack_sequence(sequences: list[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(pad_sequence(sequences), [len(row) for row in sequences], False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences, batch_first=True), batch_first=True)
