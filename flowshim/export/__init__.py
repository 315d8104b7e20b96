"""Of torch.export, only what onnx.export takes."""

from ._dims import Dim, dims

__all__ = ["Dim", "dims"]
