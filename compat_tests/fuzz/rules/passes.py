"""Backward passes."""

from ..draft import can_retain, is_computed, needs_grad


def _loss(d):
    def term(x):
        return d.choice([f"{x}.sum()", f"({x} * {d.made(d[x].shape, d[x].dtype)}).sum()", f"{x}.sin().sum()"])

    roots = [d.pick(is_computed), *(d.pick(needs_grad) for _ in range(d.randint(0, 2)))]
    terms = [term(x) for x in dict.fromkeys(roots)]
    return terms[0] if len(terms) == 1 else f"({' + '.join(terms)})"


def _options(d):
    return d.choices([["retain_graph=True"], ["create_graph=True"], []], [6, 1, 3])[0]


def _inputs(d, *conditions):
    return list(dict.fromkeys(d.pick(needs_grad, *conditions) for _ in range(d.randint(1, 3))))


def backward(d):
    options = _options(d)
    if d.chance(0.2):
        options.append(f"inputs=[{', '.join(_inputs(d, can_retain))}]")
    if d.chance(0.25):
        x = d.pick(is_computed)
        return f"{x}.backward({', '.join([d.made(d[x].shape, d[x].dtype), *options])})"
    return f"{_loss(d)}.backward({', '.join(options)})"


def backward_in_thread(d):
    if d.threads_build:
        return f"in_thread(lambda: {backward(d)})"
    loss = d.fresh("h")
    return f"{loss} = {_loss(d)}; in_thread(lambda: {loss}.backward({', '.join(_options(d))}))"


def grad(d):
    inputs = _inputs(d)
    options = ["create_graph=True"] if d.chance(0.4) else _options(d)
    options += d.choices([["allow_unused=True"], ["materialize_grads=True"], []], [8, 1, 1])[0]
    call = f"torch.autograd.grad({', '.join([_loss(d), '[' + ', '.join(inputs) + ']', *options])})"
    return f"[{', '.join(d.fresh() for _ in inputs)}] = map(settled, {call})"


RULES = {backward: 12, grad: 7, backward_in_thread: 1}
