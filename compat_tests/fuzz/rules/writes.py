"""Writes, to tensors and through views, with and without autograd."""

import torch

from ..draft import clear_of, has_dims, is_computed, is_float, is_leaf, is_writable, require
from ..memory import overlap
from .values import mask
from .views import basic_index, some_view


def is_guarded(tensor):
    """Autograd refuses to record a write to a leaf that requires grad, and to a view of one."""
    return any(t is not None and t.requires_grad and is_leaf(t) for t in (tensor, tensor._base))


def _peek(d, expression):
    with torch.no_grad():
        return eval(expression, d.names)


def _target(d, *conditions, through_view=0.3):
    """The statement's opening, the expression to write to, and that tensor."""
    if d.chance(0.6):
        conditions += (lambda t: not is_guarded(t),)
    x = d.pick(is_writable, *conditions)
    opening, target = "", x
    if d.chance(0.97 if is_guarded(d[x]) else 0.15):
        opening, target = d.choice([("with torch.no_grad(): ", x)] * 4 + [("", f"{x}.detach()"), ("", f"{x}.data")])
    if d.chance(through_view):
        target += some_view(d, x).removeprefix(x)
    return opening, target, _peek(d, target)


def _source(d, written, shape=None):
    y = d.partner(written.shape if shape is None else shape, written.dtype)
    return f"{y}.clone()" if y in d.names and overlap(d[y], written) else y


def _scalar(d, written):
    return d.choice([0.5, -0.75, 1.5] if written.is_floating_point() else [2, -1])


def in_place(d):
    opening, target, written = _target(d)
    number = _scalar(d, written)
    options = [f"mul_({number})", f"add_({number})", f"fill_({number})", "zero_()", "neg_()"]
    if written.is_floating_point():
        options += ["tanh_()", "sigmoid_()", "sin_()", "div_(2)", "uniform_()"]
        options += ["relu_()", "clamp_(min=0)"] * clear_of(0)(written)
    return f"{opening}{target}.{d.choice(options)}"


def in_place_binary(d):
    opening, target, written = _target(d)
    y = _source(d, written)
    options = [f".add_({y})", f".mul_({y})", f".sub_({y}, alpha=2)", f".copy_({y})", f".copy_({y})"]
    options += [f".addcmul_({y}, {_source(d, written)})"]
    if target.isidentifier() or target.endswith("]"):
        options += [f" += {y}", f" *= {y}"]
    return f"{opening}{target}{d.choice(options)}"


def _assign(d, opening, target, written, index):
    shape = _peek(d, f"{target}[{index}]").shape
    value = _scalar(d, written) if d.chance(0.3) else _source(d, written, shape)
    if isinstance(value, str) and "make" not in value:
        value += f".to({written.dtype})" * (_peek(d, value).dtype != written.dtype)
    return f"{opening}{target}[{index}] {d.choice(['=', '=', '=', '+=', '*='])} {value}"


def set_slice(d):
    opening, target, written = _target(d, has_dims, through_view=0.1)
    require(written.dim())
    return _assign(d, opening, target, written, basic_index(d, written.shape))


def _distinct_rows(d, written):
    require(written.dim())
    dim = d.randrange(written.dim())
    return dim, d.sample(range(written.shape[dim]), d.randint(1, min(3, written.shape[dim])))


def set_rows(d):
    opening, target, written = _target(d, has_dims, through_view=0.1)
    dim, rows = _distinct_rows(d, written)
    return _assign(d, opening, target, written, ":, " * dim + d.choice([f"{rows}", f"torch.tensor({rows})"]))


def set_masked(d):
    opening, target, written = _target(d, has_dims, through_view=0.1)
    require(written.dim() and written.numel() <= 36)
    if d.chance(0.3):
        return f"{opening}{target}.masked_fill_({mask(d, written.shape[-1:])}, {_scalar(d, written)})"
    return _assign(d, opening, target, written, mask(d, written.shape[: d.randint(1, 2)]))


def indexed_in_place(d):
    opening, target, written = _target(d, has_dims)
    dim, rows = _distinct_rows(d, written)
    shape = (*written.shape[:dim], len(rows), *written.shape[dim + 1 :])
    y = d.shaped(shape, written.dtype, lambda t: not overlap(t, written))
    name, value = d.choice([("index_add_", y), ("index_copy_", y), ("index_fill_", _scalar(d, written))])
    return f"{opening}{target}.{name}({dim}, torch.tensor({rows}), {value})"


def into_out(d):
    opening, target, written = _target(d, is_float)
    x = d.shaped(written.shape, written.dtype, lambda t: not overlap(t, written))
    y = _source(d, written)
    call = d.choice([f"add({x}, {y}", f"mul({x}, {y}", f"tanh({x}"])
    return f"{'with torch.no_grad(): ' if d.chance(0.7) else opening}torch.{call}, out={target})"


def set_data(d):
    x = d.pick(is_float, lambda t: t._base is None)
    shape, dtype = d[x].shape, d[x].dtype
    options = [f"{x}.data * 0.5", d.made(shape, dtype), f"{d.shaped(shape, dtype, is_writable)}.detach()"]
    return f"{x}.data = {d.choice(options)}"


def reshaped_in_place(d):
    # A gradient would keep its old shape, and so would the views that autograd replays on the tensor.
    x = d.pick(lambda t: t.dim() < 5 and not is_guarded(t) and not t.retains_grad, is_writable)
    require(is_computed(d[x]) or d[x].grad is None)
    require(not d[x]._backward_hooks)  # PyTorch would put later hooks with these, on the old node
    options = ["squeeze_()", "unsqueeze_(0)"] + ["t_()"] * 2 * (d[x].dim() == 2)
    if d[x].dim():
        options += [f"transpose_({d.dim(x)}, {d.dim(x)})", f"squeeze_({d.dim(x)})"]
    return f"{x}.{d.choice(options)}"


def switched(d):
    if d.chance(0.2):
        return f"{d.pick(is_computed, lambda t: t._base is None)}.detach_()"
    x = d.pick(is_float, is_leaf, lambda t: t._base is None)
    require(not d.recomputes)  # PyTorch's second run would save other tensors than its first
    return f"{x}.requires_grad_({not d[x].requires_grad})"


RULES = {
    in_place: 5, in_place_binary: 6, set_slice: 5, set_rows: 2, set_masked: 2, indexed_in_place: 1, into_out: 1.5,
    set_data: 1, reshaped_in_place: 1.5, switched: 1,
}  # fmt: skip
