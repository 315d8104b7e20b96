"""FlopCounterMode: the floating-point operations of a forward and a backward pass, by op and by module."""

import collections
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence

from .. import ops
from .._core.dispatch import normalised
from .._core.errors import refuse
from .._core.grad_mode import is_grad_enabled
from .._core.observers import Observer
from .._core.state import context
from .._core.tensor import Tensor
from .._core.transforms import substituted
from .._library.operators import OperatorBase
from ..nn import Module
from ..nn.modules import module as _module
from ._flops import FORMULAS, UNCOUNTED, Cost

__all__ = ["FlopCounterMode", "register_flop_formula"]

_Formula = Callable[..., int]
flop_registry: dict[object, _Formula] = {}  # for ops that are written in Python


def _on_shapes(formula: _Formula) -> _Formula:
    def count(*args: object, out_val: object, **kwargs: object) -> int:
        args, kwargs, out = substituted((args, kwargs, out_val), lambda x: x.shape if isinstance(x, Tensor) else x)
        return formula(*args, out_shape=out, **kwargs)

    return count


def register_flop_formula(targets: object, get_raw: bool = False) -> Callable[[_Formula], _Formula]:
    def register(formula: _Formula) -> _Formula:
        for target in targets if isinstance(targets, (list, tuple)) else [targets]:
            flop_registry[target] = formula if get_raw else _on_shapes(formula)
        return formula

    return register


class FlopCounterMode(Observer):
    def __init__(
        self,
        mods: Module | list[Module] | None = None,
        depth: int | None = 2,
        display: bool = True,
        custom_mapping: Mapping[object, _Formula] | None = None,
    ) -> None:
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, dict[object, int]] = collections.defaultdict(lambda: collections.defaultdict(int))
        custom = {op: f if getattr(f, "_get_raw", False) else _on_shapes(f) for op, f in (custom_mapping or {}).items()}
        self.flop_registry = {**flop_registry, **custom}
        if own := [str(op) for op in self.flop_registry if str(op).startswith("aten.")]:
            refuse(f"a flop formula for {own[0]}", "flowshim's ops are not made of aten's")
        self._names: dict[Module, str] = {}
        self._inside: list[str] = []
        self._is_on = False

    def __enter__(self) -> "FlopCounterMode":
        self.flop_counts.clear()
        self._hooks = [
            _module.register_module_forward_pre_hook(self._enter_module),
            _module.register_module_forward_hook(self._leave_module, always_call=True),
        ]
        self._is_on = True
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._is_on = False
        self._names.clear()
        for hook in self._hooks:
            hook.remove()
        if self.display:
            print(self.get_table(self.depth))

    def _enter_module(self, module: Module, _: object) -> None:
        if module not in self._names:
            for name, each in module.named_modules(prefix=type(module).__name__):
                self._names.setdefault(each, name)
        self._inside.append(self._names[module])

    def _leave_module(self, *_: object) -> None:
        del self._inside[-1:]

    def _add(self, op: object, flops: int, modules: Sequence[str]) -> None:
        for name in dict.fromkeys(("Global", *modules)):
            self.flop_counts[name][op] += flops

    def watch(self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        name, declaration = function.__name__, getattr(function, "_declaration", None)
        if formula := self.flop_registry.get(packet := getattr(function, "overloadpacket", function)):
            result = function(*args, **kwargs)
            self._add(packet, formula(*args, **kwargs, out_val=result), self._inside)
            return result
        if isinstance(function, OperatorBase) and function._is_aten:  # what it calls is counted
            with context.changed(function_modes=(*context.function_modes, self)):
                return function._run(args, kwargs)
        if name in UNCOUNTED:
            refuse(f"counting the flops of {name}", "write it with matmul")
        if declaration is None or name not in FORMULAS or "sparse" in declaration.module:
            return function(*args, **kwargs)
        args, kwargs = substituted((tuple(args), dict(kwargs)), _own_place)
        result = function(*args, **kwargs)
        kwargs.pop("out", None)
        bound = inspect.signature(function).bind(*normalised(declaration, args, kwargs), **kwargs)
        bound.apply_defaults()
        for cost in FORMULAS[name](result, *bound.args, **bound.kwargs):
            self._count(cost)
        return result

    def _count(self, cost: Cost) -> None:
        add = functools.partial(self._add, getattr(ops.aten, cost.op), cost.flops, tuple(self._inside))
        passes: set[int] = set()

        def on_gradient(_: Tensor) -> None:
            if self._is_on and context.passes[-1].number not in passes:
                if is_grad_enabled():
                    refuse("counting the flops of a pass with create_graph", "its own derivative would go uncounted")
                passes.add(context.passes[-1].number)
                add()

        if not cost.gradients_of:
            add()
        for tensor in cost.gradients_of:
            if isinstance(tensor, Tensor) and tensor.requires_grad and is_grad_enabled() and not tensor.is_sparse:
                tensor.register_hook(on_gradient)

    def get_total_flops(self) -> int:
        return sum(self.flop_counts["Global"].values())

    def get_flop_counts(self) -> dict[str, dict[object, int]]:
        return {name: dict(counts) for name, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        depth, total = depth or self.depth or 2**31, self.get_total_flops()
        power = max(0, min(4, (len(str(total)) - 2) // 3))
        names = sorted(name for name in self.flop_counts if name != "Global" and name.count(".") < depth)
        has_root = any(sum(self.flop_counts[name].values()) >= total for name in names)
        rows = [("Module", "FLOP", "% Total")]
        for name in names if has_root else ["Global", *names]:
            indent, counts = " " * (name.count(".") + (not has_root and name != "Global")), self.flop_counts[name]
            for label, flops in ((name, sum(counts.values())), *((f" - {op}", n) for op, n in counts.items())):
                amount = f"{flops / 1000**power:.3f}{' KMBT'[power]}".strip()
                rows.append((indent + label, amount, f"{flops / (total or 1):.2%}"))
        widths = [max(map(len, column)) for column in zip(*rows)]
        rows.insert(1, ("-" * widths[0], "-" * widths[1], "-" * widths[2]))
        return "\n".join(f"{a:<{widths[0]}}  {b:>{widths[1]}}  {c:>{widths[2]}}" for a, b, c in rows)


def _own_place(value: object) -> object:
    """A place in the graph for this call alone, where a hook learns that its gradient was wanted."""
    is_followed = isinstance(value, Tensor) and value.requires_grad and is_grad_enabled() and not value.is_sparse
    return value.view_as(value) if is_followed else value  # type: ignore[attr-defined]
