"""The record of an op: all that is known of it. declare.py makes them, and dispatch.py runs a call by one."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from .arguments import tensors_in
from .autograd.views import is_dead_end
from .layouts import Rule
from .promotion import Body
from .tensor import Tensor

Viewed = tuple[str, ...] | Callable[[Sequence[Tensor]], tuple[str, ...]]
EndsInView = bool | Callable[[Sequence[Tensor]], bool]
CROSSWISE = ("crosswise",)  # a product saves each of its two factors only if the other needs a gradient


@dataclass
class Declaration:
    name: str
    module: str
    body: Body
    parameters: tuple[str, ...]
    run: Body  # the body, behind its casts and shortcuts
    saves: tuple[str, ...] | None
    through_views: Viewed
    rereads: tuple[str, ...] | None
    flat_in: tuple[str, ...]
    one_node: bool
    ends_in_view: EndsInView
    layout: Rule | None
    view: bool
    host: bool
    autocast: str | None
    positional: int
    takes_tensor: bool
    returns: type | None
    cast: object
    public_names: list[str] = field(default_factory=list)
    # Set in _cuda. `run` then tries the kernel first, and `composed` is what it was before.
    cuda: Body | None = None
    composed: Body | None = None
    cuda_in_place: Callable[..., bool] | None = None  # says whether it has written

    @property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.body)

    def saved(self, args: Sequence[object], kwargs: Mapping[str, object], results: list[Tensor]) -> list[Tensor] | None:
        """What PyTorch saves in this call, if the record says."""
        if self.saves is None:
            return None
        if self.saves is CROSSWISE:
            pair = tensors_in(args[:2])
            crossed = list(zip(pair, reversed(pair))) if len(pair) == 2 else []
            if crossed and len(pair[0].shape) <= 2 < len(pair[1].shape):
                del crossed[1]  # PyTorch saves a copy, with the batches folded into one matrix
            return [x for x, y in crossed if y.requires_grad and not is_dead_end(y)]
        return self.named(self.saves, args, kwargs, results)

    def named(
        self, names: Sequence[str], args: Sequence[object], kwargs: Mapping[str, object], results: list[Tensor]
    ) -> list[Tensor]:
        given = {**dict(zip(self.parameters, args)), **kwargs, "result": results}
        return tensors_in(map(given.get, names))
