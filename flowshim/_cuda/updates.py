"""The steps of SGD and Adam, for many parameters in one launch. The kernels' settings are float32."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from .._core import dtypes
from .._core.memory import memory_of
from .._core.promotion import Body
from .._core.raw import constant, strides_of
from .._core.tensor import Tensor
from .._ops import updates
from .entry import Settings, composed, cuda_kernel_of_lists, is_complement_held, launch
from .in_place import writing_to
from .lists import as_line, in_batches, is_line

Column = list[Tensor]


def _suits(tensors: Sequence[Tensor]) -> bool:
    first = tensors[0]
    return (
        len({id(memory_of(x)) for x in tensors}) == len(tensors)
        and all(
            is_line(x) and x.dtype is dtypes.float32 and (x.shape, strides_of(x)) == (first.shape, strides_of(first))
            for x in tensors
        )
        and all(x.device == first.device for x in tensors)
    )


def _updates(op: Body, tensor_count: int, takes: Callable[..., bool]) -> Callable[[Body], Body]:
    """A call's first arguments are the parameter, its gradient and its state. The kernel gets a list of each.

    `takes` is asked about the last of those, and the settings.
    """

    def install(kernel: Body) -> Body:
        @cuda_kernel_of_lists(op)
        def update_all(calls: Sequence[updates.Call]) -> None:
            alike, others, seen = defaultdict(list), [], set()
            for call in calls:
                tensors = [x for x in call[:tensor_count] if isinstance(x, Tensor)]
                if _suits(tensors) and id(call[0]) not in seen and takes(*call[tensor_count - 1 :]):
                    alike[tensors[0].device, len(tensors), call[tensor_count:]].append(tensors)
                else:
                    others.append(call)
                seen.add(id(call[0]))
            for (_, _, settings), rows in alike.items():
                for batch in in_batches(rows, lambda row: row[0].numel()):
                    with writing_to([x for parameter, _, *state in batch for x in (parameter, *state)]):
                        kernel([[as_line(x) for x in column] for column in zip(*batch)], *settings)
            composed(op)(others)

        return kernel

    return install


def _on_device(value: float, like: Tensor) -> Tensor:
    """OneFlow would keep a record of the call for each value of a setting, and these change with every step."""
    return constant(value, like, [1])


def _sgd_takes(buffer: Tensor | None, lr: float, momentum: float, dampening: float, *_: float) -> bool:
    return is_complement_held(dampening)


@_updates(updates.sgd_updates, 3, _sgd_takes)
def sgd(
    columns: list[Column], lr: float, momentum: float, dampening: float, decay: float, nesterov: bool, maximize: bool
) -> None:
    model, gradients, *buffers = columns
    given = {"model": model, "model_diff": gradients, "learning_rate": _on_device(lr, model[0])}
    settings: Settings = {"scale": -1.0 if maximize else 1.0, "weight_decay": np.float32(decay)}
    if not buffers:
        launch("multi_tensor_sgd_update", given, **settings)
        return
    more: Settings = {"momentum": np.float32(momentum), "dampening": np.float32(dampening), "nesterov": nesterov}
    launch("multi_tensor_momentum_update", {**given, "momentum_buf": buffers[0]}, **settings, **more)


def _adam_takes(peak: Tensor | None, step: float, lr: float, beta1: float, beta2: float, *_: float) -> bool:
    """The kernel has no AMSGrad."""
    return peak is None and is_complement_held(beta1) and is_complement_held(beta2)


@_updates(updates.adam_updates, 5, _adam_takes)
def adam(
    columns: list[Column],
    step: float,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    decay: float,
    decoupled: bool,
    maximize: bool,
) -> None:
    first, second = np.float32(beta1), np.float32(beta2)
    # With the rounded betas, so that their rounding cancels.
    changing = {
        "learning_rate": lr,
        "bias_correction1": 1 - first.item() ** step,
        "bias_correction2": 1 - second.item() ** step,
    }
    given = {name: _on_device(value, columns[0][0]) for name, value in changing.items()}
    launch(
        "multi_tensor_adam_update",
        {**dict(zip(("model", "model_diff", "m", "v"), columns)), **given},
        scale=-1.0 if maximize else 1.0, beta1=first, beta2=second, epsilon=np.float32(eps),
        weight_decay=np.float32(decay if decoupled else 0), l2=np.float32(0 if decoupled else decay),
    )  # fmt: skip
