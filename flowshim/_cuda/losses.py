"""The losses of labelled samples, for `nll_loss` and `cross_entropy`."""

from .._core.known import known_range
from .._core.raw import bare
from .._core.tensor import Tensor
from .._ops import losses
from .._ops.checks import inside
from .entry import WIDE, by_composing, composed, cuda_kernel, fused, launch, packed, shaped


@cuda_kernel(losses.labelled_losses, WIDE)
def labelled_losses(
    log_probs: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """The kernels skip a label that is out of bounds, so it only has to be reported."""
    if type(ignore_index) is not int:
        return NotImplemented
    dim, count = int(len(log_probs.shape) > 1), target.numel()
    classes, rule = log_probs.shape[dim], losses.rule_for_labels(log_probs.shape[dim])
    if not (known := known_range(target, ignore_index)) or rule.fault(*known):
        inside(target.masked_fill(target == ignore_index, 0), rule, IndexError)

    def arguments(scores: Tensor, labels: Tensor, weights: Tensor | None) -> dict[str, Tensor]:
        rows = packed(bare(scores).movedim(dim, -1) if len(scores.shape) > 2 else scores, [count, classes])
        return {"input": rows, "target": packed(labels, [count]), "weight": packed(weights, [classes])}

    def backward(gradient: Tensor, scores: Tensor, labels: Tensor, weights: Tensor | None) -> list[Tensor | None]:
        given = {"out_grad": packed(gradient, [count]), **arguments(scores, labels, weights)}
        (rows,) = launch("nll_grad", given, ["in_grad"], ignore_index=ignore_index)
        return [shaped(rows, [*labels.shape, classes]).movedim(-1, dim) if dim else shaped(rows, [classes]), None, None]

    inputs = (log_probs, target, weight if weight is None else bare(weight))
    found = launch("nll", arguments(*inputs), ["output", "out_weight"], ignore_index=ignore_index)
    value, shares = (shaped(each, target.shape) for each in found)
    recorded = by_composing(lambda *given: composed(losses.labelled_losses)(*given, ignore_index)[0], 3)
    return fused("nll_loss", value, inputs, inputs, backward, recorded), shares
