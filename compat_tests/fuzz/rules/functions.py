"""Custom Functions, checkpoints and hooks on saved tensors."""

from ..draft import is_float, is_parameter, is_writable, needs_grad, require
from .values import arithmetic, smooth
from .writes import is_guarded


def _two(d):
    x = d.pick(needs_grad)
    return x, d.shaped(d[x].shape, d[x].dtype, lambda t: t is not d[x] or d.chance(0.2))


def function_of_two(d):
    x, y = d.sample(_two(d), 2)
    call = d.choice([f"Product.apply({x}, {y}, 'Product {d.number()}')", f"Stop.apply({x}, {y})"])
    return f"{d.fresh()} = {call}"


def function_with_view(d):
    return f"{d.fresh()} = Reverse.apply({d.pick(is_float)})"


def function_marking_dirty(d):
    return f"{d.fresh()} = Halve.apply({d.pick(is_float, is_writable, lambda t: not is_guarded(t))})"


def function_with_two_outputs(d):
    arguments = f"{d.pick(needs_grad)}, 'Pair {d.number()}', {d.chance(0.4)}, {d.chance(0.2)}"
    return f"{d.fresh()}, {d.fresh()} = Pair.apply({arguments})"


def function_with_nested_pass(d):
    require(not d.threads_build)
    return f"{d.fresh()} = Adjoint.apply({d.pick(is_float)}, {d.pick(is_parameter)})"


def checkpointed(d):
    (x, y), reentrant = _two(d), d.chance(0.4)
    d.recomputes = True
    inner = f"checkpoint(torch.tanh, a * b, use_reentrant={d.chance(0.4)})"
    parts = [f"{smooth(d, 'a')} * b", "(a * b).tanh()", "F.dropout(a, 0.5) * b", "(a + b).mul_(0.5).sin()", inner]
    if not d.threads_build:
        parts.append(f"a.sin() * b * {d.pick(is_parameter)}.mean()")
    part, tail = d.choice(parts), f"{x}, {y}, use_reentrant={reentrant})"
    if d.chance(0.2):
        return f"{d.fresh()}, {d.fresh()} = checkpoint(lambda a, b: ({part}, b.cos()), {tail}"
    if d.chance(0.2):
        side = d.fresh("h")
        call = f"checkpoint(lambda a, b: keeping({side}, {part}).sin(), {tail}"
        return f"{side} = []; {d.fresh()} = {call}; {d.fresh()} = {side}[0]"
    return f"{d.fresh()} = checkpoint(lambda a, b: {part}, {tail}"


def with_saved_tensor_hooks(d):
    if d.chance(0.3):  # a hook that changes values shows that it ran; what a product saves is beyond doubt
        return f"with saving_copies(scale=0.5): {d.fresh()} = {' * '.join(_two(d))}"
    x = d.pick(needs_grad)
    return f"with saving_copies(): {d.fresh()} = {smooth(d, x) if d.chance(0.5) else arithmetic(d, x)}"


RULES = {
    function_of_two: 4, function_with_view: 1, function_marking_dirty: 2, function_with_two_outputs: 3,
    function_with_nested_pass: 2, checkpointed: 6, with_saved_tensor_hooks: 3,
}  # fmt: skip
