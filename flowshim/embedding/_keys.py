"""Gives rows to 64-bit keys in the order in which they arrive. It is a hash table in mapped files."""

from pathlib import Path

import numpy as np

from flowshim.embedding._initializer import mixed
from flowshim.embedding._mapped import MappedArray
from flowshim.embedding._store import chunk_rows, spans

_FIRST_SLOTS = 1024


def hashed(pairs: np.ndarray) -> np.ndarray:
    spaces, keys = pairs.astype(np.uint64).T
    return mixed(keys + mixed(~spaces))


class KeyIndex:
    """A key is a pair: the number of its table in a collection, and its own 64 bits."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.pairs = MappedArray(folder, np.int64, (0, 2))
        self._slots = MappedArray(folder, np.int64, (_FIRST_SLOTS,))  # a key's number, from 1

    def __len__(self) -> int:
        return len(self.pairs.values)

    def _homes(self, pairs: np.ndarray) -> np.ndarray:
        return (hashed(pairs) % np.uint64(len(self._slots.values))).astype(np.int64)

    def find(self, pairs: np.ndarray) -> np.ndarray:
        """Their numbers, or -1."""
        found, sought, slots = np.full(len(pairs), -1), np.arange(len(pairs)), self._homes(pairs)
        while len(sought):
            numbers = self._slots.take(slots) - 1
            is_taken = (numbers >= 0) & (
                numbers < len(self)
            )  # a forked process sees later keys, and has no rows for them
            sought, slots, numbers = (x[is_taken] for x in (sought, slots, numbers))
            matches = (self.pairs.take(numbers) == pairs[sought]).all(1)
            found[sought[matches]] = numbers[matches]
            sought, slots = sought[~matches], (slots[~matches] + 1) % len(self._slots.values)
        return found

    def _enter(self, numbers: np.ndarray) -> None:
        slots = self._homes(self.pairs.take(numbers))
        while len(numbers):
            is_free = self._slots.take(slots) == 0
            self._slots.values[slots[is_free]] = numbers[is_free] + 1  # of several that want one slot, one gets it
            waits = self._slots.take(slots) != numbers + 1
            numbers, slots = numbers[waits], (slots[waits] + 1) % len(self._slots.values)

    def add(self, pairs: np.ndarray) -> None:
        """They are distinct, and new."""
        before, count = len(self), len(self) + len(pairs)
        if 2 * count > len(self._slots.values):
            self._slots = MappedArray(self._folder, np.int64, (4 * count,))
            for numbers in spans(before, chunk_rows(16)):
                self._enter(numbers)
        self.pairs.grow(count)
        self.pairs.values[before:] = pairs
        self._enter(np.arange(before, count))
