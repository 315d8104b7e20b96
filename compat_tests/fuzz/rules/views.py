"""Views of every kind."""

import math

from ..draft import has_dims, require


def basic_index(d, shape):
    parts = []
    for size in shape[: d.randint(1, len(shape))]:
        start = d.randrange(size)
        stop = d.randint(start + 1, size)
        parts.append(d.choice([":", ":", f"{start}", f"{start - size}", f"{start}:", f"{start}:{stop}", "::2"]))
    if len(parts) == 1 and d.chance(0.3):
        parts = ["...", d.choice(["0", "-1", ":1", "::2", f"{shape[-1] // 2}:"])]
    if d.chance(0.1):
        parts.insert(d.randint(0, len(parts)), "None")
    return ", ".join(parts)


def _permuted(d, x):
    rank = d[x].dim()
    order = tuple(d.sample(range(rank), rank))
    options = [f"permute({order})", f"transpose({d.dim(x)}, {d.dim(x)})", f"movedim({d.dim(x)}, {d.dim(x)})"]
    return f"{x}.{d.choice(options + ['t()', 'T'] * (rank == 2) + ['mT'] * (rank > 1))}"


def _factors(d, count):
    sizes = []
    for _ in range(d.randint(0, 3)):
        sizes.append(d.choice([n for n in range(1, count + 1) if count % n == 0]))
        count //= sizes[-1]
    return (*sizes, d.choice([count, -1]))


def some_view(d, x):
    """An expression for a view that does not overlap itself."""
    if not d[x].dim():
        return d.choice([f"{x}[...]", f"{x}.view(1)"])
    return f"{x}[{basic_index(d, d[x].shape)}]" if d.chance(0.7) else _permuted(d, x)


def sliced(d):
    x = d.pick(has_dims)
    dim = d.dim(x)
    start = d.randrange(d[x].shape[dim])
    narrowed = f".narrow({dim}, {start}, {d.randint(1, d[x].shape[dim] - start)})"
    how = f"[{basic_index(d, d[x].shape)}]" if d.chance(0.8) else d.choice([narrowed, f".select({dim}, {start})"])
    return f"{d.fresh()} = {x}{how}"


def permuted(d):
    return f"{d.fresh()} = {_permuted(d, d.pick(lambda t: t.dim() > 1))}"


def reshaped(d):
    x = d.pick()
    shape = _factors(d, d[x].numel())
    options = [f"reshape({shape})", f"view({shape})", "flatten()", "reshape(-1)", f"view_as({x})", "squeeze()"]
    if 0 < d[x].dim() < 5:
        dim = d.dim(x)
        options += [f"flatten({dim})", f"unsqueeze({dim})", f"squeeze({dim})", f"unflatten({dim}, (1, -1))"]
    return f"{d.fresh()} = {x}.{d.choice(options)}"


def expanded(d):
    x = d.pick(lambda t: t.dim() < 5)
    sizes = [d.choice([1, 2])] * d.chance(0.6) + [d.choice([1, 2, 3]) if n == 1 else -1 for n in d[x].shape]
    return f"{d.fresh()} = {x}.expand({tuple(sizes)})"


def diagonal(d):
    x = d.pick(lambda t: t.dim() > 1)
    first, second = d.sample(range(d[x].dim()), 2)
    return f"{d.fresh()} = {x}.diagonal({d.randint(1 - d[x].shape[first], d[x].shape[second] - 1)}, {first}, {second})"


def unfolded(d):
    x = d.pick(lambda t: 0 < t.dim() < 5)
    dim = d.dim(x)
    return f"{d.fresh()} = {x}.unfold({dim}, {d.randint(1, min(3, d[x].shape[dim]))}, {d.randint(1, 2)})"


def pieces(d):
    x = d.pick(has_dims)
    dim = d.dim(x)
    size = d[x].shape[dim]
    require(size <= 6)
    step = math.ceil(size / 2)
    count = math.ceil(size / step)
    options = [(f"split({step}, {dim})", count), (f"chunk(2, {dim})", count)] + [(f"unbind({dim})", size)] * (size < 4)
    call, count = d.choice(options)
    return f"[{', '.join(d.fresh() for _ in range(count))}] = {x}.{call}"


def detached(d):
    return f"{d.fresh()} = {d.pick()}.{d.choice(['detach()', 'detach()', 'data'])}"


def view_without_grad(d):
    return f"with torch.no_grad(): {d.fresh()} = {some_view(d, d.pick())}"


RULES = {
    sliced: 6, permuted: 5, reshaped: 5, expanded: 1.5, diagonal: 1.5, unfolded: 1.5, pieces: 1.5, detached: 2,
    view_without_grad: 0.4,
}  # fmt: skip
