"""Library: definitions and kernels that hold for as long as it lives."""

import enum
import functools
import weakref
from collections.abc import Callable, Sequence

from .._core.errors import refuse, require
from .._core.transforms import Function
from . import keys, operators
from .operators import OpOverload
from .schema import parse_schema

# The keys by which a kernel would take the place of one of flowshim's own ops.
_IN_USE = {prefix + backend for prefix in ("", "Autograd", "Autocast") for backend in ("CPU", "CUDA")} | {"Autograd"}


def _undo(steps: list[Callable[[], None]]) -> None:
    while steps:
        steps.pop()()


class Library:
    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        require(kind in ("IMPL", "DEF", "FRAGMENT"), f"Unsupported kind: {kind}", ValueError)
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo: list[Callable[[], None]] = []
        weakref.finalize(self, _undo, self._undo).atexit = False

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})"

    def _qualified(self, name: str) -> str:
        name = name.removesuffix(".default")
        return name if "::" in name.partition("(")[0] else f"{self.ns}::{name.lstrip()}"

    def define(self, schema: str, alias_analysis: str = "", *, tags: Sequence[object] | enum.Enum = ()) -> str:
        require(self.kind != "IMPL", "a Library of the kind IMPL cannot define an operator: use DEF or FRAGMENT")
        parsed = parse_schema(self._qualified(schema))
        overload = operators.add_overload(parsed, [tags] if isinstance(tags, enum.Enum) else tags or ())
        self._undo.append(functools.partial(operators.remove_overload, overload))
        return overload._opname

    def impl(
        self,
        op_name: str | OpOverload,
        fn: Function,
        dispatch_key: str | enum.Enum = "",
        *,
        with_keyset: bool = False,
        allow_override: bool = True,
    ) -> None:
        require(callable(fn), f"Input function is required to be a callable but found type {type(fn)}", TypeError)
        require(isinstance(op_name, (str, OpOverload)), "impl should be passed either a name or an OpOverload object")
        name = op_name.name() if isinstance(op_name, OpOverload) else self._qualified(op_name)
        key = dispatch_key.name if isinstance(dispatch_key, enum.Enum) else dispatch_key or self.dispatch_key
        key = keys.key_for(key or "CompositeImplicitAutograd")
        if name.startswith("aten::") and key in _IN_USE:
            refuse(f"replacing the {key} kernel of {name}", "its own functions would not call the replacement")
        kernels = operators.KERNELS.setdefault(name, {}).setdefault(key, [])
        require(allow_override or not kernels, f"there's already a kernel registered for {name} and the key {key}")
        if with_keyset and fn is not operators.fallthrough_kernel:
            fn = functools.partial(fn, keys.ALL_KEYS if key.startswith("Auto") else keys._after_autograd_keyset)
        kernels.append(fn)
        self._undo.append(functools.partial(kernels.remove, fn))

    def _register_fake(self, op_name: str, fn: Function, _stacklevel: int = 1, *, allow_override: bool = True) -> None:
        self.impl(op_name, fn, "Meta", allow_override=allow_override)

    def fallback(self, fn: Function, dispatch_key: str = "", *, with_keyset: bool = False) -> None:
        if (dispatch_key or self.dispatch_key) in _IN_USE:
            refuse("Library.fallback for the CPU or CUDA", "register a kernel for each op")

    def _destroy(self) -> None:
        _undo(self._undo)

    def __enter__(self) -> "Library":
        return self

    def __exit__(self, *_: object) -> None:
        self._destroy()


@functools.cache
def lasting(namespace: str) -> Library:
    """For what is registered without a library."""
    return Library(namespace, "FRAGMENT")
