"""torch._foreach_*, which third-party optimizers and weight averages call."""

from typing import Any

from .._core.declare import op
from .._core.errors import require
from .._core.tensor import Tensor

_NAMES = """abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min clone copy cos cosh div erf erfc exp expm1
floor frac lerp lgamma log log10 log1p log2 max maximum minimum mm mul neg norm pow reciprocal round rsqrt sigmoid sign
sin sinh sqrt sub tan tanh trunc zero""".split()
_IN_PLACE_AS = {"maximum_": "clamp_min_", "minimum_": "clamp_max_", "maximum": "clamp_min", "minimum": "clamp_max"}


def _declare(name: str) -> None:
    @op(f"_foreach_{name}", view=True)
    def each(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if name.startswith("addc") and args[2:]:
            args, kwargs = args[:2], {"value": args[-1].tolist() if isinstance(args[-1], Tensor) else args[-1]}
        if "ord" in kwargs:
            kwargs["p"] = kwargs.pop("ord")
        lists = [value for value in (*args, *kwargs.values()) if isinstance(value, (list, tuple))]
        require(
            all(len(values) == len(tensors) for values in lists), "Tensor lists must have the same number of tensors"
        )

        def at(value: Any, i: int) -> Any:
            return value[i] if isinstance(value, (list, tuple)) else value

        results = tuple(
            getattr(Tensor, _IN_PLACE_AS.get(name, name))(
                tensor, *(at(a, i) for a in args), **{k: at(v, i) for k, v in kwargs.items()}
            )
            for i, tensor in enumerate(tensors)
        )
        return tensors if name.endswith("_") else results


for _name in _NAMES:
    if _name not in ("copy", "zero"):
        _declare(_name)
    if _name not in ("clone", "max", "mm", "norm"):
        _declare(f"{_name}_")
