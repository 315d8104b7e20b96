"""Proxy: stands for a value, and adds a node for whatever is done to it."""

import dis
import enum
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NoReturn

import flowshim as fs

from ._source import BINARY, COMPARISONS
from .graph import Graph
from .node import Argument, Node, Target, map_aggregate

_CONSTANTS = (
    str, int, float, complex, range, enum.Enum, type(None), type(...), Node, fs.Tensor, fs.dtype, fs.device, fs.Size,
    fs.layout, fs.memory_format,
)  # fmt: skip


class TraceError(ValueError):
    pass


class TracerBase:
    graph: Graph

    def create_node(
        self, kind: str, target: Target, args: Sequence[Argument], kwargs: Mapping[str, Argument],
        name: str | None = None, type_expr: object = None,
    ) -> Node:  # fmt: skip
        return self.graph.create_node(kind, target, args, kwargs, name, type_expr)

    def proxy(self, node: Node) -> "Proxy":
        return Proxy(node, self)

    def create_proxy(
        self, kind: str, target: Target, args: Sequence[object], kwargs: Mapping[str, object], name: str | None = None,
        type_expr: object = None, proxy_factory_fn: Callable[[Node], "Proxy"] | None = None,
    ) -> "Proxy":  # fmt: skip
        given, named = map_aggregate((tuple(args), dict(kwargs)), self.create_arg)
        return (proxy_factory_fn or self.proxy)(self.create_node(kind, target, given, named, name, type_expr))

    def create_arg(self, a: object) -> Argument:
        def converted(leaf: object) -> Argument:
            if not isinstance(leaf, (Proxy, *_CONSTANTS)):
                raise NotImplementedError(f"argument of type: {type(leaf)}")
            return leaf.node if isinstance(leaf, Proxy) else leaf

        return map_aggregate(a, lambda leaf: converted(leaf) if leaf is a else self.create_arg(leaf))

    def to_bool(self, obj: "Proxy") -> bool:
        raise TraceError("symbolically traced variables cannot be used as inputs to control flow")

    def iter(self, obj: "Proxy") -> Iterator["Proxy"]:
        raise TraceError("Proxy object cannot be iterated, as in a loop or in *args: its length is not known")

    def keys(self, obj: "Proxy") -> object:
        return Attribute(obj, "keys")()


class GraphAppendingTracer(TracerBase):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph


class Proxy:
    def __init__(self, node: Node, tracer: TracerBase | None = None) -> None:
        self.tracer, self._node = tracer or GraphAppendingTracer(node.graph), node

    @property
    def node(self) -> Node:
        return self._node

    def __repr__(self) -> str:
        return f"Proxy({self.node.name})"

    def __getattr__(self, name: str) -> "Attribute":
        if name.startswith("__") or name in ("_make", "_node", "tracer"):
            raise AttributeError(name)
        return Attribute(self, name)

    def __call__(self, *args: object, **kwargs: object) -> "Proxy":
        return self.tracer.create_proxy("call_method", "__call__", (self, *args), kwargs)

    def __iter__(self) -> Iterator["Proxy"]:
        """`a, b = proxy` says how many there are."""
        caller = sys._getframe(1)
        step = next(each for each in dis.get_instructions(caller.f_code) if each.offset >= caller.f_lasti)
        if step.opname == "UNPACK_SEQUENCE":
            return (self[i] for i in range(step.argval))  # type: ignore[index]
        return self.tracer.iter(self)

    def __bool__(self) -> bool:
        return self.tracer.to_bool(self)

    def keys(self) -> object:
        return self.tracer.keys(self)

    def __len__(self) -> NoReturn:
        raise RuntimeError("'len' is not supported in symbolic tracing by default. Call torch.fx.wrap('len') first")

    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(
        cls, orig_method: Callable[..., object], types: object, args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> "Proxy":  # fmt: skip
        tracer, name = proxies_in(args, kwargs)[0].tracer, orig_method.__name__
        if orig_method is fs.einsum and len(args) == 2 and isinstance(args[1], (list, tuple)):
            args = (args[0], *args[1])  # passes over a graph count on this form
        homes = (fs, fs.nn.functional, fs.linalg, fs.special, fs.fft)
        if getattr(fs.Tensor, name, None) is orig_method and all(vars(x).get(name) is not orig_method for x in homes):
            return tracer.create_proxy("call_method", name, args, kwargs or {})
        return tracer.create_proxy("call_function", orig_method, args, kwargs or {})


def proxies_in(args: Sequence[object], kwargs: Mapping[str, object] | None) -> list[Proxy]:
    found: list[object] = []
    map_aggregate((tuple(args), kwargs), found.append)
    return [leaf for leaf in found if isinstance(leaf, Proxy)]


class Attribute(Proxy):
    """It gets a node of its own only if it is not called."""

    def __init__(self, root: Proxy, attr: str) -> None:
        self.root, self.attr, self.tracer = root, attr, root.tracer

    @property
    def node(self) -> Node:
        if "_node" not in vars(self):
            self._node = self.tracer.create_proxy("call_function", getattr, (self.root, self.attr), {}).node
        return self._node

    def __call__(self, *args: object, **kwargs: object) -> Proxy:
        return self.tracer.create_proxy("call_method", self.attr, (self.root, *args), kwargs)


class ParameterProxy(Proxy):
    """Its shape is known, so a program may branch on that."""

    def __init__(self, tracer: TracerBase, node: Node, name: str, param: fs.Tensor) -> None:
        super().__init__(node, tracer)
        self.param, self.name = param, name
        vars(self).update({key: getattr(param, key) for key in ("shape", "size", "dim", "ndim", "numel", "nelement")})


def _recorded(function: Callable[..., object], order: int = 1) -> Callable[..., Proxy]:
    return lambda *args: args[0].tracer.create_proxy("call_function", function, args[::order], {})


for _name in (*BINARY, *COMPARISONS, "getitem", "neg", "pos", "invert", "abs"):
    setattr(Proxy, f"__{_name.rstrip('_')}__", _recorded(getattr(operator, _name)))
for _name in BINARY:
    setattr(Proxy, f"__r{_name.rstrip('_')}__", _recorded(getattr(operator, _name), -1))
