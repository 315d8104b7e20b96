"""A call of an op, as the rules for emulated tensors see it."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .._core.arguments import tensors_in
from .._core.dispatch import normalised
from .._core.emulation import Function
from .._core.promotion import Promote
from .._core.records import Declaration
from .._core.tensor import Tensor

Implementation = TypeVar("Implementation", bound=Function)
_PREFIXES = {"torch": "", "torch.nn.functional": "F."}
_MADE_OF_OPS = ("_foreach_", "sparse_", "to_sparse")  # how their names start
_POINTWISE_BY_OTHER_CASTS = {
    **dict.fromkeys("square nan_to_num frexp special.ndtr".split(), 1),
    **dict.fromkeys("add sub rsub div floor_divide float_power clamp_min clamp_max ldexp nextafter isclose".split(), 2),
    **dict.fromkeys("addcmul addcdiv clamp".split(), 3),
}

# Their bodies make views from the few that an emulated tensor knows, or call other ops.
VIEWS = """reshape view_as reshape_as flatten ravel unflatten squeeze unsqueeze permute transpose swapaxes t movedim
expand expand_as broadcast_to broadcast_tensors narrow select split split_with_sizes chunk unsafe_split unsafe_chunk
tensor_split hsplit vsplit dsplit unbind atleast_1d atleast_2d atleast_3d diagonal unfold linalg.diagonal positive
as_strided_copy diagonal_copy expand_copy permute_copy select_copy split_copy split_with_sizes_copy squeeze_copy t_copy
transpose_copy unbind_copy unfold_copy unsqueeze_copy view_copy narrow_copy alias_copy adjoint"""
CASTS = "float double half bfloat16 short cfloat cdouble chalf long int char byte bool type_as cpu cuda"
QUESTIONS = "numel is_same_size is_nonzero is_signed get_device is_floating_point is_complex is_conj is_neg backward"
RESHAPING_IN_PLACE = ("squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_", "as_strided_")


@functools.cache
def _signature(body: Function) -> inspect.Signature:
    return inspect.signature(body)


@dataclass
class Call:
    function: Function
    args: tuple[object, ...]
    kwargs: dict[str, object]
    name: str  # as in "add", "F.pad" and "linalg.det"
    declaration: Declaration | None
    wanted: object  # the dtype or device that the op's own body could not make

    @classmethod
    def of(cls, function: Function, args: Sequence[object], kwargs: Mapping[str, object], wanted: object) -> "Call":
        declaration: Declaration | None = vars(function).get("_declaration")
        args, kwargs, name = tuple(args), dict(kwargs), function.__name__
        if declaration is not None:
            args = normalised(declaration, args, kwargs)
            name = _PREFIXES.get(declaration.module, declaration.module.removeprefix("torch.") + ".") + name
        return cls(function, args, kwargs, name, declaration, wanted)

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in((*self.args, *self.kwargs.values()))

    @property
    def first(self) -> Tensor:
        return self.tensors[0]

    @property
    def out_of_place(self) -> Function | None:
        return vars(self.function).get("_out_of_place")

    @property
    def operand_count(self) -> int:
        """Of a pointwise op. For others it is 0."""
        cast = self.declaration and self.declaration.cast
        if isinstance(cast, Promote):
            return cast.count * cast.pointwise
        return _POINTWISE_BY_OTHER_CASTS.get(self.name, 0)

    def bound(self, with_defaults: bool = False) -> inspect.BoundArguments:
        assert self.declaration is not None
        bound = _signature(self.declaration.body).bind(*self.args, **self.kwargs)
        if with_defaults:
            bound.apply_defaults()
        return bound

    def with_named(self, **changes: object) -> object:
        """Calls the op again, with other values for some of its parameters."""
        bound = self.bound()
        bound.arguments.update(changes)
        return self.function(*bound.args, **bound.kwargs)


Rule = Callable[[Call], object]


def by_body(call: Call) -> object:
    body = call.declaration.body if call.declaration else inspect.unwrap(call.function)
    result = body(*call.args, **call.kwargs)
    if call.declaration is None or call.declaration.view:
        return result
    return _fresh(result, call.tensors)


def _fresh(result: object, inputs: list[Tensor]) -> object:
    if isinstance(result, tuple):
        return getattr(type(result), "_make", tuple)(_fresh(item, inputs) for item in result)
    if isinstance(result, Tensor) and (result._is_view() or any(result is tensor for tensor in inputs)):
        return result.clone()
    return result


class Rules(dict[str, Rule]):
    """The rule of each op, by its name."""

    def generic(self, names: str) -> Callable[[Rule], Rule]:
        """For a rule that takes the call."""

        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(names.split(), rule))
            return rule

        return register

    def of(self, names: str) -> Callable[[Implementation], Implementation]:
        """For a rule that takes the op's arguments."""

        def register(function: Implementation) -> Implementation:
            self.generic(names)(lambda call: function(*call.args, **call.kwargs))
            return function

        return register

    def composed(self, names: str) -> None:
        """The bodies of these ops are right as they are."""
        self.generic(names)(by_body)

    def find(self, call: Call) -> Rule | None:
        return by_body if call.name.startswith(_MADE_OF_OPS) else self.get(call.name)
