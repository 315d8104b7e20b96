"""A list of nodes in the order of their calls."""

import builtins
import contextlib
import keyword
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from .._core.errors import require
from ._source import PythonCode, source_of
from .node import Argument, Node, Target, map_arg

if TYPE_CHECKING:
    from .graph_module import GraphModule

_Args = Sequence[Argument] | None
_Kwargs = Mapping[str, Argument] | None
_RESERVED = {*keyword.kwlist, *vars(builtins), "self", "torch", "inf", "nan"}


class _Nodes:
    """Nodes may be added and erased during a loop over them."""

    def __init__(self, graph: "Graph") -> None:
        self._graph = graph

    def _walk(self, link: str) -> Iterator[Node]:
        node = self._graph._root
        while (node := getattr(node, link)) is not self._graph._root:
            if not node._erased:
                yield node

    def __iter__(self) -> Iterator[Node]:
        return self._walk("next")

    def __reversed__(self) -> Iterator[Node]:
        return self._walk("prev")

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Graph:
    def __init__(
        self, owning_module: "GraphModule | None" = None, tracer_cls: type | None = None, tracer_extras: object = None
    ) -> None:
        self.owning_module, self._tracer_cls, self._tracer_extras = owning_module, tracer_cls, tracer_extras
        self._root = Node(self, "", "root", "", (), {})
        self._insert: Callable[[Node], None] = self._root.prepend
        self._names: set[str] = set()
        self._counts: dict[str, int] = {}

    @property
    def nodes(self) -> _Nodes:
        return _Nodes(self)

    def find_nodes(self, *, op: str, target: Target | None = None, sort: bool = True) -> list[Node]:
        return [node for node in self.nodes if node.op == op and target in (None, node.target)]

    def output_node(self) -> Node:
        return self.find_nodes(op="output")[-1]

    def _target_to_str(self, target: Target) -> str:
        name = target if isinstance(target, str) else getattr(target, "__name__", type(target).__name__)
        return re.sub(r"(?<=[a-z])([A-Z])", r"_\1", re.sub(r"^__(.+)__$", r"\1", name)).lower()

    def _unused(self, wanted: str) -> str:
        name = re.sub(r"^(?=\d)", "_", re.sub(r"\W+", "_", wanted)) or "_unnamed"
        stem, suffix = found.groups() if (found := re.fullmatch(r"(.+)_(\d+)", name)) else (name, None)
        count = int(suffix) if suffix and name not in self._names else self._counts.get(stem, 0)
        while name in self._names or name in _RESERVED:
            count += 1
            name = f"{stem}_{count}"
        self._names.add(name)
        self._counts[stem] = count
        return name

    def create_node(
        self, op: str, target: Target, args: _Args = None, kwargs: _Kwargs = None, name: str | None = None,
        type_expr: object = None,
    ) -> Node:  # fmt: skip
        node = Node(
            self, self._unused(name or self._target_to_str(target)), op, target, args or (), kwargs or {}, type_expr
        )
        self._insert(node)
        return node

    def placeholder(self, name: str, type_expr: object = None, default_value: object = ...) -> Node:
        return self.create_node(
            "placeholder", name, () if default_value is ... else (default_value,), None, None, type_expr
        )

    def get_attr(self, qualified_name: str, type_expr: object = None) -> Node:
        return self.create_node("get_attr", qualified_name, type_expr=type_expr)

    def call_module(
        self, module_name: str, args: _Args = None, kwargs: _Kwargs = None, type_expr: object = None
    ) -> Node:
        return self.create_node("call_module", module_name, args, kwargs, None, type_expr)

    def call_method(
        self, method_name: str, args: _Args = None, kwargs: _Kwargs = None, type_expr: object = None
    ) -> Node:
        return self.create_node("call_method", method_name, args, kwargs, None, type_expr)

    def call_function(
        self, the_function: Target, args: _Args = None, kwargs: _Kwargs = None, type_expr: object = None,
        name: str | None = None,
    ) -> Node:  # fmt: skip
        return self.create_node("call_function", the_function, args, kwargs, name, type_expr)

    def output(self, result: Argument, type_expr: object = None) -> Node:
        return self.create_node("output", "output", (result,), type_expr=type_expr)

    def node_copy(self, node: Node, arg_transform: Callable[[Node], Argument] = lambda node: node) -> Node:
        made = self.create_node(
            node.op, node.target, *map_arg((node.args, node.kwargs), arg_transform), node.name, node.type
        )
        made.meta = dict(node.meta)
        return made

    def graph_copy(self, g: "Graph", val_map: dict[Node, Node], return_output_node: bool = False) -> Argument:
        """Copies all but the output, and gives what that returns."""
        for node in g.nodes:
            if node.op == "output":
                result = map_arg(node.args[0], val_map.__getitem__)
                return (result, node) if return_output_node else result
            if node not in val_map:
                val_map[node] = self.node_copy(node, val_map.__getitem__)
        return None

    def __deepcopy__(self, memo: object = None) -> "Graph":
        made, copies = Graph(tracer_cls=self._tracer_cls), dict[Node, Node]()
        for node in self.nodes:
            copies[node] = made.node_copy(node, copies.__getitem__)
        return made

    def erase_node(self, to_erase: Node) -> None:
        require(not to_erase.users, f"Tried to erase Node {to_erase} but it still had users: {list(to_erase.users)}")
        if not to_erase._erased:
            to_erase._unlink()
            to_erase._erased = True
            to_erase._use(*map_arg((to_erase.args, to_erase.kwargs), lambda _: None))

    def _inserting(self, insert: Callable[[Node], None]) -> contextlib.ExitStack:
        """It holds from now on, even without `with`."""
        restore = contextlib.ExitStack()
        restore.callback(setattr, self, "_insert", self._insert)
        self._insert = insert
        return restore

    def inserting_before(self, n: Node | None = None) -> contextlib.ExitStack:
        return self._inserting(self._root.append if n is None else n.prepend)

    def inserting_after(self, n: Node | None = None) -> contextlib.ExitStack:
        return self._inserting(self._root.prepend if n is None else n.append)

    def lint(self) -> None:
        defined: set[Node] = set()
        for node in self.nodes:
            for used in node.all_input_nodes:
                require(used.graph is self, f"Argument '{used}' of Node '{node}' does not belong to this Graph")
                require(used in defined, f"Argument '{used}' of Node '{node}' was used before it has been defined")
            defined.add(node)

    def eliminate_dead_code(self, is_impure_node: Callable[[Node], bool] | None = None) -> bool:
        self.lint()
        count = len(self.nodes)
        for node in reversed(self.nodes):
            if not node.users and not (is_impure_node or Node.is_impure)(node):
                self.erase_node(node)
        return len(self.nodes) < count

    def python_code(self, root_module: str, **_: object) -> PythonCode:
        return source_of(list(self.nodes), root_module)

    def print_tabular(self) -> None:
        rows = [("opcode", "name", "target", "args", "kwargs")]
        rows += [(node.op, node.name, str(node.target), str(node.args), str(node.kwargs)) for node in self.nodes]
        widths = [max(map(len, column)) for column in zip(*rows)]
        print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))

    def __str__(self) -> str:
        return "\n    ".join(["graph():", *(node.format_node() for node in self.nodes)])
