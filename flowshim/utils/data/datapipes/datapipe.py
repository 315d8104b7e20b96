"""Datasets that are chained by methods, as in `pipe.map(f).batch(2)`."""

import functools
import importlib
from collections.abc import Callable
from typing import ClassVar, TypeVar

from flowshim.utils.data.dataset import Dataset, IterableDataset

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class DataChunk(list[T]):
    """A batch."""


class _Chained:
    functions: ClassVar[dict[str, Callable[..., object]]]

    def __getattr__(self, name: str) -> Callable[..., object]:
        if not name.startswith("_"):
            importlib.import_module(".iter", __package__)
        if name not in self.functions:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return functools.partial(self.functions[name], self)

    @classmethod
    def register_function(cls, function_name: str, function: Callable[..., object]) -> None:
        cls.functions[function_name] = function

    @classmethod
    def register_datapipe_as_function(cls, function_name: str, cls_to_register: type) -> None:
        if function_name in cls.functions:
            raise Exception(f"Unable to add DataPipe function name {function_name} as it is already taken")
        cls.register_function(function_name, cls_to_register)


class IterDataPipe(IterableDataset[T_co], _Chained):
    functions: ClassVar[dict[str, Callable[..., object]]] = {}


class MapDataPipe(Dataset[T_co], _Chained):
    functions: ClassVar[dict[str, Callable[..., object]]] = {}
