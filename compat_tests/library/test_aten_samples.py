"""The aten calls that PyTorch makes on its own database's samples, made again here. Each must agree, or raise."""

import itertools
import warnings

import pytest

from compat_tests.oracle import assert_same, plain

# Their values are not set, or are free in their signs or order.
LOOSE = "empty svd eig qr lstsq resize set_ as_strided lu ldl cholesky _linalg_check native_ histogram median".split()


def recorded_calls(entry):
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_map_only

    calls = []

    def note(op, args, kwargs):
        calls.append((op, *tree_map_only(torch.Tensor, torch.clone, (args, kwargs))))

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            note(op, args, kwargs or {})
            return op(*args, **kwargs or {})

    for sample in itertools.islice(entry.sample_inputs("cpu", torch.float32), 0, 12, 3):
        if whole := getattr(torch.ops.aten, entry.aten_name or entry.name, None):  # which may be composed of others
            note(whole, (sample.input, *sample.args), sample.kwargs)
        with Recorder():
            entry(sample.input, *sample.args, **sample.kwargs)
    return calls


def outcome(framework, op, args, kwargs):
    import torch
    from torch.utils._pytree import tree_map

    def converted(value):
        if isinstance(value, torch.Tensor):
            return framework.tensor(value.detach().numpy())
        if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
            return getattr(framework, str(value).removeprefix("torch."))
        return framework.device(str(value)) if isinstance(value, torch.device) else value

    found = framework.ops
    for name in str(op).split("."):
        found = getattr(found, name)
    args, kwargs = tree_map(converted, (args, kwargs))
    framework.manual_seed(0)
    return plain(framework, found(*args, **kwargs))


@pytest.mark.long
@pytest.mark.cpu_only
def test_no_op_gives_another_value():
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    import flowshim

    warnings.simplefilter("ignore")
    wrong, agreeing = {}, set()
    for entry in op_db:
        if not entry.supports_dtype(torch.float32, "cpu") or entry.name.startswith(("sparse", "jiterator")):
            continue
        for op, args, kwargs in recorded_calls(entry):
            if any(word in str(op) for word in LOOSE):
                continue
            try:
                want, got = (outcome(framework, op, args, kwargs) for framework in (torch, flowshim))
            except (RuntimeError, TypeError, ValueError, IndexError, AttributeError):
                continue
            try:
                assert_same(want, got, 1e-3, 1e-4)
                agreeing.add(str(op))
            except AssertionError as error:
                wrong[str(op)] = str(error)[:200]
    assert not wrong, wrong
    assert len(agreeing) > 700
