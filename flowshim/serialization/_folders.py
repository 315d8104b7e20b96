"""The folders that oneflow.save writes: a pickle, and a folder for each tensor."""

import math
import re
import sys
from pathlib import Path
from typing import Any

from flowshim._core.tensor import Parameter, Tensor
from flowshim._ops.storage_types import CPU_STORAGES
from flowshim.serialization._storages import dtype_of, read_elements
from flowshim.serialization._unpickling import Options

_KINDS = {
    "kFloat": "Float",
    "kDouble": "Double",
    "kFloat16": "Half",
    "kBFloat16": "BFloat16",
    "kInt64": "Long",
    "kInt32": "Int",
    "kInt8": "Char",
    "kUInt8": "Byte",
    "kBool": "Bool",
}


def _read_tensor(folder: Path, options: Options) -> Tensor:
    try:
        description, size = (folder / "meta").read_text(), (folder / "out").stat().st_size
        dtype = dtype_of(CPU_STORAGES[_KINDS[re.findall(r"data_type: (\w+)", description)[0]] + "Storage"])
    except (OSError, LookupError, ValueError) as error:
        raise options.corrupt(f"{folder} holds no tensor ({error})") from error
    shape = [int(length) for length in re.findall(r"dim: (\d+)", description)]
    if size != math.prod(shape) * dtype.itemsize:
        raise options.corrupt(f"{folder} has {size} bytes for a tensor of shape {shape}")
    with open(folder / "out", "rb") as file:
        return options.place(read_elements(file, dtype, math.prod(shape)), "cpu")._elements().reshape(shape).detach()


def read_folder(path: Path, options: Options) -> Any:
    if not (path / "pickled_data").is_file():
        if not (path / "snapshot_done").exists():
            raise IsADirectoryError(f"{path} is a folder, and no checkpoint of OneFlow's")
        return {entry.name: _read_tensor(entry, options) for entry in sorted(path.iterdir()) if entry.is_dir()}

    def stand_in(kind: type) -> type:
        class Saved:
            """OneFlow pickles a tensor as an empty one, whose state is the name of its folder."""

            def __setstate__(self, state: dict[str, str]) -> None:
                tensor = _read_tensor(path / Path(state["path"]).name, options)
                tensors[id(self)] = self, Parameter(tensor, tensor.is_floating_point()) if kind is Parameter else tensor

        return Saved

    tensors: dict[int, tuple[Any, Tensor]] = {}
    classes = {"Tensor": stand_in(Tensor), "Parameter": stand_in(Parameter)}

    def own_names(module: str, name: str) -> Any:
        return classes.get(name) if module.partition(".")[0] in ("oneflow", "flowshim") else None

    with open(path / "pickled_data", "rb") as file:
        return _substituted(options.unpickle(file, None, own_names)["data"], tensors, set())


def _substituted(value: Any, tensors: dict[int, tuple[Any, Tensor]], seen: set[int]) -> Any:
    if id(value) in tensors:
        return tensors[id(value)][1]
    if isinstance(value, tuple):
        items = [_substituted(item, tensors, seen) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if id(value) not in seen and not isinstance(value, (type, Tensor, type(sys))):
        seen.add(id(value))
        table: Any = value if isinstance(value, (dict, list)) else getattr(value, "__dict__", {})
        for key in range(len(table)) if isinstance(table, list) else list(table):
            table[key] = _substituted(table[key], tensors, seen)
    return value
