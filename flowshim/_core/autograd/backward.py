"""backward() and grad()."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from ..._backend import engine, graph
from ..._native import accelerated
from .. import modes
from ..arguments import tensor_argument, tensors_in
from ..emulation import is_emulated, stored
from ..errors import refuse, require
from ..grad_mode import enable_grad
from ..primitives import cast, constant, copy, unchanged
from ..raw import bare
from ..state import context
from ..tensor import Tensor
from ..transforms import indivisible
from .derivatives import derived, with_gradient
from .nodes import Node
from .notes import ensure_node
from .passes import Pass
from .views import catch_up, in_graph, is_dead_end


class GradientEdge(NamedTuple):
    node: Node
    output_nr: int
    ownership_token: object = None


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, (Tensor, GradientEdge)) else list(value)


def _holder_of(end: Tensor | GradientEdge) -> Tensor:
    """A hook may give the tensor itself a new place in the graph."""
    if isinstance(end, GradientEdge):
        return graph.stand_in(end.node._edge._replace(output=end.output_nr))
    if end.is_sparse:
        refuse("a sparse tensor as an end of a backward pass", "use its values()")
    placed = in_graph(end)
    return graph.stand_in(ensure_node(placed))


def _seed(i: int, output: Tensor | GradientEdge, seed: Tensor | None, create_graph: bool) -> Tensor:
    if isinstance(output, GradientEdge):
        if seed is None:
            raise RuntimeError("a GradientEdge as an output needs its gradient")
        return seed
    if not tensor_argument(output, "backward").requires_grad or is_dead_end(output):
        raise RuntimeError(f"element {i} of tensors does not require grad and does not have a grad_fn")
    if seed is None:
        require(output.numel() == 1, "grad can be implicitly created only for scalar outputs")
        return constant(1, output, output.shape)
    if tensor_argument(seed, "backward").shape != output.shape:
        raise RuntimeError(
            f"Mismatch in shape: grad_output[{i}] has a shape of {seed.shape} "
            f"and output[{i}] has a shape of {output.shape}."
        )
    if seed.is_sparse:
        return seed
    if seed.is_local and output.is_local and seed.device != output.device:
        require(not seed.shape, f"grad_output[{i}] is on {seed.device}, and output[{i}] on {output.device}")
        seed = seed.to(output.device)
    # A recorded pass may save it, unknown to whoever writes to it later.
    return cast(copy(seed) if create_graph else seed, output.dtype)


def _seeds(outputs: list[Any], given: Any, create_graph: bool) -> list[Tensor]:
    given = [None] * len(outputs) if given is None else _as_list(given)
    require(len(given) == len(outputs), f"got {len(outputs)} tensors and {len(given)} gradients")
    if not create_graph:
        return [_seed(i, output, seed, False) for i, (output, seed) in enumerate(zip(outputs, given))]
    with enable_grad():
        return [_seed(i, output, seed, True) for i, (output, seed) in enumerate(zip(outputs, given))]


def _stored_outputs(outputs: list[Any], given: object) -> tuple[list[Any], Any]:
    """With their gradients. Autograd knows a complex tensor as a real one."""
    seeds = [None] * len(outputs) if given is None else _as_list(given)
    if not any(map(is_emulated, (*outputs, *seeds))):
        return outputs, given
    for i, (output, seed) in enumerate(zip(outputs, seeds)):
        if isinstance(output, Tensor) and output.is_complex() != (seed is not None and seed.is_complex()):
            require(
                seed is not None, f"grad can be implicitly created only for real scalar outputs, not {output.dtype}"
            )
            raise RuntimeError(f"For complex tensors, both grad_output[{i}] and output[{i}] must be complex")
    with enable_grad():
        return [*map(stored, outputs)], [*map(stored, seeds)]


def _one_root(outputs: list[Tensor], seeds: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """For OneFlow's own pass, which runs a node twice if two outputs share it."""
    if len(outputs) == 1:
        return outputs, seeds
    with enable_grad():
        root = with_gradient("outputs", constant(0, outputs[0]), outputs, lambda _, *saved: saved, seeds)
    return [root], [constant(1, root)]


def _run(current: Pass, outputs: list[Any], seeds: list[Tensor], inputs: list[Any] | None) -> list[Tensor | None]:
    roots = [_holder_of(output) for output in outputs]
    targets = [_holder_of(end) for end in inputs or ()]
    return current.run([*map(graph.edge_of, roots)], seeds, None if inputs is None else [*map(graph.edge_of, targets)])


def _differentiated(inputs: Any, function: str) -> list[Any]:
    ends = _as_list(inputs)
    require(ends, f"`inputs` argument to `{function}()` cannot be empty.")
    for end in ends:
        if not isinstance(end, GradientEdge) and not tensor_argument(end, function).requires_grad:
            raise RuntimeError("One of the differentiated Tensors does not require grad")
    return ends


