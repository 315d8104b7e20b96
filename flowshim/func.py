"""torch.func, on ordinary backward passes. vmap is a loop: right, but no faster than one."""

from collections.abc import Callable
from typing import Any

from ._core.declare import ops
from ._core.errors import refuse, require
from ._core.grad_mode import enable_grad, is_grad_enabled
from ._core.tensor import Tensor
from .autograd import functional
from .nn.utils import stateless
from .utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

Function = Callable[..., Any]


def functional_call(
    module: Any, parameter_and_buffer_dicts: Any, args: Any = None, kwargs: Any = None, **options: Any
) -> Any:
    dicts = [parameter_and_buffer_dicts] if isinstance(parameter_and_buffer_dicts, dict) else parameter_and_buffer_dicts
    merged = {name: tensor for tensors in dicts for name, tensor in tensors.items()}
    return stateless.functional_call(module, merged, () if args is None else args, kwargs, **options)


def _source(tensor: Tensor) -> Tensor:
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    """Results stay in the graph while grad mode is on, so that they can be differentiated again."""
    with enable_grad():
        sources = tree_map(_source, primals)
        outputs, *aux = func(*sources) if has_aux else (func(*sources),)
    leaves, structure = tree_flatten(sources)

    def pull_back(cotangents: Any) -> Any:
        return tree_unflatten(
            functional.pulled_back(tree_leaves(outputs), leaves, tree_leaves(cotangents), is_grad_enabled()), structure
        )

    return outputs, pull_back, *aux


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
        blocks = tree_map(lambda rows: rows.reshape(*value.shape, *rows.shape[1:]), vmap(pull_back)(basis))
        blocks = blocks[0] if isinstance(argnums, int) else blocks
        return (blocks, *aux) if has_aux else blocks

    return differentiate


jacfwd = jacrev  # the same Jacobian


def hessian(func: Function, argnums: int = 0) -> Function:
    return jacrev(jacrev(func, argnums), argnums)


def jvp(func: Function, primals: tuple[Tensor, ...], tangents: tuple[Tensor, ...]) -> Any:
    return functional.jvp(func, primals, tangents, create_graph=is_grad_enabled())


def _dims_of(tree: Any, dims: Any) -> list[Any]:
    """One dimension for each leaf, from a tree that may stop early."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tree_leaves(tree))
    keys = tree.keys() if isinstance(tree, dict) else range(len(tree))
    require(len(dims) == len(tree), "vmap: the dimensions do not match the structure of the values", ValueError)
    return [dim for key in keys for dim in _dims_of(tree[key], dims[key])]


def vmap(
    func: Function, in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error", *, chunk_size: Any = None
) -> Function:
    if randomness == "same":
        refuse("vmap with randomness='same'", "draw the numbers outside it")

    def each(*args: Any, **kwargs: Any) -> Any:
        (leaves, structure), dims = tree_flatten(args), _dims_of(args, in_dims)
        sizes = {leaf.size(dim) for leaf, dim in zip(leaves, dims) if dim is not None}
        require(
            len(sizes) == 1 and all(sizes),
            f"vmap: Expected one size, above 0, in the mapped dimension, got {sizes}",
            ValueError,
        )
        results = [
            func(
                *tree_unflatten([x if dim is None else x.select(dim, i) for x, dim in zip(leaves, dims)], structure),
                **kwargs,
            )
            for i in range(sizes.pop())
        ]
        columns = zip(zip(*map(tree_leaves, results)), _dims_of(results[0], out_dims))
        return tree_unflatten(
            [column[0] if dim is None else ops.stack(column, dim) for column, dim in columns],
            tree_flatten(results[0])[1],
        )

    return each
