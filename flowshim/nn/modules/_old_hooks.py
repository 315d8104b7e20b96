"""The hooks of register_backward_hook, which PyTorch hangs on the last op of a module's forward.

Their grad_output is that of the module. Their grad_input is that of the op, in the order of PyTorch's kernel, and so
is given only for layers that are one known op.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import flowshim as fs
from flowshim._core.errors import refuse
from flowshim._core.tensor import Tensor

Hook = Callable[..., Any]

_OF_ONE_OPERAND = (
    "ReLU ReLU6 LeakyReLU ELU SELU CELU GELU SiLU Mish Sigmoid Tanh Hardtanh Hardswish Hardsigmoid Softplus Softmax "
    "LogSoftmax LogSigmoid MaxPool2d MaxPool3d AvgPool2d AvgPool3d"
).split()
_OF_INPUT_WEIGHT_AND_BIAS = (
    "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d BatchNorm1d BatchNorm2d BatchNorm3d LayerNorm"
).split()


def _refuse() -> NoReturn:
    refuse(
        "this grad_input in a hook from register_backward_hook",
        "it belongs to the last of PyTorch's own ops in the module; use register_full_backward_hook",
    )


class _Withheld(Sequence):
    """A grad_input of which only the first entries, if any, are known."""

    def __init__(self, *known: Tensor | None) -> None:
        self._known = known

    def __getitem__(self, index: Any) -> Any:
        return self._known[index] if isinstance(index, int) and 0 <= index < len(self._known) else _refuse()

    def __len__(self) -> int:
        _refuse()


def _is_one_of(module: "fs.nn.Module", names: list[str]) -> bool:
    kinds = [getattr(fs.nn, name) for name in names]
    return any(isinstance(module, kind) and type(module).forward is kind.forward for kind in kinds)


def _starts_with_input(module: "fs.nn.Module", input: Tensor) -> bool:
    """PyTorch pads, or adds a batch dimension, with ops of their own."""
    if not _is_one_of(module, _OF_INPUT_WEIGHT_AND_BIAS):
        return False
    is_convolution = hasattr(module, "padding_mode")
    return not is_convolution or (
        module.padding_mode == "zeros" and module.padding != "same" and input.dim() == module.weight.dim()
    )


def _run(module: "fs.nn.Module", hooks: list[Hook], grad_input: Sequence, grad_output: Tensor) -> Sequence:
    for hook in hooks:
        changed = hook(module, grad_input, (grad_output,))
        if changed is None or changed is grad_input:
            continue
        if isinstance(grad_input, _Withheld):
            _refuse()
        if not isinstance(changed, tuple):
            raise TypeError(f"expected tuple, but hook returned '{type(changed).__name__}'")
        if len(changed) != 1:
            raise RuntimeError(f"hook has returned an incorrect number of values (got {len(changed)}, but expected 1)")
        grad_input = changed
    return grad_input


def _first_tensor(result: Any) -> Tensor:
    while not isinstance(result, Tensor):
        result = next(v for v in result.values() if isinstance(v, Tensor)) if isinstance(result, dict) else result[0]
    return result


def call_with_old_hooks(module: "fs.nn.Module", hooks: list[Hook], forward: Hook, args: tuple, kwargs: dict) -> Any:
    input = args[0] if args and isinstance(args[0], Tensor) and fs.is_grad_enabled() else None
    is_whole = _is_one_of(module, _OF_ONE_OPERAND)
    is_known = input is not None and (is_whole or _starts_with_input(module, input))
    if input is None or not is_known or not input.requires_grad:

        def notify(gradient: Tensor) -> None:
            _run(module, hooks, _Withheld(None) if is_known else _Withheld(), gradient)

        result = forward(*args, **kwargs)
        if (output := _first_tensor(result)).grad_fn is not None:
            output.register_hook(notify)
        return result
    arrived: list[Tensor] = []

    def at_input(gradient: Tensor) -> Tensor | None:
        grad_input: Sequence = (gradient,) if is_whole else _Withheld(gradient)
        return _run(module, hooks, grad_input, arrived.pop())[0] if arrived else None

    def at_output(gradient: Tensor) -> None:
        arrived[:] = [gradient]

    # The copy has the gradient that comes through this call alone.
    tapped = input.clone()
    tapped.register_hook(at_input)
    result = forward(tapped.clone() if getattr(module, "inplace", False) else tapped, *args[1:], **kwargs)
    _first_tensor(result).register_hook(at_output)
    return input.copy_(result) if getattr(module, "inplace", False) else result
