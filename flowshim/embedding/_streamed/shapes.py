"""Views, conversions, tensors made like another, and joining. The meta device works out the views."""

from collections.abc import Sequence

import flowshim as fs
from flowshim._core import dtypes
from flowshim._core.arguments import axis as checked_axis
from flowshim._core.arguments import tensors_in
from flowshim._core.emulation import make
from flowshim._core.errors import require
from flowshim._core.promotion import map_tensors
from flowshim._core.tensor import Tensor
from flowshim._kinds.calls import CASTS, QUESTIONS, Call
from flowshim._kinds.meta.tensor import Description, Extent, Meta
from flowshim.embedding._streamed.leaves import own_gradient
from flowshim.embedding._streamed.results import (
    LARGE,
    RULES,
    by_chunks,
    function_of,
    is_large,
    largest,
    loaded,
    on_tensors,
    operands,
    pointwise,
    result_of,
)
from flowshim.embedding._streamed.sources import Evaluation, Joined, chunks_of, placed
from flowshim.embedding._streamed.storages import Spill, chunks
from flowshim.embedding._streamed.tensor import Streamed, streamed
from flowshim.embedding._streamed.windows import Window
from flowshim.embedding._streamed.writes import edit_rows

_VIEWS = """view reshape view_as reshape_as flatten ravel unflatten squeeze unsqueeze permute transpose swapaxes t
movedim expand expand_as broadcast_to narrow select split split_with_sizes chunk tensor_split unbind diagonal positive
adjoint"""
_RANDOM_LIKE = {"rand_like": "uniform_", "randn_like": "normal_"}

RULES.composed(QUESTIONS)


def twin_of(tensor: Streamed) -> Meta:
    window, storage = tensor._window, tensor._storage
    extent = Extent(storage.count * storage.width * tensor.dtype.itemsize)
    return make(Meta, Description(window.shape, window.strides, tensor.dtype, extent, window.offset))


def view_as_twin(tensor: Streamed, twin: Tensor) -> Tensor:
    return tensor._view(Window(tuple(twin.shape), tuple(twin.stride()), twin.storage_offset()))


def _hollow(tensor: Tensor) -> Tensor:
    """For an argument of which only the shape, dtype and device count."""
    return tensor._sample().expand(tensor.shape) if isinstance(tensor, Streamed) else tensor


@RULES.generic(_VIEWS)
def _view(call: Call) -> object:
    tensor, (args, kwargs) = call.args[0], map_tensors((call.args[1:], call.kwargs), _hollow)
    if not isinstance(tensor, Streamed):
        return call.function(tensor, *args, **kwargs)
    if any(isinstance(x, fs.dtype) for x in (*args, *kwargs.values())):
        return NotImplemented
    twin = twin_of(tensor)
    result = call.function(twin, *args, **kwargs)
    if all(each._extent is twin._extent for each in tensors_in([result])):
        return map_tensors(result, lambda each: view_as_twin(tensor, each))
    is_a_copy = tensor._storage.is_table and not call.name.startswith("view")  # a result may lie otherwise on PyTorch
    return call.function(*loaded([tensor], call.name), *args, **kwargs) if is_a_copy else NotImplemented


@RULES.of("detach")
def _detach(input: Streamed) -> Tensor:
    return input._detached()


@RULES.of("tolist")
def _tolist(input: Streamed) -> object:
    return input._values_on_host().tolist()


@RULES.of("numpy")
def _numpy(input: Streamed, *, force: bool = False) -> object:
    require(
        force or not input.requires_grad or not fs.is_grad_enabled(),
        "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead.",
    )
    return input._as_array()


@RULES.generic(f"to {CASTS} conj resolve_conj resolve_neg real to_dense")
def _conversion(call: Call) -> object:
    tensor, (args, kwargs) = call.args[0], map_tensors((call.args[1:], call.kwargs), _hollow)
    if not isinstance(tensor, Streamed):
        return call.function(tensor, *args, **kwargs)
    function, sample = function_of(call), tensor._sample()
    if (converted := function(sample, *args, **kwargs)) is sample:
        return tensor
    if converted.is_meta:
        return converted.new_empty(tensor.shape)
    if not is_large(tensor):
        return NotImplemented
    return by_chunks(lambda chunk: function(chunk, *args, **kwargs), [(tensor, tensor._window.axis)])


@RULES.generic("contiguous")
def _contiguous(call: Call) -> object:
    """A large result keeps its rows together, whatever its shape."""
    tensor = largest(call.tensors)
    return tensor if tensor.is_contiguous() else pointwise(call) if is_large(tensor) else tensor._stored()


