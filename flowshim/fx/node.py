"""One call in a graph, which knows the nodes that it uses and those that use it."""

import operator
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar, cast

from .._core.errors import require

if TYPE_CHECKING:
    from .graph import Graph

Target = Callable[..., object] | str
Argument = object
_T = TypeVar("_T")
_KINDS = "placeholder call_method call_module call_function get_attr output root".split()
_WRITERS = re.compile(r"__setitem__|setitem|_assert\w*|[a-z]\w*[a-z0-9]_|rand\w*|bernoulli|multinomial|normal")


def map_aggregate(a: _T, fn: Callable[[object], object]) -> _T:
    if isinstance(a, (tuple, list)) and (type(a) in (tuple, list) or hasattr(a, "_make")):
        return cast(_T, getattr(a, "_make", type(a))([map_aggregate(item, fn) for item in a]))
    if isinstance(a, dict):
        return cast(_T, {key: map_aggregate(item, fn) for key, item in a.items()})
    if isinstance(a, slice):
        return cast(_T, slice(*(map_aggregate(item, fn) for item in (a.start, a.stop, a.step))))
    return cast(_T, fn(a))


def map_arg(a: _T, fn: Callable[["Node"], object]) -> _T:
    return map_aggregate(a, lambda leaf: fn(leaf) if isinstance(leaf, Node) else leaf)


def _get_qualified_name(func: Target) -> str:
    """As a program that imports torch would spell it."""
    if isinstance(func, str):
        return func
    if hasattr(func, "_schema") or hasattr(func, "_qualified_op_name"):
        return f"torch.ops.{func}"
    module, name = getattr(func, "__module__", None) or "", getattr(func, "__name__", "")
    if getattr(sys.modules.get(module), name, None) is not func and hasattr(func, "_declaration"):
        return next(iter(func._declaration.public_names), f"torch.Tensor.{name}")  # type: ignore[no-any-return]
    module = re.sub(r"^flowshim\b", "torch", {"_operator": "operator", "builtins": ""}.get(module, module))
    return f"{module}.{name}".lstrip(".")


class Node:
    def __init__(
        self, graph: "Graph", name: str, op: str, target: Target, args: Sequence[Argument],
        kwargs: Mapping[str, Argument], return_type: object = None,
    ) -> None:  # fmt: skip
        require(op in _KINDS, f"{op!r} is no kind of node", AssertionError)
        fits = callable(target) if op == "call_function" else isinstance(target, str)
        require(fits, f"a {op} node cannot have the target {target!r}", ValueError)
        self.graph, self.name, self.op, self.target, self.type = graph, name, op, target, return_type
        self.meta: dict[str, object] = {}
        self.users: dict[Node, None] = {}
        self.prev = self.next = self
        self._erased = False
        self._input_nodes: dict[Node, None] = {}
        self._use(args, kwargs)

    def _use(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> None:
        for used in self._input_nodes:
            used.users.pop(self)
        self._args, self._kwargs, self._input_nodes = tuple(args), dict(kwargs), {}
        map_arg((self._args, self._kwargs), self._input_nodes.setdefault)
        for used in self._input_nodes:
            used.users[self] = None

    @property
    def args(self) -> tuple[Argument, ...]:
        return self._args

    @args.setter
    def args(self, args: Sequence[Argument]) -> None:
        self._use(args, self._kwargs)

    @property
    def kwargs(self) -> Mapping[str, Argument]:
        return dict(self._kwargs)

    @kwargs.setter
    def kwargs(self, kwargs: Mapping[str, Argument]) -> None:
        self._use(self._args, kwargs)

    @property
    def all_input_nodes(self) -> list["Node"]:
        return list(self._input_nodes)

    def update_arg(self, idx: int, arg: Argument) -> None:
        args = list(self._args)
        args[idx] = arg
        self._use(args, self._kwargs)

    def insert_arg(self, idx: int, arg: Argument) -> None:
        self._use((*self._args[:idx], arg, *self._args[idx:]), self._kwargs)

    def update_kwarg(self, key: str, arg: Argument) -> None:
        self._use(self._args, {**self._kwargs, key: arg})

    def _unlink(self) -> None:
        """Its own links stay, so that a loop over the nodes can go on from it."""
        self.prev.next, self.next.prev = self.next, self.prev

    def prepend(self, x: "Node") -> None:
        require(x.graph is self.graph, "Attempting to move a Node into a different Graph", AssertionError)
        if x is not self:
            x._unlink()
            x.prev, x.next = self.prev, self
            self.prev.next = self.prev = x

    def append(self, x: "Node") -> None:
        self.next.prepend(x)

    def replace_input_with(self, old_input: "Node", new_input: Argument) -> None:
        self._use(*map_arg((self._args, self._kwargs), lambda used: new_input if used is old_input else used))

    def replace_all_uses_with(
        self,
        replace_with: "Node",
        delete_user_cb: Callable[["Node"], bool] | None = None,
        *,
        propagate_meta: bool = False,
    ) -> list["Node"]:
        if propagate_meta:
            replace_with.meta.update(self.meta)
        changed = [user for user in self.users if delete_user_cb is None or delete_user_cb(user)]
        for user in changed:
            user.replace_input_with(self, replace_with)
        return changed

    def is_impure(self, impure_random: bool = True) -> bool:
        if self.op == "call_function" and self.target not in (operator.and_, operator.or_, operator.not_):
            is_mutable = getattr(getattr(self.target, "_schema", None), "is_mutable", False)
            return is_mutable or bool(_WRITERS.fullmatch(getattr(self.target, "__name__", "")))
        return self.op in ("placeholder", "output")

    def format_node(self) -> str:
        def shown(value: object) -> str:
            return str(map_arg(value, lambda used: _Text(f"%{used}")))

        if self.op == "output":
            return f"return {self._args[0]}"
        head = f"%{self.name} : [num_users={len(self.users)}] = {self.op}[target={_get_qualified_name(self.target)}]"
        keywords = ", ".join(f"{key}: {shown(value)}" for key, value in self._kwargs.items())
        return head + f"(args = {shown(self._args)}, kwargs = {{{keywords}}})" * self.op.startswith("call")

    def __repr__(self) -> str:
        return self.name


class _Text(str):
    """Appears without quotes in the repr of what holds it."""

    def __repr__(self) -> str:
        return self
