"""The order of a backward pass, and the sums between its nodes. The plugin has the same in eager/pass.cpp."""

import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..._backend import graph
from ..tensor import Tensor
from .derivatives import derivative_of


class Visitor(Protocol):
    retain_graph: bool

    def add(self, total: Tensor, gradient: Tensor) -> Tensor: ...

    def visit(
        self, node: int, gradients: list[Tensor | None], needed: list[bool], is_owned: bool
    ) -> list[Tensor | None]: ...


@dataclass
class _Task:
    edges: list[graph.Edge | None]
    is_needed: bool
    sums: dict[int, Tensor] = field(default_factory=dict)
    waiting: int = 0


def _discover(roots: Sequence[graph.Edge], targets: set[int] | None) -> dict[int, _Task]:
    """Depth first, so that a node is judged after all that lie behind it."""
    tasks: dict[int, _Task] = {}
    path = [(root.node, False) for root in roots]
    while path:
        node, is_return = path.pop()
        if is_return:
            tasks[node].is_needed |= any(tasks[edge.node].is_needed for edge in tasks[node].edges if edge)
        elif node not in tasks:
            tasks[node] = _Task(graph.edges_from(node), targets is None or node in targets)
            path += [(node, True), *((edge.node, False) for edge in tasks[node].edges if edge)]
    for task in tasks.values():
        for edge in filter(None, task.edges):
            tasks[edge.node].waiting += 1
    return tasks


def reachable(roots: Sequence[graph.Edge], targets: set[int] | None) -> list[int]:
    """The nodes that a pass will visit."""
    return [node for node, task in _discover(roots, targets).items() if task.is_needed]


def run_pass(visitor: Visitor, roots: list[graph.Edge], seeds: list[Tensor], targets: set[int] | None) -> None:
    """With `targets`, only what leads to those nodes is run."""
    tasks, arrivals = _discover(roots, targets), itertools.count()
    ready: list[tuple[float, int, int]] = []

    def send(edge: graph.Edge, gradient: Tensor | None) -> None:
        if gradient is not None:
            sums = tasks[edge.node].sums
            sums[edge.output] = visitor.add(sums[edge.output], gradient) if edge.output in sums else gradient

    def push(node: int) -> None:
        derivative = derivative_of(node)
        heapq.heappush(ready, (-derivative.sequence if derivative else -math.inf, next(arrivals), node))

    for root, seed in zip(roots, seeds):
        send(root, seed)
    for node in dict.fromkeys(root.node for root in roots):
        if tasks[node].is_needed and not tasks[node].waiting:
            push(node)
    while ready:
        node = heapq.heappop(ready)[2]
        task = tasks[node]
        needed = [edge is not None and tasks[edge.node].is_needed for edge in task.edges]
        results = visitor.visit(node, [task.sums.pop(i, None) for i in range(graph.output_count(node))], needed, False)
        if any(needed) and not visitor.retain_graph:
            graph.drop_after_use(node)
        for edge, gradient in itertools.compress(zip(task.edges, results), needed):
            assert edge is not None
            send(edge, gradient)
            tasks[edge.node].waiting -= 1
            if not tasks[edge.node].waiting:
                push(edge.node)
