"""PyTorch's switches for TF32 and determinism, which act on GPUs only."""

import contextlib
import os
import warnings
from collections.abc import Iterator

from .. import _native
from .._backend import gpus, inline, internal
from . import devices
from .errors import refuse, require

_FOLLOWS = {"matmul": "cuda", "conv": "cuda", "rnn": "cuda", "cuda": "all"}  # what each goes by while it is "none"
_precisions = {"all": "none", "cuda": "none", "matmul": "none"}  # cuDNN's two start as TF32 unless those say otherwise
deterministic = {"cudnn": False, "all": False, "warn_only": False}
_NO_PLUGIN = "it takes the plugin, and `flowmigrate doctor` says why that is not in use"


def precision_of(kind: str) -> str:
    own = _precisions.get(kind, "none")
    found = precision_of(_FOLLOWS[kind]) if own == "none" and kind in _FOLLOWS else own
    return "tf32" if found == "none" and kind not in _precisions else found


def uses_tf32(kind: str) -> bool:
    """For "matmul" or "conv". Without the plugin, a GPU's products stay in float32."""
    if gpus.COUNT and _native.plugin is None and (kind == "matmul" or os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"):
        return False
    return precision_of(kind) == "tf32"


def set_precisions(**wanted: str) -> None:
    for kind, value in wanted.items():
        known = ("none", "ieee", "tf32", "bf16") if kind == "all" else ("none", "ieee", "tf32")
        require(value in known, f"Unknown precision: {value}")
    before = dict(_precisions)
    _precisions.update(wanted)
    if gpus.COUNT and _native.plugin is None and precision_of("conv") != "tf32":
        if devices.started_gpus and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0":
            _go_back_to(before)
            refuse("turning off TF32 in cuDNN once a GPU is in use", _NO_PLUGIN)
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # which cuDNN reads as it starts
    _apply()


def _go_back_to(earlier: dict[str, str]) -> None:
    _precisions.clear()
    _precisions.update(earlier)
    _apply()


@contextlib.contextmanager
def kept() -> Iterator[None]:
    before = dict(_precisions)
    try:
        yield
    finally:
        _go_back_to(before)


def set_determinism(**wanted: bool) -> None:
    deterministic.update(wanted)
    if gpus.COUNT and _native.plugin is None and (wanted.get("cudnn") or wanted.get("all")):
        warnings.warn(f"cuDNN may still pick algorithms that are not deterministic: {_NO_PLUGIN}", stacklevel=3)
    _apply()


def _apply() -> None:
    if gpus.COUNT and _native.plugin is not None and inline.has_scheduler():
        internal.eager.Sync()  # what was issued keeps the settings that it had
        is_deterministic = deterministic["cudnn"] or deterministic["all"]
        _native.plugin.set_gpu_math(uses_tf32("matmul"), uses_tf32("conv"), is_deterministic)


if os.environ.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1":
    set_precisions(matmul="tf32")
