"""Scales a loss so that float16 gradients do not vanish, and skips the steps in which they overflow."""

import warnings
from typing import Any

from .._core import devices
from .._core.errors import require
from .._core.grad_mode import no_grad
from .._core.promotion import map_tensors
from .._core.tensor import Tensor
from .._ops.lists import are_all_finite


class GradScaler:
    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and devices.cuda_problem():
            warnings.warn("GradScaler is enabled, but CUDA is not available. Disabling.", stacklevel=2)
            enabled = False
        require(
            growth_factor > 1 > backoff_factor,
            "The growth factor must be > 1.0, and the backoff factor < 1.0.",
            AssertionError,
        )
        self._enabled = enabled
        self._settings: dict[str, Any] = {
            "scale": float(init_scale),
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        # By optimizer, since the last update. Reading one waits for the GPU.
        self._finite: dict[int, Tensor | bool] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        return (
            map_tensors(outputs, lambda loss: loss * loss.new_full((), self.get_scale(), dtype=loss.float().dtype))
            if self._enabled
            else outputs
        )

    def unscale_(self, optimizer: Any) -> None:
        if not self._enabled:
            return
        require(
            id(optimizer) not in self._finite,
            "unscale_() has already been called on this optimizer since the last update().",
        )
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        with no_grad():
            finite = not gradients or are_all_finite([g._values() if g.is_sparse else g for g in gradients])
            for gradient in gradients:
                gradient.mul_(1 / self.get_scale())
        self._finite[id(optimizer)] = finite

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self._enabled:
            require("closure" not in kwargs, "Closure use is not currently supported if GradScaler is enabled.")
            require(id(optimizer) not in self._stepped, "step() has already been called since the last update().")
            if id(optimizer) not in self._finite:
                self.unscale_(optimizer)
            self._stepped.add(id(optimizer))
            self._finite[id(optimizer)] = is_finite = bool(self._finite[id(optimizer)])
            if not is_finite:
                return None
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: Any = None) -> None:
        if not self._enabled:
            return
        settings = self._settings
        require(self._finite or new_scale is not None, "No inf checks were recorded prior to update.", AssertionError)
        if new_scale is not None:
            settings["scale"] = float(new_scale)
        elif not all(self._finite.values()):
            settings.update(scale=settings["scale"] * settings["backoff_factor"], _growth_tracker=0)
        elif settings["_growth_tracker"] + 1 < settings["growth_interval"]:
            settings["_growth_tracker"] += 1
        else:
            grown = settings["scale"] * settings["growth_factor"]
            settings.update(scale=grown if grown < 2.0**128 else settings["scale"], _growth_tracker=0)
        self._finite, self._stepped = {}, set()

    def get_scale(self) -> float:
        return float(self._settings["scale"]) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return float(self._settings["growth_factor"])

    def get_backoff_factor(self) -> float:
        return float(self._settings["backoff_factor"])

    def get_growth_interval(self) -> int:
        return int(self._settings["growth_interval"])

    def is_enabled(self) -> bool:
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        return dict(self._settings) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._enabled:
            require(
                state_dict, "The source state dict is empty, possibly because it was saved from a disabled GradScaler."
            )
            self._settings.update(state_dict)
