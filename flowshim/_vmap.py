"""vmap. As in PyTorch, the function runs once. Each op in it loops over the samples: right, but no faster than that."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, NoReturn

from ._batched import Batched, first_sample
from ._core.autograd.backward import backward, grad
from ._core.declare import ops
from ._core.errors import refuse, require
from ._core.generator import Generator, default_generator, gpu_generators
from ._core.grad_mode import no_grad
from ._core.memory import mark_shared, memory_of, with_weak
from ._core.modes import ModesOff
from ._core.raw import views_are_copies
from ._core.tensor import Memory, Tensor
from ._core.transforms import Function, Transform, holds_everywhere, leaves_of, substituted
from .autograd import function as custom
from .utils._pytree import PyTree, tree_flatten, tree_leaves, tree_unflatten

Arguments = Sequence[object]
Keywords = Mapping[str, object]
_READERS = frozenset(
    "item tolist numpy is_nonzero equal allclose __bool__ __int__ __float__ __index__ __array__ __contains__".split()
)


def _refuse_write() -> NoReturn:
    raise RuntimeError(
        "vmap: an in-place op cannot put a value for each sample into a tensor that is not mapped over. Use the op "
        "that is not in place. For batch norm, call eval() or turn off track_running_stats"
    )


class _WriteGuard:
    def __init__(self) -> None:
        self.is_on = True

    def before_write(self, counter: Memory | None) -> bool:
        if self.is_on and counter is not None:
            _refuse_write()
        return not self.is_on


@contextlib.contextmanager
def _read_only(tensors: Sequence[Tensor]) -> Iterator[None]:
    guard = _WriteGuard()
    for tensor in map(first_sample, tensors):
        if not tensor.is_sparse:
            memory = mark_shared(tensor)
            memory.readers = with_weak(memory.readers, guard)
    try:
        yield
    finally:
        guard.is_on = False


class _Info(NamedTuple):
    batch_size: int
    randomness: str


class _Level(Transform):
    def __init__(self, count: int, randomness: str) -> None:
        self.count, self.randomness = count, randomness

    def owns(self, value: object) -> bool:
        return type(value) is Batched and value.level is self

    def sample(self, value: PyTree, i: int) -> PyTree:
        return substituted(value, lambda x: x.samples[i] if type(x) is Batched and x.level is self else x)

    def mapped(self, tensor: Tensor, dim: int) -> Batched:
        return Batched(self, [tensor.select(dim, i) for i in range(self.count)])

    def answer_whole(self, function: Function, body: Function, args: Arguments, kwargs: Keywords) -> object:
        if not any(map(self.owns, leaves_of((args, kwargs)))):
            return self.run(body, *args, **kwargs)
        if function is holds_everywhere:
            return holds_everywhere(self.joined(args[0]))
        if function is grad:  # the samples may share a part of the graph
            given = inspect.signature(grad).bind(*args, **kwargs).arguments
            return self.answer(grad, (), {**given, "retain_graph": True})
        if function is backward:
            self._check("backward", args, kwargs)
        if args and isinstance(args[0], type) and issubclass(args[0], custom.Function):
            return self._apply(args[0], args[1:], kwargs)
        return self.run(body, *args, **kwargs)

    def _apply(self, kind: type[custom.Function], args: Arguments, kwargs: Keywords) -> object:
        rule = None if kind.vmap is custom.Function.vmap else kind.vmap
        require(
            kind.setup_context is not custom.Function.setup_context and bool(rule) != kind.generate_vmap_rule,
            f"To be used under vmap, {kind.__name__} needs setup_context, and either generate_vmap_rule or vmap",
        )
        if rule is not None:
            bound = inspect.signature(kind.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            dims = substituted(bound.args, lambda x: 0 if self.owns(x) else None)
            whole = substituted(bound.args, lambda x: self.joined(x) if self.owns(x) else x)
            results, out_dims = rule(_Info(self.count, self.randomness), dims, *whole)
            return self.unpacked(results, out_dims)
        with no_grad():
            results = self.run(kind.forward, *args, **kwargs)

        def attached(i: int) -> object:
            forward = functools.wraps(kind.forward)(lambda *_, **__: substituted(self.sample(results, i), _detached))
            twin: type[custom.Function] = type(kind.__name__, (kind,), {"forward": staticmethod(forward)})
            return twin.apply(*self.sample(args, i), **self.sample(kwargs, i))

        return self._combined([attached(i) for i in range(self.count)], [], kind.__name__)

    def _check(self, name: str, args: Arguments, kwargs: Keywords) -> None:
        if name in _READERS:
            raise RuntimeError(
                f"vmap: {name}() has another answer for each sample. Neither that nor control flow that depends on "
                "the data is possible under vmap: use torch.where, or a loop"
            )
        require(name != "backward", "backward() called inside vmap. Use torch.func.grad or torch.autograd.grad")
        if name.endswith("_") and not name.endswith("__") and not all(map(self.owns, leaves_of(args[:1]))):
            _refuse_write()
        if name.startswith("as_strided"):
            offsets = [*args[3:], kwargs.get("storage_offset")]
            if name.endswith("scatter") or any(offset is not None for offset in offsets):
                refuse(f"this call of {name} under vmap", "each sample lies at another offset in the memory")

    def answer(self, function: Function, args: Arguments, kwargs: Keywords) -> object:
        name, given = function.__name__, leaves_of((args, kwargs))
        is_mapped = any(map(self.owns, given))
        if is_mapped:
            self._check(name, args, kwargs)
        shared = [x for x in given if isinstance(x, Tensor) and not self.owns(x)]
        generators = [default_generator, *gpu_generators, *(x for x in given if isinstance(x, Generator))]
        before = [generator._position() for generator in generators]
        with ModesOff():
            states = [generator.get_state() for generator in generators if is_mapped and self.randomness == "same"]

        def call(i: int) -> object:
            return function(*self.sample(args, i), **self.sample(kwargs, i))

        with _read_only(shared if is_mapped else ()):
            results = [call(0) if is_mapped else function(*args, **kwargs)]
        has_drawn = before != [generator._position() for generator in generators]
        require(
            not has_drawn or self.randomness != "error",
            "vmap: called random operation while in randomness error mode. Please either use the 'same' or "
            "'different' randomness flags on vmap or perform the randomness operation out of vmap",
        )
        if not is_mapped and not (has_drawn and self.randomness == "different"):
            return results[0]
        if has_drawn and states and any(x.is_lazy for x in given if isinstance(x, Tensor)):
            refuse("vmap with randomness='same' in nn.Graph", "draw the numbers outside it")
        with _read_only(shared):
            for i in range(1, self.count):
                with ModesOff():
                    for generator, state in zip(generators, states if has_drawn else ()):
                        generator.set_state(state)
                results.append(call(i))
        if name == "__getitem__" and any(map(self.owns, leaves_of(args[1]))):  # a sample's index may select a view
            results = [ops.clone(result) for result in results]
        return self._combined(results, given, name)

    def _combined(self, results: list[object], given: list[object], name: str) -> object:
        columns = zip(*map(leaves_of, results), strict=True)
        require(len({len(leaves_of(result)) for result in results}) == 1, f"vmap: {name} gives results of many sizes")
        return substituted(results[0], lambda _: self._column(next(columns), given, name))

    def _column(self, column: Sequence[object], given: list[object], name: str) -> object:
        first = column[0]
        if not isinstance(first, Tensor):
            require(all(x is first or x == first for x in column), f"vmap: {name} has another answer for each sample")
            return first
        samples = [x for x in column if isinstance(x, Tensor) and x.shape == first.shape]
        require(len(samples) == len(column), f"vmap: the shape of the result of {name} depends on the data")
        for argument in given:
            if type(argument) is Batched and argument.level is self:
                if argument.samples[0] is first:
                    return argument
            elif isinstance(argument, Tensor) and memory_of(first_sample(argument)) is memory_of(first_sample(first)):
                if len({(x.storage_offset(), x.stride()) for x in samples}) == 1 and not first.is_lazy:
                    return first  # such as the result of expand_as()
                return Batched(self, [x.clone() for x in samples])
        return Batched(self, samples)

    def joined(self, value: object) -> Tensor:
        """With the samples along a first dimension."""
        if type(value) is Batched and value.level is self:
            whole = _as_one_view(value.samples)
            return ops.stack(value.samples) if whole is None else whole
        assert isinstance(value, Tensor)
        return value.expand(self.count, *value.shape)

    def unpacked(self, tree: PyTree, dims: PyTree) -> PyTree:
        leaves, structure = tree_flatten(tree)
        pairs = zip(leaves, _dims_of(tree, dims))
        return tree_unflatten([x if dim is None else self.mapped(x, dim) for x, dim in pairs], structure)

    def packed(self, value: object, dim: int | None) -> object:
        if dim is None:
            require(not self.owns(value), "vmap: an output that is mapped over cannot have out_dim None", ValueError)
            return value
        require(isinstance(value, Tensor), f"vmap: the function must return Tensors, not {type(value)}", ValueError)
        return self.joined(value).movedim(0, dim)


def _detached(value: object) -> object:
    return value.detach() if isinstance(value, Tensor) else value


def _as_one_view(samples: Sequence[Tensor]) -> Tensor | None:
    """A view of the input stays one, so that a later write reaches both."""
    first = samples[0]
    if type(first) is Batched or first.is_sparse or first._is_stand_in or views_are_copies(first) or not first.numel():
        return None
    base, start = first._base, first.storage_offset()
    step = samples[-1].storage_offset() - samples[-2].storage_offset() if len(samples) > 1 else 1
    if base is None or step <= 0 or not base.is_contiguous() or base.requires_grad != first.requires_grad:
        return None
    for i, x in enumerate(samples):
        if x._base is not base or (x.storage_offset(), x.stride()) != (start + i * step, first.stride()):
            return None
    return base.as_strided((len(samples), *first.shape), (step, *first.stride()), start)


def _dims_of(tree: PyTree, dims: PyTree) -> list[int | None]:
    """One dimension for each leaf, from a tree that may stop early."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tree_leaves(tree))
    if isinstance(tree, Tensor) and len(dims) == 1:
        return _dims_of(tree, dims[0])
    keys = tree.keys() if isinstance(tree, dict) else range(len(tree))
    require(len(dims) == len(tree), "vmap: the dimensions do not match the structure of the values", ValueError)
    return [dim for key in keys for dim in _dims_of(tree[key], dims[key])]
