"""Weak references to tensors, which cannot be compared with `==`."""

import weakref
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from .._core.tensor import Tensor

_Entries = dict[int, tuple[weakref.ref[Any], Any]]  # by the id of the key


class WeakIdKeyDictionary(MutableMapping[Any, Any]):
    def __init__(self, dict: Mapping[Any, Any] | None = None) -> None:
        self._entries: _Entries = {}
        self.update(dict or {})

    def __setitem__(self, key: object, value: object) -> None:
        owner, identity = weakref.ref(self), id(key)

        def forget(_: object) -> None:
            if (alive := owner()) is not None:
                alive._entries.pop(identity, None)

        self._entries[identity] = weakref.ref(key, forget), value

    def __getitem__(self, key: object) -> Any:
        return self._entries[id(key)][1]

    def __delitem__(self, key: object) -> None:
        del self._entries[id(key)]

    def __iter__(self) -> Iterator[Any]:
        return (key for reference, _ in list(self._entries.values()) if (key := reference()) is not None)

    def __len__(self) -> int:
        return len(self._entries)

    def copy(self) -> "WeakIdKeyDictionary":
        return WeakIdKeyDictionary(self)


WeakTensorKeyDictionary = WeakIdKeyDictionary


class TensorWeakRef:
    def __init__(self, tensor: Tensor) -> None:
        self.ref = weakref.ref(tensor)

    def __call__(self) -> Tensor | None:
        return self.ref()
