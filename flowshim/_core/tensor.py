"""The classes that OneFlow builds its results as. Ops add their methods where they are declared."""

from typing import TYPE_CHECKING, Any

from .._backend import objects, spelling
from .._backend.objects import StockParameter, StockTensor
from .state import state


class Tensor(StockTensor):
    __module__ = "flowshim"
    __array_priority__ = 1000  # so that NumPy scalars on the left defer to us
    __hash__ = object.__hash__

    _memory: Any = None  # see memory.py, for this and the next four
    _base: Any = None
    _route: Any = None
    _views: Any = None
    _borrowed = False
    _unversioned = False  # reached through .data, whose writes autograd does not see
    _exact_layout = False  # PyTorch's strides are known to be the same
    _is_graph_state = False  # nn.Graph's stand-in for a parameter or buffer
    _lives_in_graph = False  # a constant that nn.Graph's build() made
    _history: Any = None  # see history.py
    _hooks: Any = None
    _accumulation_hooks: Any = None
    _assigned_grad: Any = None
    _gradient_of: Any = None

    retains_grad = False
    is_sparse = False

    if TYPE_CHECKING:  # the ops add these
        __add__: Any
        __radd__: Any
        __sub__: Any
        __rsub__: Any
        __mul__: Any
        __rmul__: Any
        __truediv__: Any
        __rtruediv__: Any
        __pow__: Any
        __rpow__: Any
        __eq__: Any
        __ne__: Any
        __lt__: Any
        __le__: Any
        __gt__: Any
        __ge__: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """__new__ has made the tensor."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__torch_function__" in vars(cls):
            state.overrides = True
            state.refresh()


BOOKKEEPING = frozenset(name for name in vars(Tensor) if not name.endswith("__"))


def own_attributes(tensor: Tensor) -> dict[str, Any]:
    """What the user has set on a tensor."""
    return {name: value for name, value in vars(tensor).items() if name not in BOOKKEEPING}


class Parameter(Tensor, StockParameter):
    __module__ = "flowshim.nn.parameter"

    def __new__(cls, data: Any = None, requires_grad: bool = True) -> Any:
        if data is None:
            data = Tensor()
        if not isinstance(data, Tensor):
            raise TypeError(f"a Parameter is made from a Tensor, not from {type(data).__name__}")
        return Tensor._make_subclass(cls, data, requires_grad)

    def __repr__(self) -> str:
        return "Parameter containing:\n" + Tensor.__repr__(self)


def _class_repr(cls: type) -> str:
    """Libraries such as tensorboardX look for `torch` in str(type(x))."""
    return type.__repr__(cls).replace("'flowshim.", "'torch.", 1)


type(Tensor).__repr__ = _class_repr  # type: ignore[assignment]
spelling.install()
objects.build_results_as(Tensor, Parameter)
