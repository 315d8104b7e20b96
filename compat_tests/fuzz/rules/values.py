"""New tensors, and ops that give new memory, whose layout follows their inputs'."""

from ..draft import clear_of, has_dims, has_no_ties, is_float, is_matrix, is_parameter, require

_SMOOTH = [
    "{}.sin()",
    "{}.cos()",
    "{}.tanh()",
    "{}.sigmoid()",
    "{}.exp()",
    "{}.square()",
    "F.softplus({})",
    "F.silu({})",
]


def new(d):
    is_integer = len(d.live) > 1 and d.chance(0.25)
    dtype = d.choice(["int64", "int32"] if is_integer else d.floats)
    grad = not is_integer and d.chance(0.7 if d.live else 0.95)
    shape = tuple(d[d.pick()].shape) if d.live and d.chance(0.4) else d.shape()
    if grad and len(shape) > 1 and d.chance(0.15):
        return f"{d.fresh()} = {d.made(shape, dtype)}.mT{'.detach()' * d.chance(0.7)}.requires_grad_()"
    if grad and d.chance(0.2):
        return f"{d.fresh()} = torch.nn.Parameter({d.made(shape, dtype)})"
    return f"{d.fresh()} = {d.made(shape, dtype, grad)}"


def smooth(d, x):
    return d.choice(_SMOOTH).format(x)


def arithmetic(d, x):
    y = d.partner(d[x].shape, d[x].dtype)
    forms = ["{} + {}", "{} * {}", "{} * {}", "{1} * {0}", "{1} - {0}", "torch.add({}, {}, alpha=2)"]
    return d.choice(forms + ["{1} / ({0} * {0} + 1)"] * d[x].is_floating_point()).format(x, y)


def unary(d):
    return f"{d.fresh()} = {smooth(d, d.pick(is_float))}"


def with_scalar(d):
    x = d.pick()
    return f"{d.fresh()} = " + d.choice(["{} * {}", "{} + {}", "{1} - {0}", "-{}"]).format(x, d.scalar(x))


def binary(d):
    return f"{d.fresh()} = {arithmetic(d, d.pick())}"


def kinked(d):
    call, kinks = d.choice([("relu()", [0]), ("abs()", [0]), ("clamp(-1, 1)", [-1, 1])])
    return f"{d.fresh()} = {d.pick(is_float, clear_of(*kinks))}.{call}"


def mask(d, shape):
    def nested(sizes):
        return [nested(sizes[1:]) for _ in range(sizes[0])] if sizes else d.chance(0.5)

    return f"torch.tensor({nested(shape)})"


def selected(d):
    x = d.pick(has_dims)
    y, where = d.partner(d[x].shape, d[x].dtype), mask(d, d[x].shape[-1:])
    return f"{d.fresh()} = " + d.choice([f"torch.where({where}, {x}, {y})", f"{x}.masked_fill({where}, 1)"])


def reduced(d):
    x = d.pick(has_dims)
    dim, keep = d.dim(x), ", keepdim=True" * d.chance(0.4)
    options = ["sum()", f"sum({dim}{keep})", f"cumsum({dim})"]
    if d[x].is_floating_point():
        options += [f"mean({dim}{keep})", f"softmax({dim})", f"logsumexp({dim}{keep})"]
    if has_no_ties(d[x]):
        options += [f"max({dim}{keep}).values"]
    return f"{d.fresh()} = {x}.{d.choice(options)}"


def product(d):
    x = d.pick(is_float, has_dims)
    size, dtype = d[x].shape[-1], d[x].dtype
    if d.chance(0.5):
        return f"{d.fresh()} = {x} @ {d.shaped((size, d.randint(2, 3)), dtype)}"
    call = f"F.linear({x}, {d.shaped((2, size), dtype)}, {d.shaped((2,), dtype)})"
    return f"{d.fresh()} = {call}{'.clone()' * (d[x].dim() != 2)}"  # or PyTorch's may be a view of a temporary


def gathered(d):
    x = d.pick(has_dims)
    dim = d.randrange(d[x].dim())
    rows = [d.randrange(d[x].shape[dim]) for _ in range(d.randint(1, 3))]
    options = [f"[{':, ' * dim}{rows}]", f".index_select({dim}, torch.tensor({rows}))", f".flip({dim})"]
    return f"{d.fresh()} = {x}{d.choice(options)}"


def joined(d):
    x = d.pick(lambda t: 0 < t.dim() < 5)
    y = d.shaped(d[x].shape, d[x].dtype)
    return f"{d.fresh()} = torch.{d.choice(['cat', 'cat', 'stack'])}([{x}, {y}], {d.dim(x)})"


def copied(d):
    x = d.pick()
    options = ["clone()", "clone()", "contiguous()", "contiguous()", "clone(memory_format=torch.contiguous_format)"]
    options += [f"to(torch.{d.choice(d.floats)}{', copy=True' * d.chance(0.3)})" for _ in range(2)]
    if d.chance(0.1) and clear_of(*range(-16, 17))(d[x]):
        options = ["long()"]
    return f"{d.fresh()} = {x}.{d.choice(options)}"


def alike(d):
    x = d.pick()
    options = [f"zeros_like({x})", f"ones_like({x})", f"full_like({x}, 2)", f"empty_like({x}).fill_(1)"]
    return f"{d.fresh()} = torch.{d.choice(options + [f'rand_like({x})'] * 2 * d[x].is_floating_point())}"


def dropout(d):
    return f"{d.fresh()} = F.dropout({d.pick(is_float)}, {d.choice([0.25, 0.5])})"


def embedded(d):
    table = d.pick(is_matrix, is_parameter)
    rows = [d.randrange(len(d[table])) for _ in range(d.randint(1, 3))]
    require(d[table].shape[1] > 1 or len(rows) > 1)  # PyTorch loses a sparse gradient of one element
    require(type(d[table]).__name__ in ("Tensor", "Parameter"))
    if d.chance(0.25):
        return f"{d.fresh()} = F.embedding_bag(torch.tensor([{rows}]), {table}, mode='sum', sparse=True)"
    return f"{d.fresh()} = F.embedding(torch.tensor({rows}), {table}, sparse={d.chance(0.85)})"


def subclassed(d):
    return f"{d.fresh()} = {d.pick()}.as_subclass({d.choice(['Sub', 'Sub', 'Copying', 'Copying', 'torch.Tensor'])})"


RULES = {
    new: 2, unary: 4, with_scalar: 3, binary: 6, kinked: 1, selected: 1, reduced: 2, product: 1.5, gathered: 1,
    joined: 1, copied: 4, alike: 1, dropout: 1.5, embedded: 2,
}  # fmt: skip
SUBCLASS_RULES = {subclassed: 1}
