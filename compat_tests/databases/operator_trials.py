"""What is asked of an operator. A trial takes a device, and raises if flowshim's answer to one sample is wrong.

Only PyTorch decides which trials there are, so no fault of flowshim's can make one go away.
"""

import functools
import itertools
import re

import numpy as np
import torch

import flowshim
from compat_tests.databases.comparing import assert_close, slopes
from compat_tests.databases.samples import calls, operators
from compat_tests.oracle import Array, plain, tensors_in

# Of these, only the result's shape and dtype are compared.
UNSET = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
UNSET |= {"resize_", "resize_as_"}
# And of these, only its magnitudes.
FREE_SIGN = {"svd", "linalg.svd", "linalg.eigh", "linalg.eig", "linalg.qr", "svd_lowrank", "pca_lowrank"}


def _leaves(inputs):
    return [t for t in inputs if t.requires_grad and t.is_leaf]


def _on_its_device(call, device, result, inputs):
    if device != "cpu" and inputs and call.path not in ("Tensor.cpu", "Tensor.to"):
        assert all(t.is_cuda for t in tensors_in(flowshim, result)), f"{call.path} gives a result on the CPU"
    return result, inputs


def forward(framework, call, device, strided=False):
    return _on_its_device(call, device, *call.run(framework, device, strided))


def first_order(framework, call, device, strided=False):
    result, inputs = forward(framework, call, device, strided)
    return result, inputs, slopes(framework, result, _leaves(inputs))


def second_order(framework, call, device):
    result, inputs = call.run(framework, device)
    squares = [t * t for t in tensors_in(framework, result) if t.requires_grad]  # so that a linear op has one too
    return slopes(framework, slopes(framework, squares, _leaves(inputs), create_graph=True), _leaves(inputs))


def _changed(value, change):
    if isinstance(value, Array):
        return Array(value.dtype, change(value.data))
    return [_changed(item, change) for item in value] if isinstance(value, list) else value


def _against_torch(name, run, call, **options):
    def answer(framework, device):
        found, op = plain(framework, run(framework, call, device, **options)), name.partition("@")[0]
        return _changed(found[:1], np.zeros_like if op in UNSET else np.abs) if op in UNSET | FREE_SIGN else found

    want = answer(torch, "cpu")
    return lambda device: assert_close(want, answer(flowshim, device))


def values_and_gradients(name, count, dtype=torch.float32, form="function", strided=False):
    for call in calls(name, count, dtype, form):
        try:
            trial = _against_torch(name, first_order, call, strided=strided)
        except RuntimeError:
            try:  # PyTorch has no such derivative, but the values still count
                trial = _against_torch(name, forward, call, strided=strided)
            except RuntimeError:
                continue  # it refuses these strides
        yield trial


def _has(name, dtype):
    return dtype in operators()[name].supported_dtypes("cpu")


def first_dtype(name):
    return torch.float32 if _has(name, torch.float32) else torch.int64


def in_its_first_dtype(name, count, **options):
    return values_and_gradients(name, count, dtype=first_dtype(name), **options)


def _described(framework, result):
    return [(list(t.shape), str(t.dtype)) for t in tensors_in(framework, result)]


def _gives_the_same_shapes(want, call, device):
    before = flowshim.manual_seed(0).get_state()
    result, _ = call.run(flowshim, "meta")
    assert _described(flowshim, result) == want
    assert flowshim.get_rng_state().equal(before), "it drew random numbers"


def shapes_on_meta(name, count):
    for call in calls(name, count, first_dtype(name), "function"):
        try:
            result, inputs = call.run(torch, "meta")
        except Exception:
            continue  # PyTorch needs the values
        if inputs and _described(torch, result) == _described(torch, call.run(torch)[0]):
            yield functools.partial(_gives_the_same_shapes, _described(torch, result), call)


def second_derivatives(name, count):
    if name.partition("@")[0] in UNSET | FREE_SIGN:
        return
    for call in calls(name, count, torch.float64, "function"):
        if _leaves(call.run(torch)[1]):
            try:
                trial = _against_torch(name, second_order, call)
            except RuntimeError:
                continue  # PyTorch has no such derivative
            yield trial


