"""Complex numbers. The parts are the real and imaginary halves, and autograd on them gives PyTorch's gradients."""

from ..._core.errors import refuse, require
from ..calls import Call
from ..packed import tensor as packed
from ..packed.writes import in_place
from . import arithmetic, elementary, linear, products, reductions, sampling  # noqa: F401  (they add their rules)
from .parts import RULES, in_operands_order


def answer(call: Call) -> object:
    if (rule := RULES.find(call) or packed.RULES.find(call)) is not None:
        return in_operands_order(call, rule(call))
    if call.out_of_place is not None:
        return in_place(call)
    require("rfft" not in call.name and "ihfft" not in call.name, f"{call.name} expects a real input tensor", TypeError)
    refuse(f"{call.name} on complex numbers", "take their real part, or their abs()")
