"""torch.func, on ordinary backward passes."""

from collections.abc import Callable
from typing import Any

from ._core.declare import ops
from ._core.errors import refuse, require
from ._core.grad_mode import enable_grad, is_grad_enabled
from ._core.tensor import Tensor
from ._functorch.vmap import vmap
from .autograd import functional
from .nn.utils import stateless
from .utils._pytree import PyTree, tree_flatten, tree_map, tree_map_only, tree_unflatten

Function = Callable[..., Any]


def functional_call(
    module: Any, parameter_and_buffer_dicts: Any, args: Any = None, kwargs: Any = None, **options: Any
) -> Any:
    dicts = [parameter_and_buffer_dicts] if isinstance(parameter_and_buffer_dicts, dict) else parameter_and_buffer_dicts
    merged = {name: tensor for tensors in dicts for name, tensor in tensors.items()}
    return stateless.functional_call(module, merged, () if args is None else args, kwargs, **options)


def _nodes_before(node: Any) -> list[Any]:
    return [before for before, _ in node.next_functions if before is not None]


class _Sources:
    """What a transform differentiates by. A result that depends on these alone must not require grad outside it."""

    def __init__(self) -> None:
        self._inner: dict[int, object] = {}  # nodes that lead to no other leaf, kept so that their ids stay theirs

    def add(self, tensor: Tensor) -> Tensor:
        if tensor.requires_grad:
            return tensor.view_as(tensor)
        leaf = tensor.detach().requires_grad_()
        self._inner.update((id(node), node) for node in _nodes_before(leaf.view_as(leaf).grad_fn))
        return leaf

    def _reaches_outside(self, tensor: Tensor) -> bool:
        seen, pending = {}, _nodes_before(tensor.view_as(tensor).grad_fn)
        while pending:
            node = pending.pop()
            if id(node) not in seen and id(node) not in self._inner:
                seen[id(node)] = node
                if not (before := _nodes_before(node)):
                    return True
                pending += before
        self._inner.update(seen)
        return False

    def released(self, results: PyTree) -> PyTree:
        def release(tensor: Tensor) -> Tensor:
            stays = not tensor.requires_grad or (is_grad_enabled() and self._reaches_outside(tensor))
            return tensor if stays else tensor.detach()

        return tree_map_only(Tensor, release, results)


def _vjp(func: Function, primals: PyTree, has_aux: bool, sources: _Sources) -> tuple[PyTree, Function, list[PyTree]]:
    with enable_grad():
        arguments = tree_map(sources.add, primals)
        outputs, *aux = func(*arguments) if has_aux else (func(*arguments),)
    (leaves, structure), (ends, layout) = tree_flatten(arguments), tree_flatten(outputs)

    def pull_back(cotangents: PyTree) -> PyTree:
        seeds, theirs = tree_flatten(cotangents)
        require(theirs == layout, "Expected the cotangents to have the structure of the function's outputs")
        return tree_unflatten(functional.pulled_back(ends, leaves, seeds, is_grad_enabled()), structure)

    return outputs, pull_back, aux


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    sources = _Sources()
    outputs, pull_back, aux = _vjp(func, primals, has_aux, sources)
    return sources.released(outputs), lambda cotangents: sources.released(pull_back(cotangents)), *sources.released(aux)


def _of_chosen(func: Function, argnums: Any, args: Any, kwargs: Any) -> tuple[Function, list[Any]]:
    places = [place % len(args) for place in ([argnums] if isinstance(argnums, int) else argnums)]

    def call(*chosen: Any) -> Any:
        return func(*(chosen[places.index(i)] if i in places else value for i, value in enumerate(args)), **kwargs)

    return call, [args[place] for place in places]


def grad_and_value(func: Function, argnums: Any = 0, has_aux: bool = False) -> Function:
    def differentiate(*args: Any, **kwargs: Any) -> Any:
        call, chosen = _of_chosen(func, argnums, args, kwargs)
        value, pull_back, *aux = vjp(call, *chosen, has_aux=has_aux)
        require(not value.shape, "grad_and_value(f)(*args): Expected f(*args) to return a scalar Tensor")
        slopes = pull_back(ops.ones_like(value))
        return slopes[0] if isinstance(argnums, int) else slopes, (value, *aux) if has_aux else value

    return differentiate


def grad(func: Function, argnums: Any = 0, has_aux: bool = False) -> Function:
    def differentiate(*args: Any, **kwargs: Any) -> Any:
        slopes, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (slopes, value[1]) if has_aux else slopes

    return differentiate


def jacrev(func: Function, argnums: Any = 0, *, has_aux: bool = False, chunk_size: Any = None) -> Function:
    def differentiate(*args: Any, **kwargs: Any) -> Any:
        call, chosen = _of_chosen(func, argnums, args, kwargs)
        value, pull_back, *aux = vjp(call, *chosen, has_aux=has_aux)
        if not isinstance(value, Tensor):
            refuse("jacrev of several outputs", "take it of each one")
        basis = ops.eye(value.numel(), dtype=value.dtype, device=value.device).reshape(value.numel(), *value.shape)
        blocks = tree_map(
            lambda rows: rows.reshape(*value.shape, *rows.shape[1:]), vmap(pull_back, randomness="different")(basis)
        )
        blocks = blocks[0] if isinstance(argnums, int) else blocks
        return (blocks, *aux) if has_aux else blocks

    return differentiate


jacfwd = jacrev  # the same Jacobian


def hessian(func: Function, argnums: int = 0) -> Function:
    return jacrev(jacrev(func, argnums), argnums)


def jvp(
    func: Function, primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...], *, has_aux: bool = False
) -> tuple[PyTree, ...]:
    """The pull-back is linear in its cotangents, so its own pull-back pushes tangents forward."""
    sources = _Sources()
    outputs, pull_back, aux = _vjp(func, primals, has_aux, sources)
    _, push_forward, _ = _vjp(pull_back, (tree_map(ops.zeros_like, outputs),), False, sources)
    return sources.released((outputs, *push_forward(tangents), *aux))
