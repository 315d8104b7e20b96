"""Pickling flowshim's objects under PyTorch's names, with the tensors' data set aside."""

import collections
import functools
import io
import pickle
import sys
from typing import Any

import flowshim as fs
from flowshim._core.arrays import to_array
from flowshim._core.errors import reject_real_torch
from flowshim._core.tensor import Parameter, Tensor
from flowshim.serialization._storages import Storage, span

_OUR_OWN = ("flowshim.embedding",)


class _Global:
    """A name in PyTorch, to be written without importing it."""

    def __init__(self, module: str, name: str) -> None:
        self.module, self.name = module, name

    def __call__(self) -> None:
        """pickle insists that what rebuilds an object is callable."""


_global = functools.cache(_Global)


def _rebuilder(name: str) -> _Global:
    return _global("torch._utils", f"_rebuild_{name}")


def _name_in_torch(value: Any, name: str | None) -> tuple[str, str] | None:
    if isinstance(value, _Global):
        return value.module, value.name
    if isinstance(value, fs.dtype):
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
    extents: dict[Any, Storage]  # by the memory that they are in
    may_grow: bool

    def start(self, extents: dict[Any, Storage], may_grow: bool, legacy: bool) -> None:
        self.extents, self.may_grow, self.legacy = extents, may_grow, legacy
        self.grown = False
        self.storages: dict[int, tuple[str, Storage]] = {}

    def _storage_for(self, tensor: Tensor) -> Storage:
        start = tensor.storage_offset()
        own = Storage(tensor, start, start + span(tensor.shape, tensor.stride()))
        if not len(own):
            return own
        memory = tensor.data_ptr() - start * tensor.element_size(), own.kind, str(tensor.device)
        shared = self.extents.setdefault(memory, own)
        if shared.start <= own.start and own.stop <= shared.stop:
            return shared
        if not self.may_grow:
            return own
        if own.stop > shared.stop:  # two tensors made from one NumPy array may see different amounts of it
            shared.tensor, shared.stop = tensor, own.stop
        shared.start, self.grown = min(shared.start, own.start), True
        return shared

    def _reduce_data(self, tensor: Tensor, requires_grad: bool) -> tuple:
        if tensor.is_sparse:
            parts = tensor._indices(), tensor._values().detach(), tensor.shape, tensor.is_coalesced()
            return _rebuilder("sparse_tensor"), (
                _Reduced(_global("torch.serialization", "_get_layout"), ("torch.sparse_coo",)),
                parts,
            )
        if tensor.is_meta:
            return _rebuilder("meta_tensor_no_storage"), (
                tensor.dtype,
                tuple(tensor.shape),
                tensor.stride(),
                requires_grad,
            )
        data = fs.tensor(to_array(tensor), dtype=tensor.dtype) if tensor.is_global else tensor.detach()
        storage = self._storage_for(data)
        layout = data.storage_offset() - storage.start, tuple(data.shape), tuple(data.stride())
        return _rebuilder("tensor_v2"), (storage, *layout, requires_grad, collections.OrderedDict())

    def _reduce_tensor(self, tensor: Tensor) -> Any:
        attributes = dict(vars(tensor))
        arguments: tuple
        if fs.nn.parameter.is_lazy(tensor):
            return type(tensor), (tensor.requires_grad,)
        if isinstance(tensor, Parameter):
            arguments = _Reduced(*self._reduce_data(tensor, False)), tensor.requires_grad, collections.OrderedDict()
            if attributes:
                return _rebuilder("parameter_with_state"), (*arguments, attributes)
            return _rebuilder("parameter"), arguments
        rebuild, arguments = self._reduce_data(tensor, tensor.requires_grad)
        if tensor.is_sparse or (type(tensor) is Tensor and not attributes):
            return rebuild, arguments
        return _global("torch._tensor", "_rebuild_from_type_v2"), (rebuild, type(tensor), arguments, attributes)

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (str, int, float, list, tuple, dict):
            return NotImplemented
        if isinstance(value, Tensor):
            return self._reduce_tensor(value)
        if isinstance(value, _Reduced):
            return value.parts
        if isinstance(value, (_Global, fs.dtype)):
            return "a name for save_global"
        if isinstance(value, fs.device):
            return _global("torch", "device"), (str(value),)
        if isinstance(value, fs.Size):
            return _global("torch", "Size"), (tuple(value),)
        reject_real_torch(value)
        return NotImplemented

    def persistent_id(self, value: Any) -> tuple | None:
        if type(value) is not Storage:
            return None
        key, _ = self.storages.setdefault(id(value), (str(len(self.storages)), value))
        place = str(value.tensor.device) if value.tensor.is_cuda else "cpu"
        return "storage", _global("torch", value.kind.name), key, place, len(value), *[None] * self.legacy

    def save_global(self: Any, obj: Any, name: str | None = None) -> None:
        renamed = _name_in_torch(obj, name)
        if renamed is None or "." in renamed[1]:
            super().save_global(obj, name)  # type: ignore[misc]
        else:
            self.write(pickle.GLOBAL + "{}\n{}\n".format(*renamed).encode())
            self.memoize(obj)


class _Reduced:
    """Pickles as a call."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts


@functools.cache
def _pickler_class(pickle_module: Any) -> Any:
    base = pickle_module.Pickler if issubclass(pickle_module.Pickler, pickle._Pickler) else pickle._Pickler
    kind: Any = type("Pickler", (_Saving, base), {})
    if base is pickle._Pickler:  # its table holds its own save_global for functions
        kind.dispatch = {**base.dispatch, type(dump): _Saving.save_global}
    return kind


def dump(value: Any, pickle_module: Any, protocol: int, legacy: bool) -> tuple[bytes, dict[str, Storage]]:
    extents: dict[Any, Storage] = {}
    # A storage's size is written at its first use, so if a later view reaches further, all is written again.
    for may_grow in (True, False):
        buffer = io.BytesIO()
        pickler = _pickler_class(pickle_module)(buffer, protocol)
        pickler.start(extents, may_grow, legacy)
        pickler.dump(value)
        if not pickler.grown:
            break
    return buffer.getvalue(), dict(pickler.storages.values())