def _raises_or_does_no_harm(call, victims, device):
    def gradients(victim):
        result, inputs = call.run(flowshim, device)
        if victim is not None:
            target = [*inputs, *tensors_in(flowshim, result)][victim].detach()
            target.copy_(target.flatten().flip(0).view_as(target))
        return plain(flowshim, slopes(flowshim, result, _leaves(inputs)))

    want = gradients(None)
    for victim in victims:
        try:
            assert_close(want, gradients(victim))
        except RuntimeError as error:
            if not re.search("modified by an inplace operation|multiple views", str(error)):
                raise


def write_through_data(target, rebinds):
    if rebinds:
        target.data = target.data * 0.75
    else:
        target.data.copy_(target.data * 0.75)


def _after_write_through_data(framework, call, device, victim, rebinds, twice):
    result, inputs = call.run(framework, device)
    results = tensors_in(framework, result)
    if twice:
        result = slopes(
            framework, [t * (t + 1) for t in results if t.requires_grad], _leaves(inputs), create_graph=True
        )
    write_through_data([*inputs, *results][victim], rebinds)
    return plain(framework, slopes(framework, result, _leaves(inputs)))


def refuses_or_agrees(want, run, device, refusal="through .data"):
    try:
        assert_close(want, run(flowshim, device=device))
    except NotImplementedError as error:
        if refusal not in str(error):
            raise


def writes_through_data(name, count, twice=False):
    """The same through `.data`, which PyTorch does not notice: it then mixes old and new values.

    `twice`: the write comes between a recorded pass and the pass that differentiates it.
    """
    for call in calls(name, count, torch.float32, "function") if name.partition("@")[0] not in FREE_SIGN else ():
        result, inputs = call.run(torch)
        results = tensors_in(torch, result)
        if not _leaves(inputs) or not any(t.requires_grad for t in results) or inputs[0].numel() < 2:
            continue
        for (victim, tensor), rebinds in itertools.product(enumerate([*inputs, *results][:5]), (False, True)):
            run = functools.partial(_after_write_through_data, call=call, victim=victim, rebinds=rebinds, twice=twice)
            try:
                want = tensor.is_floating_point() and run(torch, device="cpu")
            except RuntimeError:
                continue  # PyTorch has no such derivative, or the tensor is expanded
            if want:
                yield functools.partial(refuses_or_agrees, want, run)


def _hooked_and_written(framework, call, device):
    result, inputs = call.run(framework, device)
    first = tensors_in(framework, result)[0]
    first.register_hook(lambda gradient: gradient * 3)
    return plain(framework, slopes(framework, first.mul_(2), _leaves(inputs)))


def hooks_before_a_write(name, count):
    for call in calls(name, count, torch.float32, "function") if name.partition("@")[0] not in FREE_SIGN else ():
        run = functools.partial(_hooked_and_written, call=call)
        try:
            want = run(torch, device="cpu")
        except (RuntimeError, IndexError):
            continue  # the result has no gradient, is saved, or is a view of a leaf
        yield functools.partial(refuses_or_agrees, want, run, refusal="loses the hook")


def _reach_of_gradients(framework, call, device):
    """For each leaf's gradient: None, or whether it requires one, and then to which leaves it sends one."""
    result, inputs = call.run(framework, device)
    totals, leaves = [t.sum() for t in tensors_in(framework, result) if t.requires_grad], _leaves(inputs)
    grad = functools.partial(framework.autograd.grad, inputs=leaves, retain_graph=True, allow_unused=True)
    return [
        g if g is None else g.requires_grad and [h is not None for h in grad(g.to_dense().sum())]
        for g in grad(totals, create_graph=True)
    ]


def zeros_or_none(name, count):
    for call in calls(name, count, torch.float32, "function") if name.partition("@")[0] not in FREE_SIGN else ():
        result, inputs = call.run(torch)
        if all(t.numel() for t in tensors_in(torch, (result, inputs))):
            try:
                yield _against_torch(name, _reach_of_gradients, call)
            except RuntimeError:
                continue  # PyTorch has no such derivative


def writes_before_backward(name, count):
    """Each of the first five inputs and results in turn is overwritten between the two passes."""
    for call in calls(name, count, torch.float32, "function"):
        try:
            result, inputs, _ = first_order(torch, call, "cpu")
        except RuntimeError:
            continue  # PyTorch has no such derivative
        results = tensors_in(torch, result)
        # An expanded tensor cannot be written to.
        victims = [i for i, t in enumerate([*inputs, *results][:5]) if t.is_contiguous() or all(t.stride())]
        if victims and _leaves(inputs) and any(t.requires_grad for t in results):
            yield functools.partial(_raises_or_does_no_harm, call, victims)
