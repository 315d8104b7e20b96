"""GraphModule: a module whose forward is written from a graph."""

import copy
import itertools
import linecache
import operator
from collections.abc import Callable, Mapping

from .._core.errors import require
from .._core.tensor import Parameter, Tensor
from ..nn import Module
from .graph import Graph
from .node import Node, Target, map_aggregate, map_arg

_USER_PRESERVED_ATTRIBUTES_KEY = "_user_preserved_attributes"
_numbers = itertools.count()
_Row = tuple[str, Target, tuple[object, ...], Mapping[str, object], str]


def _assign_attr(from_obj: object, to_module: Module, target: str, is_persistent: bool = True) -> None:
    *path, name = target.split(".")
    for step in path:
        if getattr(to_module, step, None) is None:
            setattr(to_module, step, Module())
        to_module = getattr(to_module, step)
    if getattr(to_module, name, None) is from_obj:
        return
    if isinstance(from_obj, Tensor) and not isinstance(from_obj, Parameter):
        to_module.register_buffer(name, from_obj, is_persistent)
    else:
        setattr(to_module, name, from_obj)


def _copy_attr(from_module: Module, to_module: Module, target: str) -> None:
    path, _, name = target.rpartition(".")
    owner = operator.attrgetter(path)(from_module) if path else from_module
    _assign_attr(getattr(owner, name), to_module, target, name not in getattr(owner, "_non_persistent_buffers_set", ()))


class _CodeOnlyModule(Module):
    def __init__(self, body: dict[str, object]) -> None:
        super().__init__()
        self.__dict__.update(body)


class _Reference(int):
    """Stands in a pickle for the node at this place."""


def _rebuilt(version: int, state: dict[str, object], rows: list[_Row], class_name: str) -> "GraphModule":
    require(version == 1, f"this GraphModule is stored in format {version}, which needs a later flowshim")
    graph, nodes = Graph(), list[Node]()
    for op, target, args, kwargs, name in rows:
        given = map_aggregate((args, kwargs), lambda leaf: nodes[leaf] if isinstance(leaf, _Reference) else leaf)
        nodes.append(graph.create_node(op, target, *given, name))
    made = GraphModule(_CodeOnlyModule(state), graph, class_name)
    made.__dict__.update(state)
    return made


class GraphModule(Module):
    def __new__(cls, *args: object, **kwargs: object) -> "GraphModule":
        """Each has a class of its own, to hold its forward."""
        base = next(each for each in cls.__mro__ if "_is_of_one_module" not in vars(each))
        return super().__new__(type(base.__name__, (base,), {"_is_of_one_module": True, "__module__": base.__module__}))

    def __init__(self, root: Module | Mapping[str, object], graph: Graph, class_name: str = "GraphModule") -> None:
        super().__init__()
        type(self).__name__ = class_name
        targets = [str(node.target) for node in graph.nodes if node.op in ("get_attr", "call_module")]
        if isinstance(root, Module):
            self.training = root.training
            for target in targets:
                _copy_attr(root, self, target)
        else:
            for target in sorted(targets, key=lambda target: target.count(".")):
                _assign_attr(root[target], self, target)
        self.meta: dict[str, object] = {}
        self.graph = graph

    @property
    def graph(self) -> Graph:
        return self._graph

    @graph.setter
    def graph(self, g: Graph) -> None:
        self._graph, g.owning_module = g, self
        self.recompile()

    @property
    def code(self) -> str:
        return self._code

    def recompile(self) -> object:
        code, file = self._graph.python_code("self"), f"<fx graph {next(_numbers)}>"
        linecache.cache[file] = len(code.src), None, code.src.splitlines(True), file  # for tracebacks
        names = dict(code.globals)
        exec(compile(code.src, file, "exec"), names)
        self._code, type(self).forward = code.src, names["forward"]  # type: ignore[assignment]
        return code

    def add_submodule(self, target: str, m: Module) -> bool:
        _assign_attr(m, self, target)
        return True

    def delete_submodule(self, target: str) -> bool:
        path, _, name = target.rpartition(".")
        try:
            return self.get_submodule(path)._modules.pop(name, None) is not None
        except AttributeError:
            return False

    def delete_all_unused_submodules(self) -> None:
        used = [f"{node.target}." for node in self.graph.nodes if node.op in ("get_attr", "call_module")]
        for name, _ in list(self.named_modules(remove_duplicate=False))[1:]:
            if not any(target.startswith(f"{name}.") or name.startswith(target) for target in used):
                self.delete_submodule(name)

    def print_readable(self, print_output: bool = True, **_: object) -> str:
        text = f"class {type(self).__name__}(torch.nn.Module):\n    " + self.code.strip().replace("\n", "\n    ")
        if print_output:
            print(text)
        return text

    def _deepcopy_init(self) -> Callable[..., None]:
        return GraphModule.__init__

    def __deepcopy__(self, memo: dict[int, object]) -> "GraphModule":
        made = memo[id(self)] = type(self).__new__(type(self))
        made.__dict__.update(copy.deepcopy(vars(self), memo))
        type(made).__name__, made.graph = type(self).__name__, made._graph
        return made

    def __copy__(self) -> "GraphModule":
        return GraphModule(self, self.graph)

    def __reduce__(self) -> tuple[object, ...]:
        """A format of flowshim's own, whose first argument is its version."""
        places = {node: _Reference(place) for place, node in enumerate(self.graph.nodes)}
        rows = [(x.op, x.target, *map_arg((x.args, x.kwargs), places.__getitem__), x.name) for x in places]
        state = {key: value for key, value in vars(self).items() if not isinstance(value, Graph)}
        return _rebuilt, (1, state, rows, type(self).__name__)

    def __str__(self) -> str:
        return super().__repr__() + self.code
