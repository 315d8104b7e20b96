"""What this project needs of PyTorch that plain OneFlow lacks or computes otherwise. flowmigrate wrote it."""

import math

import oneflow as flow


def _dims(input, dim):
    return list(range(input.dim())) if dim is None else [dim] if isinstance(dim, int) else list(dim)


def _root(total, p):
    """Its gradient at zero is zero, as that of PyTorch's norms is."""
    is_zero = (total == 0).to(total.dtype)
    return (total + is_zero) ** (1 / p) * (1 - is_zero)


def _reduced(loss, reduction):
    return {"none": lambda: loss, "mean": loss.mean, "sum": loss.sum}[reduction]()


def norm(input, p="fro", dim=None, keepdim=False, *, dtype=None):
    """Given a matrix and no dimension, OneFlow's takes a matrix norm."""
    if p == "nuc":
        raise NotImplementedError("OneFlow has no nuclear norm")
    if input.dim() == 0:
        return norm(input.reshape(1), p, dtype=dtype)
    p, dims = 2 if p in ("fro", None) else float(p), _dims(input, dim)
    sizes = (input if dtype is None else input.to(dtype)).abs()
    if math.isinf(p):
        return (flow.amax if p > 0 else flow.amin)(sizes, dims, keepdim)
    if p == 0:
        return (sizes != 0).to(sizes.dtype).sum(dims, keepdim)
    return sizes.sum(dims, keepdim) if p == 1 else _root((sizes**p).sum(dims, keepdim), p)


def dist(input, other, p=2):
    return norm(input - other, p)


def cdist(x1, x2, p=2.0, compute_mode=None):
    """A few rows at a time, since all differences at once may not fit in memory."""
    rows = max(1, 2**22 // max(1, x2.numel()))
    parts = [x1[..., start : start + rows, :] for start in range(0, x1.shape[-2], rows)]
    return flow.cat([norm(part.unsqueeze(-2) - x2.unsqueeze(-3), p, -1) for part in parts], -2)


def pdist(input, p=2):
    count = input.shape[0]
    pairs = [i * count + j for i in range(count) for j in range(i + 1, count)]
    return cdist(input, input, p).reshape(-1)[flow.tensor(pairs, dtype=flow.int64, device=input.device)]


def pairwise_distance(x1, x2, p=2.0, eps=1e-6, keepdim=False):
    return norm(x1 - x2 + eps, p, -1, keepdim)


def cosine_similarity(x1, x2, dim=1, eps=1e-8):
    """OneFlow's lets `eps` shrink the result for short vectors."""
    x1, x2 = x1 + 0 * x2, x2 + 0 * x1
    lengths = [norm(x, 2, dim, keepdim=True).clamp(min=eps) for x in (x1, x2)]
    return (x1 / lengths[0] * (x2 / lengths[1])).sum(dim)


def renorm(input, p, dim, maxnorm):
    others = [each for each in range(input.dim()) if each != dim % input.dim()]
    lengths = norm(input, p, others, keepdim=True)
    return input * flow.where(lengths > maxnorm, maxnorm / (lengths + 1e-7), flow.ones_like(lengths))


def logsumexp(input, dim, keepdim=False):
    dims = _dims(input, dim)
    peak = flow.amax(input, dims, True).detach()
    peak = flow.where(flow.isinf(peak), flow.zeros_like(peak), peak)
    return (input - peak).exp().sum(dims, keepdim).log() + peak.sum(dims, keepdim)


def logaddexp(input, other):
    return logsumexp(flow.stack([input + flow.zeros_like(other), other + flow.zeros_like(input)]), 0)


def outer(input, vec2):
    return input.unsqueeze(1) * vec2.unsqueeze(0)


def count_nonzero(input, dim=None):
    return (input != 0).long().sum(_dims(input, dim))


def nan_to_num(input, nan=0.0, posinf=None, neginf=None):
    largest = flow.finfo(input.dtype).max
    for is_chosen, given, default in (
        (flow.isnan(input), nan, 0.0),
        (input == math.inf, posinf, largest),
        (input == -math.inf, neginf, -largest),
    ):
        input = input.masked_fill(is_chosen, default if given is None else given)
    return input


def remainder(input, other):
    """OneFlow's `%` takes the sign of the dividend."""
    rest = flow.fmod(input, other)
    return rest + flow.logical_and(rest != 0, (rest < 0) != (other < 0)).to(rest.dtype) * other


def floor_divide(input, other):
    """OneFlow's rounds negative integers toward zero."""
    whole = input - remainder(input, other)
    return (whole / other).round() if whole.is_floating_point() else flow.floor_divide(whole, other)


def margin_ranking_loss(input1, input2, target, margin=0.0, *, reduction="mean"):
    return _reduced((margin - target * (input1 - input2)).relu(), reduction)


def triplet_margin_loss(anchor, positive, negative, margin=1.0, p=2.0, eps=1e-6, swap=False, *, reduction="mean"):
    far = pairwise_distance(anchor, negative, p, eps)
    far = flow.minimum(far, pairwise_distance(positive, negative, p, eps)) if swap else far
    return _reduced((margin + pairwise_distance(anchor, positive, p, eps) - far).relu(), reduction)


def cuda_manual_seed(seed):
    """Without a GPU, OneFlow's aborts the process."""
    if flow.cuda.is_available():
        flow.cuda.manual_seed(seed)


def cuda_manual_seed_all(seed):
    """Without a GPU, OneFlow's aborts the process."""
    if flow.cuda.is_available():
        flow.cuda.manual_seed_all(seed)


def _detach(input, oneflows=flow.Tensor.detach):
    """OneFlow's forgets where a view starts, so views of its result read other elements. Such a view is copied."""
    return oneflows(input.clone() if input.is_local and not input.is_lazy and input.storage_offset() else input)


flow.Tensor.detach = _detach
flow.Tensor.norm = norm
flow.Tensor.dist = dist
flow.Tensor.renorm = renorm
flow.Tensor.outer = outer
flow.Tensor.count_nonzero = count_nonzero
flow.Tensor.nan_to_num = nan_to_num
flow.Tensor.remainder = remainder
flow.Tensor.logaddexp = logaddexp
