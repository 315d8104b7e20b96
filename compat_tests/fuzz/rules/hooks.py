"""Hooks on tensors, and what is done to gradients between passes."""

from ..draft import can_retain, is_computed, is_leaf, is_parameter, is_writable, needs_grad, require


def _tag(d, x, what):
    return repr(f"{'leaf' if is_leaf(d[x]) else 'node'} {x} {what} {d.number()}")


def _handle(d):
    d.handles.append(d.fresh("h"))
    return d.handles[-1]


def _hooked(d, x, hook):
    # PyTorch crashes if register_hook is the first to find that a view's base was written to.
    refresh = f"{x}.grad_fn; " * (d[x]._base is not None)
    return f"{refresh}{_handle(d)} = {x}.register_hook({hook})"


def tensor_hook(d):
    x = d.pick(needs_grad)
    return _hooked(d, x, f"noting({_tag(d, x, 'hook')}{d.choice(['', ', 0.5', ', -1'])})")


def post_accumulate_hook(d):
    x = d.pick(is_parameter)
    steps = not d.threads_build and is_writable(d[x]) and d.chance(0.2)
    hook = f"accumulated({_tag(d, x, 'accumulated')}{', step=True' * steps})"
    return f"{_handle(d)} = {x}.register_post_accumulate_grad_hook({hook})"


def nested_pass_hook(d):
    require(not d.threads_build)
    x, leaf = d.pick(is_computed), d.pick(is_parameter)
    return _hooked(d, x, f"nesting({_tag(d, x, 'nested')}, {leaf}, accumulate={d.chance(0.5)})")


def retained(d):
    return f"{d.pick(is_computed, can_retain)}.retain_grad()"


def removed(d):
    require(d.handles)
    return f"{d.choice(d.handles)}.remove()"


def _has_grad(tensor):
    return is_parameter(tensor) and tensor.grad is not None


def changed_grad(d):
    x = d.pick(_has_grad)
    change = d.choice([" = None", ".detach().zero_()", ".detach().mul_(0.5)"])
    require(change == " = None" or (not d[x].grad.is_sparse and not d[x].grad.requires_grad and is_writable(d[x].grad)))
    return f"note('{x} grad', {x}.grad); {x}.grad{change}"


def assigned_grad(d):
    x, buffer = d.pick(is_parameter), d.fresh("h")  # compared at the end, but no operand: a pass writes to it
    return f"{buffer} = {d.made(d[x].shape, d[x].dtype)}; {x}.grad = {buffer}[...]"


def step(d):
    x = d.pick(_has_grad, is_writable)
    return f"with torch.no_grad(): {x}.sub_({x}.grad, alpha=0.125)"


def looked(d):
    x = d.pick()
    return f"note('{x} now', {x}, {x}.requires_grad)"


RULES = {
    tensor_hook: 8, post_accumulate_hook: 3, nested_pass_hook: 2, retained: 4, removed: 0.7, changed_grad: 2,
    assigned_grad: 0.7, step: 2, looked: 1,
}  # fmt: skip
