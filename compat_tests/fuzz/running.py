"""Runs a program on one framework, and reads off what it left behind."""

import ast
import contextlib
from dataclasses import dataclass, field

from .program import compiled, prelude

# What PyTorch cannot say of a view that is no longer valid, flowshim need not say either.
UNREADABLE = "<unreadable>"


@dataclass
class Outcome:
    raised_at: int | None = None
    error: str = ""
    tensors: dict = field(default_factory=dict)
    log: list = field(default_factory=list)
    modes: tuple = ()
    next_draw: float = 0.0


class Runner:
    def __init__(self, framework, context=contextlib.nullcontext):
        self.name, self.context, self.prelude = framework, context, {"__name__": "prelude"}
        exec(prelude(framework), self.prelude)
        self.torch, self.log = self.prelude["torch"], self.prelude["log"]

    def start(self):
        self.log.clear()
        self.torch.set_grad_enabled(True)
        self.torch.default_generator.manual_seed(0)
        return dict(self.prelude)

    def modes(self):
        return self.torch.is_grad_enabled(), self.torch.is_autocast_enabled("cpu")

    def run(self, program):
        """Nothing is looked at before the end: a look could bring a stale view up to date, and hide it."""
        names = self.start()
        try:
            with self.context():
                for place, statement in enumerate(program):
                    try:
                        exec(compiled(statement.source), names)
                    except Exception as error:
                        return Outcome(place, f"{type(error).__name__}: {error}", modes=self.modes())
            return self._observe([name for statement in program for name in statement.defines], names)
        finally:
            names.clear()  # hooks hold the names, and the names hold the hooks' tensors

    def _observe(self, defined, names):
        outcome, owners = Outcome(log=list(self.log), modes=self.modes()), {}
        for name in defined:
            value = names[name]
            if isinstance(value, self.torch.Tensor):
                outcome.tensors[name] = self._describe(name, value, owners)
            elif value is None:
                outcome.tensors[name] = {"type": "None"}
        outcome.next_draw = self.torch.rand(()).item()
        return outcome

    def _describe(self, name, tensor, owners):
        plain = self.prelude["plain"]
        readers = {
            "type": lambda: type(tensor).__name__,
            "shape": lambda: tuple(tensor.shape),
            "values": lambda: plain(tensor),
            "strides": lambda: tensor.stride(),
            "memory": lambda: (owners.setdefault(tensor.untyped_storage().data_ptr(), name), tensor.storage_offset()),
            "requires_grad": lambda: tensor.requires_grad,
            "is_leaf": lambda: tensor.is_leaf,
            "grad": lambda: plain(tensor.grad),
            "grad.requires_grad": lambda: tensor.grad is not None and tensor.grad.requires_grad,
            "grad strides": lambda: _strides(tensor.grad) if tensor.is_leaf else None,
        }
        found = {}
        for aspect, read in readers.items():
            try:
                found[aspect] = read()
            except Exception as error:
                found[aspect] = f"{UNREADABLE} {type(error).__name__}: {error}"
        return found


def _strides(tensor):
    if tensor is None or tensor.is_sparse:
        return None
    return tuple(stride if size > 1 else None for size, stride in zip(tensor.shape, tensor.stride()))


class Forgiving(Runner):
    """PyTorch, made to give the true gradient where it would raise: it saves copies, and frees no graph."""

    def __init__(self):
        super().__init__("torch")
        self.context, in_thread = self.prelude["saving_copies"], self.prelude["in_thread"]
        self.prelude["in_thread"] = lambda function, *mode: in_thread(lambda: self._saving(function), *mode)

    def _saving(self, function):
        with self.context():
            return function()

    def run(self, program):
        return super().run([statement._replace(source=_retaining(statement.source)) for statement in program])


def _retaining(source):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in ("backward", "grad"):
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "retain_graph"]
            node.keywords.append(ast.keyword("retain_graph", ast.Constant(True)))
    return ast.unparse(tree)
