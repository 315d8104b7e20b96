"""Parts that run in another thread, and modes that must stay in their own."""

from ..draft import has_dims, is_float, require
from .values import arithmetic


def _product(d):
    x = d.pick(is_float, has_dims)
    return f"{x} @ {d.shaped((d[x].shape[-1], 2), d[x].dtype)}"


def _expression(d):
    return _product(d) if d.chance(0.5) else arithmetic(d, d.pick())


def value_from_thread(d):
    require(d.threads_build)
    opening = d.choice(["", "with torch.no_grad(): ", "with autocast(): "])
    return f"{opening}{d.fresh()} = in_thread(lambda: {_expression(d)})"


def thread_without_grad(d):
    return f"{d.fresh()} = in_thread(lambda: {_expression(d)}, torch.no_grad)"


def thread_with_autocast(d):
    """Only the size of an element is kept: bfloat16 has no fixed tolerance."""
    return f"note('autocast {d.number()}', in_thread(lambda: ({_product(d)}).element_size(), autocast))"


def mode_elsewhere(d):
    mode = d.choice(["torch.no_grad", "autocast", "autocast", "torch.inference_mode"])
    return f"with elsewhere({mode}): {d.fresh()} = {_expression(d)}"


RULES = {value_from_thread: 8, thread_without_grad: 1, thread_with_autocast: 1, mode_elsewhere: 3}
