"""Makes PyTorch compute each operation in float64 and round the result, with no change that the script can see."""

from __future__ import annotations

import functools
from typing import Any

_NOT_ARITHMETIC = ("_like", "new_", "copy", "clone", "view", "nextafter", "nan_to_num", "sparse", "nested")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")  # they must see a Python number as the narrow type does


def compute_in_float64(torch: Any, updates_too: bool) -> None:
    """`updates_too` includes elementwise operations in place, which is how optimizers work."""
    from torch.utils._python_dispatch import TorchDispatchMode

    narrow = (torch.float32, torch.float16, torch.bfloat16)
    complex_of = {torch.float32: torch.complex64, torch.float64: torch.complex128}

    @functools.cache
    def is_arithmetic(function: Any) -> bool:
        """Views, draws, conversions and factories stay as they are."""
        schema = function._schema
        is_update = updates_too and schema.name.endswith("_") and torch.Tag.pointwise in function.tags
        return not (
            (any(value.alias_info for value in (*schema.arguments, *schema.returns)) and not is_update)
            or not schema.name.startswith("aten::")  # a collective writes to its input without saying so
            or torch.Tag.nondeterministic_seeded in function.tags
            or any(word in schema.name for word in _NOT_ARITHMETIC)
            or schema.name.partition("::")[2].rstrip("_") in _COMPARISONS
        )

    def narrow_type(values: Any) -> Any:
        """The one floating type among the arguments, if there is just one and it can be widened."""
        kinds = set()
        for value in values:
            for item in value if isinstance(value, (list, tuple)) else (value,):
                if isinstance(item, torch.dtype):
                    return None
                if isinstance(item, torch.Tensor):
                    if item.layout != torch.strided or item.is_nested:
                        return None
                    if item.is_floating_point() or item.is_complex():
                        kinds.add(torch.float32 if item.dtype == torch.complex64 else item.dtype)
        return kinds.pop() if len(kinds) == 1 and kinds.issubset(narrow) else None

    def cast(value: Any, source: Any, target: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)([cast(item, source, target) for item in value])
        if isinstance(value, torch.Tensor) and value.dtype == complex_of.get(source):
            return value.to(complex_of.get(target, value.dtype))
        return value.to(target) if isinstance(value, torch.Tensor) and value.dtype == source else value

    class Float64(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:  # nothing is compiled here, and the guard against it is slow
            return False

        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            kind = narrow_type((*args, *kwargs.values())) if is_arithmetic(function) else None
            if kind is None:
                return function(*args, **kwargs)
            wide = cast(args, kind, torch.float64)
            try:
                result = function(*wide, **{name: cast(value, kind, torch.float64) for name, value in kwargs.items()})
            except RuntimeError:  # no float64 kernel
                return function(*args, **kwargs)
            if function._schema.is_mutable:
                return args[0].copy_(result)
            if function._schema.name == "aten::native_batch_norm":  # it updates its statistics without saying so
                for statistic, updated in zip(args[3:5], wide[3:5]):
                    if statistic is not None:
                        statistic.data.copy_(updated)
            return cast(result, torch.float64, kind)

    torch.backends.mkldnn.enabled = False  # its LSTM has no float64
    Float64().__enter__()