LARGE.generic("clone")(pointwise)


@RULES.generic("new_full new_zeros new_ones new_empty new_tensor new_empty_strided")
def _new(call: Call) -> object:
    tensor = call.args[0]
    return (
        call.function(_hollow(tensor), *call.args[1:], **call.kwargs)
        if isinstance(tensor, Streamed)
        else NotImplemented
    )


@RULES.generic("zeros_like ones_like empty_like full_like rand_like randn_like")
def _like(call: Call) -> object:
    tensor = call.args[0]
    if not isinstance(tensor, Streamed):
        return NotImplemented
    options = {**call.kwargs, "requires_grad": False}
    generator = options.pop("generator", None)
    function = fs.zeros_like if call.name in (*_RANDOM_LIKE, "empty_like") else function_of(call)
    sample = function(tensor._sample(), *call.args[1:], **options)
    axis, shape = tensor._window.axis, tuple(tensor.shape)
    if not is_large(tensor) or id(sample.dtype) in dtypes.EMULATED_IDS or sample.is_meta:
        like = placed(tensor.new_empty(shape[axis : axis + 1] + shape[:axis] + shape[axis + 1 :]), axis)
        return call.function(like, *call.args[1:], **call.kwargs)
    result = streamed(
        Spill(tensor._storage.folder, shape[axis], shape[:axis] + shape[axis + 1 :], sample, sample.item()), axis
    )
    if call.name in _RANDOM_LIKE:
        getattr(result, _RANDOM_LIKE[call.name])(generator=generator)
    return result.requires_grad_(bool(call.kwargs.get("requires_grad")))


@LARGE.of("cat")
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    leader = largest(tensors)
    axis, dim = leader._window.axis, checked_axis(dim, len(leader.shape))
    if any(len(x.shape) != len(leader.shape) or x.is_sparse for x in tensors):
        return NotImplemented
    if dim != axis:
        if any(x.shape[axis] != leader.shape[axis] for x in tensors):
            return NotImplemented
        return by_chunks(lambda *parts: fs.cat(parts, dim), [(x, axis) for x in tensors])
    sources = [source for source, _ in operands([(x, axis) for x in tensors])]
    if len({(x.row_shape, x.dtype, x.device) for x in sources}) > 1:
        return NotImplemented
    return result_of(Joined(sources), axis, leader._storage.folder)


@LARGE.of("stack")
def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    if len({tuple(tensor.shape) for tensor in tensors}) > 1:
        return NotImplemented
    return by_chunks(lambda *parts: fs.stack(parts, dim), [(x, largest(tensors)._window.axis) for x in tensors])


@LARGE.generic("equal allclose")
def _all_alike(call: Call) -> object:
    tensors, function = call.tensors, on_tensors(call)
    if len({tuple(tensor.shape) for tensor in tensors}) > 1:
        return False if call.name == "equal" else NotImplemented
    with fs.no_grad():
        axis = largest(tensors)._window.axis
        given = operands([(tensor, axis) for tensor in tensors], lasts=False)
        parts = chunks(tensors[0].shape[axis], [source for source, _ in given])
        return all([function(*chunks_of(given, ids, Evaluation())) for ids in parts])


@RULES.generic("norm_of_all are_all_finite")
def _of_gradients(call: Call) -> object:
    """One zero stands for all the rows that a gradient lacks."""

    def present(tensor: Tensor) -> Tensor:
        if (gradient := own_gradient(tensor)) is None or (entries := gradient.entries()) is None:
            return tensor
        return fs.cat([entries[1].reshape(-1), entries[1].new_zeros(int(len(entries[0]) < len(tensor)))])

    assert call.declaration is not None
    return call.declaration.body(*map_tensors(call.args, present), **call.kwargs)


@LARGE.generic("sgd_update adam_update adagrad_update")
def _update(call: Call) -> None:
    """An optimizer's rule, for a weight that is not in a table's store. It writes to all but the gradient."""
    tensors, function = call.tensors, on_tensors(call)
    with fs.no_grad():
        for ids in chunks(len(tensors[0]), [largest(tensors)._source(0)]):
            views = [tensor[int(ids[0]) : int(ids[-1]) + 1] for tensor in tensors]
            function(*(parts := [view._stored() if isinstance(view, Streamed) else view for view in views]))
            for tensor, part in zip(tensors, parts):
                if isinstance(tensor, Streamed) and tensor is not tensors[1]:
                    edit_rows(tensor, 0, ids, lambda rows, part=part: rows.copy_(part))  # type: ignore[misc]
