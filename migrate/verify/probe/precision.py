"""Makes PyTorch compute each operation in float64 and round the result, with no change that the script can see."""

from __future__ import annotations

import functools
from typing import Any


def compute_in_float64(torch: Any) -> None:
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_flatten, tree_map

    narrow = (torch.float32, torch.float16, torch.bfloat16)

    @functools.cache
    def is_arithmetic(function: Any) -> bool:
        """Views, writes, draws, conversions and factories stay as they are."""
        schema = function._schema
        return not (
            any(value.alias_info for value in (*schema.arguments, *schema.returns))
            or torch.Tag.nondeterministic_seeded in function.tags
            or any(
                word in schema.name
                for word in ("_like", "new_", "copy", "clone", "view", "nextafter", "nan_to_num", "sparse", "nested")
            )
        )

    class Float64(TorchDispatchMode):
        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if not is_arithmetic(function):
                return function(*args, **kwargs)
            leaves = tree_flatten((args, kwargs))[0]
            tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
            kinds = {tensor.dtype for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()}
            is_plain = all(t.layout == torch.strided and not t.is_nested for t in tensors)
            if (
                len(kinds) != 1
                or not is_plain
                or not kinds <= set(narrow)
                or any(isinstance(v, torch.dtype) for v in leaves)
            ):
                return function(*args, **kwargs)
            kind = kinds.pop()
            # A comparison must see a Python number as the narrow type does.
            if torch.Tag.pointwise in function.tags and function._schema.name[6:] in (
                "eq",
                "ne",
                "lt",
                "le",
                "gt",
                "ge",
            ):
                return function(*args, **kwargs)

            def cast(source: Any, target: Any) -> Any:
                return lambda v: v.to(target) if isinstance(v, torch.Tensor) and v.dtype == source else v

            wide_args, wide_kwargs = tree_map(cast(kind, torch.float64), (args, kwargs))
            try:
                result = function(*wide_args, **wide_kwargs)
            except RuntimeError:  # no float64 kernel
                return function(*args, **kwargs)
            if function._schema.name == "aten::native_batch_norm":  # it updates its statistics without saying so
                for statistic, wide in zip(args[3:5], wide_args[3:5]):
                    if statistic is not None:
                        statistic.data.copy_(wide)
            return tree_map(cast(torch.float64, kind), result)

    torch.backends.mkldnn.enabled = False  # its LSTM has no float64
    Float64().__enter__()
