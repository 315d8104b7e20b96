"""Backward passes on OneFlow's engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._backend import C, engine, flow, internal
from . import history
from .arguments import tensor_argument
from .errors import refuse, require
from .grad_mode import enable_grad
from .primitives import bare, cast, constant, with_gradient
from .state import state
from .tensor import Tensor


@dataclass
class Pass:
    retain_graph: bool
    accumulates: bool = True
    afterwards: list[Callable[[], None]] = field(default_factory=list)


def ensure_node(tensor: Tensor) -> None:
    """OneFlow gives a leaf its node on first use, and drops the gradient that the leaf had until then."""
    if tensor.requires_grad and engine.node_of(tensor) is None:
        with enable_grad():
            if tensor.is_local and tensor.numel():
                C.reshape(tensor, [1, *tensor.shape])
            else:
                C.identity(tensor)


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, Tensor) else list(value)


def _seeds(outputs: list[Tensor], given: Any) -> list[Tensor]:
    given = [None] * len(outputs) if given is None else _as_list(given)
    require(len(given) == len(outputs), f"got {len(outputs)} tensors and {len(given)} gradients")
    seeds = []
    for i, (output, seed) in enumerate(zip(outputs, given)):
        if not tensor_argument(output, "backward").requires_grad:
            raise RuntimeError(f"element {i} of tensors does not require grad and does not have a grad_fn")
        if seed is None:
            require(output.numel() == 1, "grad can be implicitly created only for scalar outputs")
            seed = constant(1, output, output.shape)
        elif tensor_argument(seed, "backward").shape != output.shape:
            raise RuntimeError(
                f"Mismatch in shape: grad_output[{i}] has a shape of {seed.shape} "
                f"and output[{i}] has a shape of {output.shape}."
            )
        seeds.append(cast(seed, output.dtype))
    return seeds


def _one_root(outputs: list[Tensor], seeds: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """OneFlow runs a node twice if two outputs share it."""
    if len(outputs) == 1:
        return outputs, seeds
    with enable_grad():
        root = with_gradient("outputs", constant(0, outputs[0]), outputs, lambda _, *saved: saved, seeds)
    return [root], [constant(1, root)]


def _run(current: Pass, outputs: list[Tensor], start: Callable[[], Any]) -> Any:
    autocast, state.autocast = state.autocast, {}
    state.passes.append(current)
    try:
        result = start()
    except BaseException as error:
        engine.drop_partial_gradients(outputs)
        if "has been released" in str(error):
            raise RuntimeError(
                "Trying to backward through the graph a second time. Its saved values were freed by the first "
                "pass: specify retain_graph=True there if you need to backward through the graph a second time."
            ) from None
        raise
    finally:
        state.passes.pop()
        state.autocast = autocast
    for callback in current.afterwards:
        callback()
    return result


def run_backward(outputs: list[Tensor], grads: list[Tensor], retain_graph: bool, create_graph: bool) -> None:
    _run(
        Pass(retain_graph),
        outputs,
        lambda: internal.autograd.backward(*_tuples(outputs, grads), retain_graph, create_graph),
    )


def _tuples(*groups: Sequence[Tensor]) -> list[Any]:
    return [flow.framework.tensor_tuple_util.convert_to_tensor_tuple(list(group)) for group in groups]


def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Any = None,
    inputs: Any = None,
) -> None:
    outputs = _as_list(tensors)
    seeds = _seeds(outputs, grad_variables if grad_tensors is None else grad_tensors)
    if inputs is not None:
        targets = _as_list(inputs)
        require(targets, "`inputs` argument to `backward()` cannot be empty.")
        for target, gradient in zip(targets, grad(outputs, targets, seeds, True, create_graph, allow_unused=True)):
            if gradient is not None:
                target.grad = gradient.clone() if target.grad is None else target.grad + gradient
        return
    if engine.is_tracing():
        for output in outputs:
            internal.nn.graph.AddTensorAsGraphLoss(output)
    else:
        history.check(outputs)
    run_backward(*_one_root(outputs, seeds), bool(retain_graph or create_graph), bool(create_graph))


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    if is_grads_batched:
        refuse("is_grads_batched=True", "loop over the batch instead")
    outputs, inputs = _as_list(outputs), _as_list(inputs)
    seeds = _seeds(outputs, grad_outputs)
    require(inputs, "`inputs` argument to `grad()` cannot be empty.")
    for tensor in inputs:
        require(
            tensor_argument(tensor, "grad").requires_grad, "One of the differentiated Tensors does not require grad"
        )
        ensure_node(tensor)
    history.check(outputs, inputs)
    roots, seeds = _one_root(outputs, seeds)
    # The graph is always kept: OneFlow would also free the nodes that made the inputs, which PyTorch leaves alone.
    found = _run(
        Pass(retain_graph=True, accumulates=False),
        roots,
        lambda: internal.autograd.grad(*_tuples(roots, inputs, seeds), True, bool(create_graph)),
    )
    if not state.passes:
        engine.drop_partial_gradients(roots)
    gradients = []
    for tensor, gradient in zip(inputs, found):
        if gradient is None and materialize_grads:
            gradient = constant(0, tensor, tensor.shape).requires_grad_(create_graph)
        elif gradient is None:
            require(
                allow_unused,
                "One of the differentiated Tensors appears to not have been used in the graph. "
                "Set allow_unused=True if this is the desired behavior.",
            )
        else:  # one gradient may reach several inputs
            gradient = (
                (gradient if create_graph else bare(gradient)).clone()
                if len(inputs) > 1 or any(gradient is s for s in seeds)
                else gradient
            )
        gradients.append(gradient)
    return tuple(gradients)
