"""What the generated programs call. It is run as source on each framework, and printed with a failing program."""

import contextlib
import functools
import threading

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

__all__ = ["F", "checkpoint"]

log = []


@functools.cache
def uniform(shape, seed):
    return np.asarray(np.random.default_rng(seed).uniform(-2, 2, shape))


def make(shape, seed, dtype, grad=False):
    values = uniform(shape, seed) if dtype.is_floating_point else np.asarray(np.round(uniform(shape, seed) * 2))
    return torch.tensor(values, dtype=dtype, requires_grad=grad)


def plain(value):
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().clone()  # some of PyTorch's gradients are zeros without memory
    return str(value.dtype).rpartition(".")[2], value.is_sparse, np.array(value.to_dense().tolist())


def note(tag, *values):
    log.append((tag, [plain(value) for value in values]))


def settled(gradient):
    """Which memory a gradient shares, and its layout, are PyTorch's own business."""
    return None if gradient is None else gradient.to_dense().clone(memory_format=torch.contiguous_format)


def noting(tag, scale=None):
    def hook(gradient):
        note(tag, gradient, torch.is_grad_enabled())
        return None if scale is None or gradient is None else gradient * scale

    return hook


def accumulated(tag, step=False):
    def hook(leaf):
        note(tag, leaf.grad)
        if step and leaf.grad is not None:
            with torch.no_grad():
                leaf.sub_(leaf.grad, alpha=0.125)
            leaf.grad = None

    return hook


def nesting(tag, leaf, accumulate):
    def hook(gradient):
        with torch.enable_grad():
            loss = leaf.sin().sum()
            note(tag, gradient, loss.backward() if accumulate else torch.autograd.grad(loss, leaf)[0])

    return hook


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y, tag):
        ctx.tag = tag
        ctx.save_for_backward(x, y)
        return x * y

    @staticmethod
    def backward(ctx, gradient):
        x, y = ctx.saved_tensors
        note(ctx.tag, gradient, ctx.needs_input_grad)
        return gradient * y, gradient * x, None


class Stop(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        return x + y

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(0.5)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 0.5


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, tag, materialize, constant):
        ctx.tag = tag
        ctx.set_materialize_grads(materialize)
        first, second = x * 0.5, x.tanh()
        if constant:
            ctx.mark_non_differentiable(second)
        return first, second

    @staticmethod
    def backward(ctx, first, second):
        note(ctx.tag, first, second)
        given = [gradient for gradient in (first, second) if gradient is not None]
        return sum(given) if given else None, None, None, None


class Adjoint(torch.autograd.Function):
    """Differentiates with a pass of its own, through the very leaf that the outer pass is heading for."""

    @staticmethod
    def forward(ctx, x, leaf):
        ctx.leaf = leaf
        ctx.save_for_backward(x)
        return x * leaf.sin().mean()

    @staticmethod
    def backward(ctx, gradient):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad(x * ctx.leaf.sin().mean(), (x, ctx.leaf), gradient)


def keeping(results, value):
    """A side result of a checkpointed part, such as an auxiliary loss."""
    results.append(value)
    return value


def saving_copies(scale=None):
    def pack(tensor):
        return [tensor.detach().clone() if scale is None else tensor.detach() * scale]

    return torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed[0])


class Sub(torch.Tensor):
    pass


class Copying(Sub):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs or {})
        if isinstance(result, Copying) and args and isinstance(args[0], Copying) and result is not args[0]:
            result.__dict__ = dict(args[0].__dict__)
        return result


def in_thread(function, mode=contextlib.nullcontext):
    results, errors = [], []

    def work():
        try:
            with mode():
                results.append(function())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    if errors:
        raise errors[0]
    return results[0]


@contextlib.contextmanager
def elsewhere(mode):
    """Another thread stays inside `mode` while the body runs."""
    entered, done = threading.Event(), threading.Event()

    def hold():
        with mode():
            entered.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    entered.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


def autocast():
    return torch.autocast("cpu", torch.bfloat16)
