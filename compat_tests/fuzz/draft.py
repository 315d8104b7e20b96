"""A program in the making, with its tensors live on PyTorch, and the choices that the rules draw from it."""

import random

import numpy as np
import torch

from .memory import overlaps_itself

KINK = 1e-2  # how far a value stays from a point where rounding would decide the result


class Unfit(Exception):
    """The rule has nothing to work on."""


def require(condition):
    if not condition:
        raise Unfit


class Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.names, self.live, self.handles, self.defines = {}, [], [], []
        self.count, self.recomputes = 0, False
        self.floats = self.choice([["float32"], ["float32"], ["float64"], ["float32", "float64"]])
        # The order of a graph that several threads built is undefined, so nothing in it may depend on the order.
        self.threads_build = self.chance(0.15)

    def __getitem__(self, name):
        return self.names[name]

    def chance(self, probability):
        return self.random() < probability

    def number(self):
        self.count += 1
        return self.count

    def fresh(self, prefix="v"):
        self.defines.append(f"{prefix}{self.number()}")
        return self.defines[-1]

    def pick(self, *conditions):
        """A live tensor, more often a recent one, so that statements build on each other."""
        names = self.live[::-1]
        if len(names) > 1 and self.chance(0.65):
            start = int(self.random() ** 1.5 * len(names))
            names = names[start:] + names[:start]
        for name in names:
            if all(condition(self.names[name]) for condition in conditions):
                return name
        raise Unfit

    def dim(self, name):
        rank = self[name].dim()
        require(rank)
        return self.randrange(rank) - rank * self.chance(0.2)

    def scalar(self, name):
        return self.choice([0.5, -0.75, 1.5, 2] if self[name].is_floating_point() else [2, -1, 3])

    def shape(self, rank=None):
        rank = self.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4]) if rank is None else rank
        return tuple(self.choice([1, 2, 2, 2, 3, 3] if rank > 3 else [1, 2, 2, 3, 3, 4]) for _ in range(rank))

    def made(self, shape, dtype, grad=False):
        dtype = dtype if isinstance(dtype, torch.dtype) else f"torch.{dtype}"
        return f"make({tuple(shape)}, {self.number()}, {dtype}{', grad=True' * grad})"

    def shaped(self, shape, dtype, *conditions):
        """A live tensor of exactly this shape and dtype, or else a new one."""
        try:
            return self.pick(lambda t: t.shape == tuple(shape) and t.dtype == dtype, *conditions)
        except Unfit:
            return self.made(shape, dtype)

    def partner(self, shape, dtype):
        """An operand that broadcasts to the shape, and whose result can be stored in the dtype."""

        def fits(tensor):
            sizes = tensor.shape
            return len(sizes) <= len(shape) and all(n in (1, m) for n, m in zip(sizes[::-1], shape[::-1]))

        if self.chance(0.85):
            try:
                return self.pick(fits, lambda t: dtype.is_floating_point or not t.is_floating_point())
            except Unfit:
                pass
        return self.made(shape[self.randint(0, len(shape)) * self.chance(0.4) :], dtype)


def is_float(tensor):
    return tensor.is_floating_point()


def has_dims(tensor):
    return tensor.dim() > 0


def is_matrix(tensor):
    return tensor.dim() == 2


def needs_grad(tensor):
    return tensor.requires_grad


def is_leaf(tensor):
    try:
        return tensor.is_leaf
    except RuntimeError:  # a view that a write to its base made invalid
        return False


def is_parameter(tensor):
    return tensor.requires_grad and is_leaf(tensor) and tensor._base is None


def is_computed(tensor):
    return tensor.requires_grad and not is_leaf(tensor)


def can_retain(tensor):
    """PyTorch crashes when a node's second output retains its gradient, and is then written to."""
    return tensor.output_nr == 0


def is_writable(tensor):
    return not overlaps_itself(tensor) and (tensor._base is None or not overlaps_itself(tensor._base))


def clear_of(*kinks):
    return lambda tensor: all(abs(value - kink) > KINK for value in _values(tensor) for kink in kinks)


def has_no_ties(tensor):
    return tensor.numel() < 2 or np.diff(np.sort(_values(tensor))).min() > KINK / 10


def _values(tensor):
    return tensor.detach().flatten().tolist()
