"""Interpreter: runs a graph node by node, with a method to override for each kind."""

import operator
from collections.abc import Mapping, Sequence

from ..nn import Module
from .graph import Graph
from .node import Node, Target, map_arg

_Args = Sequence[object]
_Kwargs = Mapping[str, object]


class Interpreter:
    def __init__(self, module: Module, garbage_collect_values: bool = True, graph: Graph | None = None) -> None:
        self.module, self.submodules = module, dict(module.named_modules())
        self.graph: Graph = module.graph if graph is None else graph
        self.garbage_collect_values = garbage_collect_values
        self.env: dict[Node, object] = {}

    def run(
        self, *args: object, initial_env: dict[Node, object] | None = None, enable_io_processing: bool = True
    ) -> object:
        self.env, self.args_iter = {} if initial_env is None else initial_env, iter(args)
        last_user = {used: node for node in self.graph.nodes for used in node.all_input_nodes}
        for node in self.graph.nodes:
            if node not in self.env:
                self.env[node] = self.run_node(node)
            if node.op == "output":
                return self.env[node]
            for used in node.all_input_nodes if self.garbage_collect_values else ():
                if last_user.get(used) is node:
                    del self.env[used]
        return None

    def run_node(self, n: Node) -> object:
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[_Args, _Kwargs]:
        return map_arg((n.args, n.kwargs), self.env.__getitem__)

    def fetch_attr(self, target: str) -> object:
        return operator.attrgetter(target)(self.module)

    def placeholder(self, target: str, args: _Args, kwargs: _Kwargs) -> object:
        if target.startswith("*"):
            return list(self.args_iter)
        for value in self.args_iter:
            return value
        if not args:
            raise RuntimeError(f"Expected positional argument for parameter {target}, but one was not passed in")
        return args[0]

    def get_attr(self, target: str, args: _Args, kwargs: _Kwargs) -> object:
        return self.fetch_attr(target)

    def call_function(self, target: Target, args: _Args, kwargs: _Kwargs) -> object:
        return target(*args, **kwargs)  # type: ignore[operator]

    def call_method(self, target: str, args: _Args, kwargs: _Kwargs) -> object:
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: str, args: _Args, kwargs: _Kwargs) -> object:
        return self.fetch_attr(target)(*args, **kwargs)  # type: ignore[operator]

    def output(self, target: str, args: _Args, kwargs: _Kwargs) -> object:
        return args[0]
