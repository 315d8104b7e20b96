"""What PyTorch refuses although it has a meaning. flowshim may go on, as PyTorch does once the refusal is avoided."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Refusal(NamedTuple):
    text: str  # in PyTorch's error
    avoided: Callable  # from a program whose last statement raises it, to one of the same meaning


def _after_a_look(program):
    *earlier, last = program
    looks = "".join(f"{name}.grad_fn\n" for name in last.names if name not in last.defines)
    steps = r"whole = \1; part = whole\2; part \3; whole.grad_fn; whole\2 = part"
    in_steps = re.sub(r"^(v\d+.*)(\[[^\[\]]*\]) ([-+*]= .*)", steps, last.source)
    return [*earlier, last._replace(source=looks + in_steps)]


def _replacing(pattern, new, start=0):
    def avoided(program):
        return [*program[:start], *(s._replace(source=re.sub(pattern, new, s.source)) for s in program[start:])]

    return avoided


REFUSALS = [
    # It may take a view for a leaf, until something asks for the view's node.
    Refusal("a leaf Variable that requires grad is being used", _after_a_look),
    Refusal("view size is not compatible", _replacing(r"\.view\(", ".reshape(", start=-1)),
    # A recorded pass fails if it meets a sparse gradient first, and a dense one after it.
    Refusal("add(sparse, dense) is not supported", _replacing("sparse=True", "sparse=False")),
]
