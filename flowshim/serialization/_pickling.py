"""Pickling flowshim's objects under PyTorch's names, with the tensors' data set aside."""

import functools
import io
import pickle
import sys
from typing import Any

import flowshim as fs
from flowshim._core.errors import reject_real_torch
from flowshim._core.portable import Call, LateName, late_name
from flowshim._core.tensor import Tensor
from flowshim._ops.pickling import reduce_tensor
from flowshim._ops.storage_types import Storage
from flowshim.nn._rows import SAVED, AfterSaving, InChunks
from flowshim.serialization._storages import Run, span

_OUR_OWN = ("flowshim.embedding",)


def _name_in_torch(value: Any, name: str | None) -> tuple[str, str] | None:
    if isinstance(value, LateName):
        module, _, name = f"torch.{value.path}".rpartition(".")
        return module, name
    if isinstance(value, (fs.dtype, fs.memory_format)):
        return "torch", str(value).rpartition(".")[2]
    module = getattr(value, "__module__", None) or ""
    if module.partition(".")[0] != "flowshim" or module.startswith(_OUR_OWN):
        return None
    name = name or value.__qualname__
    public = module.partition("._")[0]
    if public == module or getattr(sys.modules[public], name, None) is value:
        return "torch" + public.removeprefix("flowshim"), name
    return None


class _Saving:
    """Mixed into a pickler written in Python: the one in C cannot write a name that it cannot import."""

    legacy: bool
    extents: dict[Any, Run]  # by the memory that they are in
    may_grow: bool

    def start(self, extents: dict[Any, Run], may_grow: bool, legacy: bool) -> None:
        self.extents, self.may_grow, self.legacy = extents, may_grow, legacy
        self.grown = False
        self.afterwards: AfterSaving = []
        self.storages: dict[int, tuple[str, Run]] = {}

    def _joined(self, own: Run) -> Run:
        """The run that holds this one, and all others in the same memory."""
        tensor = own.tensor
        if not len(own):
            return own
        address = tensor.data_ptr() - tensor.storage_offset() * tensor.element_size()
        shared = self.extents.setdefault((address, str(tensor.dtype), own.class_name, own.location), own)
        if shared.start <= own.start and own.stop <= shared.stop:
            return shared
        if not self.may_grow:
            return own
        if own.stop > shared.stop:  # two tensors made from one NumPy array may see different amounts of it
            shared.tensor, shared.stop = tensor, own.stop
        shared.start, self.grown = min(shared.start, own.start), True
        return shared

    def _place_of(self, tensor: Tensor) -> tuple[Run, int]:
        start = tensor.storage_offset()
        run = self._joined(Run(tensor, start, start + span(tensor.shape, tensor.stride())))
        return run, start - run.start

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (str, int, float, list, tuple, dict):
            return NotImplemented
        if isinstance(value, InChunks):
            return value._reduced(self._place_of, self.afterwards)
        if isinstance(value, Tensor):
            if id(value) in SAVED:
                self.afterwards.append(SAVED[id(value)])
            is_usual = type(value).__reduce_ex__ is Tensor.__reduce_ex__
            return reduce_tensor(value, self._place_of) if is_usual else NotImplemented
        if isinstance(value, (LateName, fs.dtype, fs.memory_format)):
            return "a name for save_global"
        if isinstance(value, fs.layout):
            return late_name("serialization._get_layout"), (str(value),)
        if not isinstance(value, Call):
            reject_real_torch(value)
        return NotImplemented

    def persistent_id(self, value: Any) -> tuple | None:
        if isinstance(value, Storage):
            value = self._joined(Run.of(value))
        if type(value) is not Run:
            return None
        key, _ = self.storages.setdefault(id(value), (str(len(self.storages)), value))
        kind = late_name(value.class_name or "storage.UntypedStorage")
        return "storage", kind, key, value.location, len(value), *[None] * self.legacy

    def save_global(self: Any, obj: Any, name: str | None = None) -> None:
        renamed = _name_in_torch(obj, name)
        if renamed is None or "." in renamed[1]:
            super().save_global(obj, name)  # type: ignore[misc]
        else:
            self.write(pickle.GLOBAL + "{}\n{}\n".format(*renamed).encode())
            self.memoize(obj)


@functools.cache
def _pickler_class(pickle_module: Any) -> Any:
    base = pickle_module.Pickler if issubclass(pickle_module.Pickler, pickle._Pickler) else pickle._Pickler
    kind: Any = type("Pickler", (_Saving, base), {})
    if base is pickle._Pickler:  # its table holds its own save_global for functions
        kind.dispatch = {**base.dispatch, type(dump): _Saving.save_global}
    return kind


def dump(
    value: object, pickle_module: object, protocol: int, legacy: bool
) -> tuple[bytes, dict[str, Run], AfterSaving]:
    extents: dict[Any, Run] = {}
    # A storage's size is written at its first use, so if a later view reaches further, all is written again.
    for may_grow in (True, False):
        buffer = io.BytesIO()
        pickler = _pickler_class(pickle_module)(buffer, protocol)
        pickler.start(extents, may_grow, legacy)
        pickler.dump(value)
        if not pickler.grown:
            break
    return buffer.getvalue(), dict(pickler.storages.values()), pickler.afterwards
