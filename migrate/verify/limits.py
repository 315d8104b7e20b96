"""How far a value may be from the original's before it is a fault and not rounding."""

import math
from typing import Any, NamedTuple

Message = dict[str, Any]

NOISE_FACTOR = 10
_FORWARD, _GRADIENT, _OF_UPDATE = 1e-5, 1e-4, 1e-4
_EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
_FLOAT32_EPSILON = 2.0**-23
# When one of these differs, a difference just above the noise is its doing.
_DECISIVE = frozenset(
    "eps approximate negative_slope lr weight_decay betas momentum dampening nesterov amsgrad".split()
)
_HARMLESS = frozenset("inplace foreach fused capturable differentiable initial_lr".split())


class Verdict(NamedTuple):
    """Root mean squares, in the tensor's own units."""

    error: float
    noise: float
    limit: float

    @property
    def exceeded(self) -> bool:
        return self.error > self.limit


def differing_settings(message: Message) -> dict[str, tuple[Any, Any]]:
    theirs, ours = (
        {**message[side].get("settings", {}), "dtype": message[side].get("dtype")} for side in ("theirs", "ours")
    )
    if theirs == ours:
        return {}
    shared = (name for name in theirs if name not in _HARMLESS and None not in (theirs[name], ours.get(name)))
    return {name: (theirs[name], ours[name]) for name in shared if not _same(theirs[name], ours[name])}


def _same(theirs: Any, ours: Any) -> bool:
    if isinstance(theirs, tuple) or isinstance(ours, tuple):  # 3 and (3, 3) are one kernel size
        count = max(len(value) for value in (theirs, ours) if isinstance(value, tuple))
        left, right = (value if isinstance(value, tuple) else (value,) * count for value in (theirs, ours))
        return len(left) == len(right) and all(map(_same, left, right))
    if isinstance(theirs, str) or isinstance(ours, str):
        return bool(theirs == ours)
    return math.isclose(theirs, ours, rel_tol=1e-6) or (theirs != theirs and ours != ours)


class Limits:
    def __init__(self) -> None:
        self._noise: dict[tuple, float] = {}  # relative; the largest of late at each place
        self._peaks: dict[tuple, float] = {}
        self._inputs: dict[tuple, float] = {}
        self._last_output = 0.0
        self._half_epsilon = 0.0  # under mixed precision, float32 values are made from half-precision ones

    def judge(self, message: Message, twin_error: float, gradient_scale: float) -> Verdict:
        error, _, scale = message["gap"]
        role, dtype = message["role"], message["theirs"].get("dtype")
        place = (role, message.get("model"), message.get("module"), message["tensor"])
        if dtype and "float" not in dtype and "complex" not in dtype:
            return Verdict(error, twin_error, twin_error)
        self._half_epsilon = max(self._half_epsilon, _EPSILON.get(dtype, 0.0))
        if math.isfinite(twin_error) and scale:
            # One sample of the noise can be small by luck, so the place's recent past counts too.
            self._noise[place] = max(twin_error / scale, 0.9 * self._noise.get(place, 0.0))
        noise = max(twin_error, self._noise.get(place, 0.0) * scale)
        if role == "input":
            self._inputs[place[1:3]] = scale
        if role in ("update", "changed", "start"):
            # A running mean near zero carries the rounding of the inputs that it was taken over.
            size = max(scale, self._inputs.get(place[1:3], 0.0)) if message["is_buffer"] else scale
            floor = self._floor_of_weight(message, size, _EPSILON.get(dtype, _FLOAT32_EPSILON))
        elif role in ("gradient", "final gradient", "flow"):
            # A gradient that cancels to nothing, like that of a bias before a batch norm, is all rounding.
            floor = max(_GRADIENT, 8 * self._half_epsilon) * max(scale, 1e-2 * gradient_scale)
        elif role == "saved":  # an optimizer's state is never aligned, and gathers the rounding of all its steps
            floor = max(_GRADIENT, 4 * self._half_epsilon) * scale
        else:
            floor = max(_FORWARD, 4 * self._half_epsilon) * self._working_scale(message, place, scale)
        if role in ("output", "update") and _DECISIVE.intersection(differing_settings(message)):
            return Verdict(error, noise, min(floor, 2 * noise + _FLOAT32_EPSILON * scale * (role == "output")))
        return Verdict(error, noise, floor + NOISE_FACTOR * noise)

    def _floor_of_weight(self, message: Message, scale: float, epsilon: float) -> float:
        if message["role"] == "update" and message["theirs"]["settings"].get("class") != "LBFGS":
            roundings = 2 + 4 / math.sqrt(message["size"] or 1)  # in a small tensor they do not average out
            return roundings * epsilon * scale + max(_OF_UPDATE, 4 * epsilon) * message["theirs"]["moved"]
        if message["role"] == "start":
            return max(_FORWARD, epsilon) * scale
        return 16 * epsilon * scale + max(10 * _OF_UPDATE, 4 * self._half_epsilon) * message["theirs"]["moved"]

    def _working_scale(self, message: Message, place: tuple, scale: float) -> float:
        """A loss near zero carries the rounding of the larger numbers that it was made from."""
        if message["size"] >= 16:
            if message["role"] == "output":
                self._last_output = scale
            return scale
        self._peaks[place] = max(self._peaks.get(place, 0.0), scale)
        return max(scale, 0.1 * min(1.0, max(self._peaks[place], self._last_output, self._inputs.get(place[1:3], 0.0))))
