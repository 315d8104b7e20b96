"""Samples from PyTorch's operator database, as calls that either framework can make."""

import functools
import itertools
import random
import warnings
from dataclasses import dataclass

import numpy as np
import torch

from compat_tests.oracle import plain, tensors_in

# For these the database puts the second argument first.
_SWAPPED = {"where", "einsum", "polygamma", "special.polygamma", "normal@number_mean"}
_SWAPPED |= {"nn.functional.embedding", "nn.functional.embedding_bag"}
_METHODS = {name: f"{name}_" for name in ("cauchy", "exponential", "geometric", "log_normal", "uniform")}
_METHODS["normal@in_place"] = "normal_"


@functools.cache
def operators():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db

    def is_public(name):
        private = any(part.startswith("_") and not part.endswith("__") for part in name.split("."))
        return not private and not name.startswith(("torch.", "jiterator")) and "sparse" not in name

    return {"@".join(filter(None, (op.name, op.variant_test_name))): op for op in op_db if is_public(op.name)}


def seed_everything(value):
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(value)


def member(root, path):
    return functools.reduce(getattr, path.split("."), root)


def rebuilt(framework, value, device, strided=False, arrange=None):
    """A value of PyTorch's, made anew on a framework."""
    if isinstance(value, torch.Tensor):
        held = plain(torch, value)
        dtype = getattr(framework, held.dtype)
        if strided and held.data.ndim:
            tensor = framework.tensor(np.stack([held.data.T] * 2, -1).copy(), dtype=dtype, device=device)[..., 1]
            tensor = tensor.permute(list(range(held.data.ndim))[::-1])
        else:
            tensor = framework.tensor(held.data, dtype=dtype, device=device)
        tensor = arrange(tensor).detach() if arrange else tensor
        return tensor.requires_grad_(value.requires_grad)
    if isinstance(value, (torch.dtype, torch.memory_format, torch.layout)):
        return getattr(framework, str(value).removeprefix("torch."))
    if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
        return device
    if isinstance(value, (list, tuple)):
        items = [rebuilt(framework, item, device, strided, arrange) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: rebuilt(framework, item, device, strided, arrange) for key, item in value.items()}
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        attention = value.self_attn
        settings = (attention.embed_dim, attention.num_heads, value.linear1.out_features, value.dropout.p)
        layout = {"batch_first": attention.batch_first, "norm_first": value.norm_first}
        framework.manual_seed(0)
        return framework.nn.TransformerEncoderLayer(*settings, rebuilt(framework, value.activation, device), **layout)
    if isinstance(value, torch.nn.PairwiseDistance):
        return framework.nn.PairwiseDistance(value.norm, value.eps, value.keepdim)
    if getattr(value, "__module__", "") in ("torch.nn.functional", "torch._C._nn", "torch") and callable(value):
        return getattr(framework.nn.functional, value.__name__)
    return value


@dataclass
class Call:
    path: str
    args: tuple
    kwargs: dict

    def run(self, framework, device="cpu", strided=False, arrange=None):
        """The result, and the tensors that went in."""
        return self.run_on(framework, *rebuilt(framework, (self.args, self.kwargs), device, strided, arrange))

    def run_on(self, framework, args, kwargs):
        inputs = tensors_in(framework, (args, kwargs))
        framework.default_generator.manual_seed(0)  # PyTorch's manual_seed takes longer than most samples
        if not self.path.startswith("Tensor."):
            return member(framework, self.path)(*args, **kwargs), inputs
        name = self.path.removeprefix("Tensor.")
        is_in_place = name.endswith("_") and not name.endswith("__")
        found = getattr(args[0].clone() if is_in_place and args[0].requires_grad else args[0], name)
        return found(*args[1:], **kwargs) if callable(found) else found, inputs


def _path(name, op, form):
    if form != "function":
        path = f"Tensor.{op.name}{'_' * (form == 'inplace')}"
        variant = op.inplace_variant if form == "inplace" else op.method_variant
        return path if variant and hasattr(torch.Tensor, path[7:]) else None
    if name in _METHODS:
        return f"Tensor.{_METHODS[name]}"
    for path in (op.name, f"Tensor.{op.name}"):
        try:
            if callable(member(torch, path)) or path.startswith("Tensor."):
                return path
        except AttributeError:
            pass
    return None


@functools.cache
def calls(name, count, dtype=torch.float32, form="function"):
    """A few seeded samples that PyTorch itself can run."""
    op = operators()[name]
    path = _path(name, op, form)
    if path is None or dtype not in op.supported_dtypes("cpu"):
        return []
    grad = (
        (dtype.is_floating_point or dtype.is_complex)
        and op.supports_autograd
        and dtype in op.supported_backward_dtypes("cpu")
    )
    seed_everything(1)
    drawn = list(itertools.islice(op.sample_inputs_func(op, "cpu", dtype, grad), 100))
    random.shuffle(drawn)
    found = []
    for sample in drawn:
        args = (sample.input, *sample.args)
        if form == "function" and _SWAPPED & {name, op.name}:
            args = (args[1], args[0], *args[2:])
        call = Call(path, args, dict(sample.kwargs))
        if sum(t.numel() for t in tensors_in(torch, (args, call.kwargs))) > 20_000:
            continue
        try:
            call.run(torch)
        except Exception:
            continue
        found.append(call)
        if len(found) == count:
            break
    return found
