"""ShapeProp: runs a graph, and notes on each node what it gave."""

from typing import NamedTuple

import flowshim as fs

from ..interpreter import Interpreter
from ..node import Node, map_aggregate


class TensorMetadata(NamedTuple):
    shape: fs.Size
    dtype: fs.dtype
    requires_grad: bool
    stride: tuple[int, ...]
    memory_format: object
    is_quantized: bool
    qparams: dict[str, object]


def _extract_tensor_metadata(result: fs.Tensor) -> TensorMetadata:
    formats = (getattr(fs, name) for name in ("contiguous_format", "channels_last", "channels_last_3d"))
    memory_format = next((each for each in formats if result.is_contiguous(memory_format=each)), None)
    return TensorMetadata(result.shape, result.dtype, result.requires_grad, result.stride(), memory_format, False, {})


class ShapeProp(Interpreter):
    def run_node(self, n: Node) -> object:
        result, leaves = super().run_node(n), list[object]()
        map_aggregate(result, leaves.append)
        if any(isinstance(leaf, fs.Tensor) for leaf in leaves):
            n.meta["tensor_meta"] = map_aggregate(
                result, lambda leaf: _extract_tensor_metadata(leaf) if isinstance(leaf, fs.Tensor) else leaf
            )
        n.meta["type"] = type(result)
        return result

    def propagate(self, *args: object) -> object:
        return self.run(*args)
