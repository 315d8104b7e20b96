"""Dispatch keys, which say when a kernel of an op applies, and the guards that pass some of them over."""

import enum
import threading
from collections.abc import Iterable

from .._core.grad_mode import no_grad
from .._core.state import context

_BACKENDS = "CPU CUDA HIP XLA MPS IPU XPU HPU VE Lazy MTIA MAIA PrivateUse1 PrivateUse2 PrivateUse3 Meta".split()
_KEYS = [
    *(prefix + backend for prefix in ("", "Autograd", "Autocast", "Sparse", "SparseCsr") for backend in _BACKENDS),
    *(prefix + backend for prefix in ("Quantized", "NestedTensor") for backend in _BACKENDS),
    *"""Undefined Dense Sparse SparseCsr Quantized NestedTensor MkldnnCPU Autograd AutogradOther AutogradNestedTensor
    AutogradFunctionality CompositeExplicitAutograd CompositeExplicitAutogradNonFunctional CompositeImplicitAutograd
    CompositeImplicitAutogradNestedTensor ADInplaceOrView BackendSelect Conjugate Negative ZeroTensor Named Tracer
    Functionalize Python PythonDispatcher PythonTLSSnapshot PreDispatch Batched VmapMode FuncTorchBatched
    FuncTorchBatchedDecomposition FuncTorchVmapMode FuncTorchGradWrapper FuncTorchDynamicLayerFrontMode
    FuncTorchDynamicLayerBackMode""".split(),
]
_TAGS = """core cudagraph_unsafe data_dependent_output dynamic_output_shape flexible_layout generated inplace
    inplace_view maybe_aliasing_or_mutating needs_contiguous_strides needs_exact_strides needs_fixed_stride_order
    nondeterministic_bitwise nondeterministic_seeded out out_variant pointwise pt2_compliant_tag reduction view_copy"""

DispatchKey = enum.Enum("DispatchKey", _KEYS)  # type: ignore[misc]
Tag = enum.Enum("Tag", _TAGS)  # type: ignore[misc]


def key_for(device_type: str) -> str:
    """`CUDA` for "cuda". A dispatch key stands for itself."""
    if device_type in DispatchKey.__members__:
        return device_type
    found = {backend.lower(): backend for backend in _BACKENDS}.get(device_type.partition(":")[0].lower())
    if found is None:
        raise RuntimeError(f"could not parse dispatch key: {device_type}")
    return found


class DispatchKeySet:
    def __init__(self, key: "enum.Enum | Iterable[str]") -> None:
        self.names = frozenset([key.name] if isinstance(key, enum.Enum) else key)

    def __or__(self, other: "DispatchKeySet") -> "DispatchKeySet":
        return DispatchKeySet(self.names | other.names)

    def __and__(self, other: "DispatchKeySet") -> "DispatchKeySet":
        return DispatchKeySet(self.names & other.names)

    def __sub__(self, other: "DispatchKeySet") -> "DispatchKeySet":
        return DispatchKeySet(self.names - other.names)

    def add(self, key: enum.Enum) -> "DispatchKeySet":
        return self | DispatchKeySet(key)

    def remove(self, key: enum.Enum) -> "DispatchKeySet":
        return self - DispatchKeySet(key)

    def has(self, key: enum.Enum) -> bool:
        return key.name in self.names

    def __repr__(self) -> str:
        return f"DispatchKeySet({', '.join(sorted(self.names))})"


class _Excluded(threading.local):
    names: frozenset[str] = frozenset()


excluded = _Excluded()
ALL_KEYS = DispatchKeySet(_KEYS)
AUTOGRAD_KEYS = DispatchKeySet(key for key in _KEYS if key.startswith("Autograd"))
_after_autograd_keyset = DispatchKeySet(key for key in _KEYS if not key.startswith("Auto"))


class _ExcludeDispatchKeyGuard:
    def __init__(self, keyset: DispatchKeySet) -> None:
        self._keys = keyset

    def __enter__(self) -> None:
        self._outer = excluded.names, context.autocast
        excluded.names |= self._keys.names
        context.autocast = {
            device: dtype
            for device, dtype in context.autocast.items()
            if f"Autocast{key_for(device)}" not in self._keys.names
        }

    def __exit__(self, *_: object) -> None:
        excluded.names, context.autocast = self._outer


class _AutoDispatchBelowAutograd(_ExcludeDispatchKeyGuard):
    def __init__(self) -> None:
        super().__init__(AUTOGRAD_KEYS)

    def __enter__(self) -> None:
        super().__enter__()
        self._no_grad = no_grad()
        self._no_grad.__enter__()

    def __exit__(self, *_: object) -> None:
        self._no_grad.__exit__(None, None, None)
        super().__exit__()
