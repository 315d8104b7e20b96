"""Unpickling PyTorch's names as flowshim's."""

import importlib
import pickle
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flowshim as fs
from flowshim._core.errors import refuse
from flowshim._core.tensor import Tensor
from flowshim._ops.storage_types import CPU_STORAGES, Storage, TypedStorage, UntypedStorage
from flowshim.serialization._allowed import Forbidden, allowed
from flowshim.serialization._rebuild import REBUILDERS

# Where PyTorch keeps functions that models hold as attributes.
_NATIVE_MODULES = {
    "torch._C._nn": "flowshim.nn.functional",
    "torch._C._linalg": "flowshim.linalg",
    "torch._C._special": "flowshim.special",
    "torch._C._fft": "flowshim.fft",
    "torch._C": "flowshim",
}


class Corrupt(RuntimeError, pickle.UnpicklingError):
    """PyTorch raises either of these for a damaged file."""


def default_restore_location(storage: Storage, location: str) -> Storage:
    if location.startswith("cuda") and not fs.cuda.is_available():
        raise RuntimeError(
            "Attempting to deserialize object on a CUDA device but cuda.is_available() is False. "
            "Pass map_location='cpu' to load it on the CPU."
        )
    if isinstance(storage, Tensor):
        return storage.to(location)
    return storage if location == str(storage.device) else storage.to(device=location)


@dataclass
class Options:
    name: str
    map_location: Any
    pickle_module: Any
    weights_only: bool
    pickle_arguments: dict[str, Any]

    def corrupt(self, reason: object) -> Corrupt:
        return Corrupt(f"{self.name} is not a whole checkpoint (cut short, damaged, or another kind of file): {reason}")

    def is_for_meta(self) -> bool:
        return str(self.map_location) == "meta"

    def place(self, elements: Tensor, location: str) -> Storage:
        target = self.map_location
        if callable(target):
            storage = UntypedStorage._over(elements)
            placed = target(storage, location)
            placed = default_restore_location(storage, location) if placed is None else placed
            return TypedStorage._over(placed if isinstance(placed, Tensor) else placed._tensor, elements.dtype)
        if isinstance(target, dict):
            target = target.get(location)
        return default_restore_location(TypedStorage._over(elements), str(location if target is None else target))

    def unpickle(
        self, file: Any, persistent_load: Any = None, own_names: Callable[[str, str], Any] | None = None
    ) -> Any:
        base: Any = _Restricted if self.weights_only else self.pickle_module.Unpickler
        weights_only, options = self.weights_only, self

        class Unpickler(base):
            def find_class(self, module: str, name: str) -> Any:
                found = (own_names or _tensor_part)(module, name)
                if found is not None:
                    return found
                if (module, name) == ("flowshim.embedding", "_rebuild_table"):
                    return importlib.import_module("flowshim.embedding._checkpoints").Loader(options).rebuild
                if weights_only:
                    return allowed(module, name)
                if (module, name) == ("torch._C", "_VariableFunctionsClass"):
                    return fs
                if module.startswith("torch.nn.backends"):  # old modules held a table of kernels
                    return lambda: None
                if (module, name) in (("torch._C", "TensorBase"), ("torch._C", "_TensorBase")):
                    return Tensor
                if module in _NATIVE_MODULES:  # linalg.norm is `linalg_norm` there
                    return super().find_class(_NATIVE_MODULES[module], re.sub("^(linalg|special|fft)_", "", name))
                return super().find_class(re.sub(r"^torch(?=\.|$)", "flowshim", module), name)

        unpickler = Unpickler(file, **self.pickle_arguments)
        if persistent_load is not None:
            unpickler.persistent_load = persistent_load
        try:
            return unpickler.load()
        except Forbidden as error:
            raise pickle.UnpicklingError(str(error)) from None
        except Corrupt:
            raise
        except (pickle.UnpicklingError, EOFError, struct.error) as error:
            raise self.corrupt(str(error) or "it ends early") from error


def _tensor_part(module: str, name: str) -> Any:
    if module in ("torch", "torch.cuda", "torch.storage") and name.endswith("Storage"):
        if name.startswith("Q"):
            refuse("a checkpoint with quantized tensors", "dequantize them in PyTorch first")
        return UntypedStorage if name == "UntypedStorage" else CPU_STORAGES.get(name)
    return REBUILDERS.get(f"{module}.{name}")


class _Restricted(pickle._Unpickler):
    """Besides naming only what is allowed, a pickle must not alter the classes and functions that it names."""

    def _build(self: Any) -> None:
        target = self.stack[-2]
        if isinstance(target, (type, Tensor, Storage, fs.layout, type(_tensor_part))):
            raise Forbidden(f"Weights only load failed: the checkpoint sets attributes of a {type(target).__name__}")
        pickle._Unpickler.dispatch[pickle.BUILD[0]](self)

    def _unknown(self: Any) -> None:
        raise pickle.UnpicklingError("it holds something that is no pickle")

    dispatch = {**dict.fromkeys(range(256), _unknown), **pickle._Unpickler.dispatch, pickle.BUILD[0]: _build}
