"""torch.fx: a module's forward as a graph of calls, which can be changed and made into Python again."""

from . import graph, graph_module, interpreter, node, proxy
from ._symbolic_trace import PH, Tracer, symbolic_trace, wrap
from .graph import Graph
from .graph_module import GraphModule
from .interpreter import Interpreter
from .node import Node, map_arg
from .proxy import Proxy

__all__ = [
    "PH", "Graph", "GraphModule", "Interpreter", "Node", "Proxy", "Tracer", "graph", "graph_module", "interpreter",
    "map_arg", "node", "proxy", "symbolic_trace", "wrap",
]  # fmt: skip
