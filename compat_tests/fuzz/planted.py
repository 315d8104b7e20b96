"""PyTorch with a fault planted in it, to show that the fuzzer finds such faults."""

import os
import threading

import torch
from torch.overrides import TorchFunctionMode


def _zeros_for_none(func, loss, *args, **kwargs):
    func(loss, *args, **kwargs)
    for tensor in kwargs.get("inputs") or ():
        if tensor.is_leaf and tensor.grad is None:
            tensor.grad = torch.zeros_like(tensor)


def _swallowing(func, *args, **kwargs):
    try:
        func(*args, **kwargs)
    except RuntimeError:
        pass


# The name of the fault -> the name of the function that has it, and what is called in its place.
FAULTS = {
    "contiguous-clone": ("clone", lambda func, x, **_: func(x, memory_format=torch.contiguous_format)),
    "copying-detach": ("detach", lambda func, x: func(x).clone()),
    "lost-write": ("__setitem__", lambda func, x, index, value: func(x.clone(), index, value)),
    "inexact-tanh": ("tanh", lambda func, *args, **kwargs: func(*args, **kwargs) * 1.001),
    "hook-twice": ("register_hook", lambda func, x, hook: (func(x, hook), func(x, hook))[0]),
    "zeros-for-none": ("backward", _zeros_for_none),
    "swallowed-error": ("backward", _swallowing),
    "abort": ("sigmoid", lambda *_, **__: os.abort()),
    "hang": ("sigmoid", lambda *_, **__: threading.Event().wait()),
}


class Planted(TorchFunctionMode):
    def __init__(self, fault):
        super().__init__()
        self.name, self.replacement = FAULTS[fault]

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ == self.name:
            return self.replacement(func, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))