@accelerated
@indivisible
def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Any = None,
    inputs: Any = None,
) -> None:
    outputs, given = _stored_outputs(_as_list(tensors), grad_variables if grad_tensors is None else grad_tensors)
    seeds = _seeds(outputs, given, create_graph)
    keeps = bool(create_graph if retain_graph is None else retain_graph)
    if engine.is_tracing():
        if inputs is not None:
            refuse("backward(inputs=...) inside nn.Graph", "leave the other parameters out of its optimizer")
        for output in outputs:
            engine.mark_as_loss(output)
        with context.changed(autocast={}):
            engine.stock_backward(*_one_root(outputs, seeds), keeps, bool(create_graph))
        return
    ends = None if inputs is None else _differentiated(inputs, "backward")
    ends = ends and [end._in_autograd() if is_emulated(end) else end for end in ends]
    for end in tensors_in(ends or ()):
        catch_up(end)
        end.retain_grad()
    _run(Pass(keeps, create_graph, accumulates=True), outputs, seeds, ends)


def _batched(outputs: list[Any], ends: list[Any], seeds: Any, keeps: bool, create_graph: bool) -> list[Tensor | None]:
    given = [] if seeds is None else _as_list(seeds)
    sizes = {seed.shape[0] if seed is not None and seed.shape else None for seed in given}
    count = sizes.pop() if len(sizes) == 1 else None
    if not count:
        raise RuntimeError("is_grads_batched=True needs a gradient for each output, all with one batch size in front")
    rows = []
    for i in range(count):
        current = Pass(keeps or i + 1 < count, create_graph, accumulates=False)
        rows.append(_run(current, outputs, _seeds(outputs, [seed[i] for seed in given], create_graph), ends))
    return [None if column[0] is None else _stacked(column) for column in zip(*rows)]


def _stacked(rows: Sequence[Any]) -> Tensor:
    stacked = constant(0, rows[0], [len(rows), *rows[0].shape])
    for i, row in enumerate(rows):
        stacked[i] = row.to_dense()
    return stacked


def raise_unused() -> NoReturn:
    raise RuntimeError(
        "One of the differentiated Tensors appears to not have been used in the graph. "
        "Set allow_unused=True if this is the desired behavior."
    )


@accelerated
@indivisible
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
    if materialize_grads and allow_unused is False:
        raise ValueError("Expected allow_unused to be True or not passed when materialize_grads=True")
    outputs, ends = _as_list(outputs), _differentiated(inputs, "grad")
    special = [x for x in modes.overriding([*outputs, *ends]) if not is_emulated(x) or modes.has_own_override(x)]
    if special:
        options = {
            "grad_outputs": grad_outputs, "retain_graph": retain_graph, "create_graph": create_graph,
            "only_inputs": only_inputs, "allow_unused": allow_unused, "is_grads_batched": is_grads_batched,
            "materialize_grads": materialize_grads,
        }  # fmt: skip
        return tuple(modes.dispatch(grad, special, (tuple(outputs), tuple(ends)), options))
    keeps = bool(create_graph if retain_graph is None else retain_graph)
    outputs, grad_outputs = _stored_outputs(outputs, grad_outputs)
    shown, ends = ends, [end._in_autograd() if is_emulated(end) else end for end in ends]
    if is_grads_batched:
        found = _batched(outputs, ends, grad_outputs, keeps, create_graph)
    elif engine.is_tracing():
        roots, seeds = _one_root(outputs, _seeds(outputs, grad_outputs, False))
        found = list(engine.stock_grad(roots, ends, seeds, bool(create_graph)))
    else:
        seeds = _seeds(outputs, grad_outputs, create_graph)
        found = _run(Pass(keeps, create_graph, accumulates=False), outputs, seeds, ends)
    if materialize_grads:
        found = [
            constant(0, end, end.shape).requires_grad_(create_graph) if gradient is None else gradient
            for end, gradient in zip(ends, found)
        ]
    if not allow_unused and any(gradient is None for gradient in found):
        raise_unused()
    return tuple(end._as_gradient(x) if is_emulated(end) and x is not None else x for end, x in zip(shown, found))


def differentiate(
    compute: Callable[..., Any], inputs: Sequence[Tensor], gradients: Sequence[Tensor], record: bool
) -> list[Tensor]:
    """The gradients of compute(*inputs), for use inside a pass. What lies behind the inputs is not touched."""
    with enable_grad(), context.changed(saved_tensor_hooks=None, saves=None):
        sources = [
            derived("alias", bare(x), (x, unchanged)) if x.requires_grad else bare(x).requires_grad_() for x in inputs
        ]
        pairs = [(y, g) for y, g in zip(tensors_in([compute(*sources)]), gradients) if y.requires_grad]
    found = _run(Pass(record, record, accumulates=False), [y for y, _ in pairs], [g for _, g in pairs], sources)
    return [constant(0, x, x.shape) if gradient is None else gradient for x, gradient in zip(inputs, found)]
