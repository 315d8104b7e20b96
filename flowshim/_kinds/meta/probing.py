"""An op without a rule of its own is run on small tensors on the CPU, to learn the shapes and dtypes of its results."""

import contextlib
from collections.abc import Callable, Iterator

from ..._core import dtypes
from ..._core.arguments import Shape, broadcast
from ..._core.declare import ops
from ..._core.errors import LinAlgError, refuse, require
from ..._core.generator import default_generator
from ..._core.promotion import map_tensors
from ..._core.state import context
from ..._core.tensor import Tensor
from ..calls import Call
from .tensor import RULES, Meta, described, following

_MOST_ELEMENTS = 1 << 22  # of the inputs of a probe at their full size
# Each size of their results is 1 or one of the inputs' sizes, so they can be probed with small sizes in their place.
_KEEP_SIZES = frozenset(
    """matmul mm bmm mv dot vdot outer addmm addmv addr baddbmm addbmm F.linear F.bilinear tensordot inner
    einsum linalg.vecdot linalg.multi_dot sum mean nansum nanmean prod any all count_nonzero amax amin aminmax
    argmax argmin max min logsumexp var var_mean std std_mean trace median cumsum cumprod logcumsumexp cummax
    cummin sort argsort softmax log_softmax F.softmax F.log_softmax F.softmin F.gumbel_softmax
    linalg.vector_norm linalg.norm norm F.normalize F.cosine_similarity F.pairwise_distance cdist
    norm_except_dim F.batch_norm batch_norm F.instance_norm F.embedding embedding where Tensor.where masked_fill
    tril triu flip roll gather scatter scatter_add scatter_reduce index_select index_add index_copy index_fill
    prelu bernoulli polar complex imag abs F.dropout F.dropout1d F.dropout2d F.dropout3d F.alpha_dropout dropout
    F.relu F.leaky_relu F.elu F.celu F.selu F.hardtanh F.relu6 F.hardsigmoid F.hardswish F.silu F.mish F.gelu
    F.threshold F.softplus F.logsigmoid F.mse_loss F.l1_loss F.smooth_l1_loss F.huber_loss F.nll_loss
    F.cross_entropy F.kl_div F.binary_cross_entropy F.binary_cross_entropy_with_logits F.margin_ranking_loss""".split()
)


@RULES.generic(
    """item tolist numpy equal allclose nonzero argwhere masked_select unique unique_consecutive bincount to_sparse
    histogram histogramdd"""
)
def needs_values(call: Call) -> object:
    if call.name == "item":
        raise RuntimeError("Tensor.item() cannot be called on meta tensors")
    kind = TypeError if call.name == "numpy" else NotImplementedError
    raise kind(f"Cannot copy out of meta tensor; no data! {call.name} needs its values")


@contextlib.contextmanager
def _unnoticed() -> Iterator[None]:
    before = default_generator.get_state()
    try:
        with context.changed(default_device=None, saves=None, saved_tensor_hooks=None):
            yield
    finally:
        default_generator.set_state(before)


def on_twins(call: Call, shrink: Callable[[Tensor], Shape], grow: Callable[[Tensor], Shape], **named: object) -> object:
    """Runs the call on tensors of the shapes that `shrink` gives. `grow` gives a result's true shape."""
    twins: list[tuple[Tensor, Tensor]] = []
    is_algebra = call.name.startswith(("linalg.", "lu", "cholesky"))

    def twin_of(tensor: Tensor) -> Tensor:
        if not tensor.is_meta and not tensor.shape:
            return tensor.cpu()
        is_index = dtypes.category(tensor.dtype) == dtypes.INTEGRAL and not call.operand_count
        twin = ops.full(shrink(tensor), int(is_algebra or not is_index), dtype=tensor.dtype, device="cpu")
        if is_algebra and not is_index and len(twin.shape) > 1:  # so that it can be factored
            twin = twin * ops.eye(*twin.shape[-2:], dtype=twin.dtype)
        twins.append((twin, tensor))
        return twin

    def described_by(result: Tensor) -> Tensor:
        same = next((tensor for twin, tensor in twins if twin is result), None)
        return following(described(grow(result), result.dtype), call.tensors) if same is None else same

    with _unnoticed():
        args, kwargs = map_tensors((call.args, call.kwargs), twin_of)
        kwargs = {key: "cpu" if key == "device" else value for key, value in kwargs.items() if key != "generator"}
        try:
            result = Call(call.function, args, kwargs, call.name, call.declaration, None).with_named(**named)
        except LinAlgError:
            refuse(f"{call.name} on the meta device", "its shapes are not known without values")
        except (RuntimeError, ValueError, IndexError) as error:
            shapes = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in call.tensors)
            raise type(error)(f"{call.name} cannot take {shapes}. On small tensors in their place: {error}") from None
    return map_tensors(result, described_by)


def with_small_sizes(call: Call, **named: object) -> object:
    large = sorted({size for tensor in call.tensors for size in tensor.shape if size > 1})
    small = {size: place for place, size in enumerate(large, 2)}
    true = {place: size for size, place in small.items()}
    return on_twins(
        call, lambda x: [small.get(n, n) for n in x.shape], lambda x: [true.get(n, n) for n in x.shape], **named
    )


def probed(call: Call) -> object:
    tensors = call.tensors
    if call.operand_count:
        others = [tensor for tensor in tensors if not isinstance(tensor, Meta) and tensor.shape]
        require(not others, f"Tensor on device {others and others[0].device} is not on the expected device meta!")
        shape = broadcast(tensor.shape for tensor in tensors)
        return on_twins(call, lambda x: [1] * len(x.shape), lambda _: shape)
    if call.name == "where" and len(call.args) == 1:
        needs_values(call)
    if call.name in _KEEP_SIZES:
        return with_small_sizes(call)
    if call.declaration is None or sum(tensor.numel() for tensor in tensors) > _MOST_ELEMENTS:
        refuse(f"{call.name} on meta tensors of more than {_MOST_ELEMENTS} elements", "it has no rule for its shapes")
    return on_twins(call, lambda x: x.shape, lambda x: x.shape)
