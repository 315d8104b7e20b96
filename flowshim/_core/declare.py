"""An op is declared once. Its function, method, in-place form, operators and `out=` all come from that."""

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._backend import engine
from . import dtypes, history, modes
from .arguments import tensor_argument, tensors_in
from .errors import reject_real_torch
from .primitives import copy, is_dense, needs_grad
from .promotion import Body, Promote, beside, map_tensors
from .state import state
from .tensor import Tensor
from .writes import check_writable, is_shared, write

TORCH, FUNCTIONAL, LINALG, SPECIAL = "torch", "torch.nn.functional", "torch.linalg", "torch.special"
CROSSWISE = ("crosswise",)  # a product saves each of its two factors only if the other needs a gradient
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}
# PyTorch has the in-place forms of these as functions too.
_IN_PLACE_FUNCTIONS = frozenset(
    "abs acos acosh asin asinh atan atanh ceil clamp clamp_max clamp_min clip cos cosh erf erfc exp exp2 expm1 floor "
    "frac log log10 log1p log2 logit nan_to_num neg reciprocal round rsqrt sigmoid sin sinh sqrt square tan tanh "
    "trunc xlogy".split()
)
_OPERANDS = (Tensor, int, float, complex, np.generic, np.ndarray)

# Ops call each other through these, so that their files need not import each other.
ops: Any = types.SimpleNamespace()
F: Any = types.SimpleNamespace()
linalg: Any = types.SimpleNamespace()
special: Any = types.SimpleNamespace()
_NAMESPACES = {TORCH: ops, FUNCTIONAL: F, LINALG: linalg, SPECIAL: special}


@dataclass
class Declaration:
    name: str
    module: str
    parameters: tuple[str, ...]
    run: Body  # the body, behind its casts and shortcuts
    saves: tuple[str, ...] | None
    rereads: tuple[str, ...]
    view: bool
    host: bool
    autocast: str | None
    positional: int
    takes_tensor: bool
    public_names: list[str] = field(default_factory=list)


DECLARATIONS: list[Declaration] = []
PUBLIC: dict[str, dict[str, Any]] = {}  # module -> name -> function


def op(
    name: str | None = None,
    *,
    module: str = TORCH,
    function: bool = True,
    method: bool = False,
    inplace: bool = False,
    operator: str | None = None,
    also: Sequence[str] = (),
    cast: Callable[[Body], Body] | None = None,
    saves: tuple[str, ...] | None = None,
    rereads: tuple[str, ...] = (),
    view: bool = False,
    host: bool = False,
    autocast: str | None = None,
    hidden: bool = False,
) -> Callable[[Body], Body]:
    """Declares an op with PyTorch's signature. Its name is the body's, less a closing `_op`.

    also: other names; a dotted one, such as "special.expit", is in another module.
    cast: a rule from promotion.py.
    saves: what PyTorch saves for the backward pass (parameter names, "result"). With `rereads`, it must cover all
        that ours reads. None stands for anything.
    view: the result may share memory with an input. All other results are made fresh and contiguous.
    host: computed by NumPy or SciPy.
    autocast: "lower", "float32", or on one device type alone "cpu float32" or "cuda float32".
    hidden: not part of the public API.
    """

    def declare(body: Body) -> Body:
        code = inspect.unwrap(body).__code__
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        declaration = Declaration(
            name=name or body.__name__.removesuffix("_op"),
            module=module,
            parameters=parameters,
            run=cast(body) if cast else body,
            saves=saves,
            rereads=rereads,
            view=view,
            host=host,
            autocast=autocast,
            positional=code.co_argcount,
            takes_tensor=bool(parameters)
            and body.__annotations__.get(parameters[0]) in (Tensor, "Tensor")
            and not isinstance(cast, Promote),
        )
        DECLARATIONS.append(declaration)
        call = _named(_function(declaration), body, declaration.name, module)
        in_place = _named(_in_place(declaration, call), body, declaration.name + "_", module) if inplace else None
        for spelling in (declaration.name, *also):
            home, _, short = spelling.rpartition(".")
            home = {"": module, "torch": TORCH, "F": FUNCTIONAL}.get(home, f"torch.{home}")
            if home in _NAMESPACES:
                setattr(_NAMESPACES[home], short, call)
            if function and not hidden:
                PUBLIC.setdefault(home, {})[short] = call
                declaration.public_names.append(f"{home}.{short}")
            for suffix, form in (("", call if method else None), ("_", in_place)):
                if form is not None and home == TORCH:
                    setattr(Tensor, short + suffix, form)
                    declaration.public_names.append(f"torch.Tensor.{short}{suffix}")
            if in_place is not None and home == TORCH and short in _IN_PLACE_FUNCTIONS:
                PUBLIC[TORCH][f"{short}_"] = in_place
                declaration.public_names.append(f"torch.{short}_")
        if in_place is not None and module != TORCH:
            setattr(_NAMESPACES[module], declaration.name + "_", in_place)
        if operator:
            add_operators(operator, call, in_place)
        return call

    return declare


def shortcut(name: str) -> Callable[[Body], Body]:
    """Puts a faster body in front of an op's own; it returns NotImplemented to hand a call back."""

    def install(fast: Body) -> Body:
        found = [d for d in DECLARATIONS if name in (d.name, f"{d.module}.{d.name}")]
        declaration = min(found, key=lambda d: d.module not in (TORCH, FUNCTIONAL))
        slow = declaration.run

        def run(*args: Any, **kwargs: Any) -> Any:
            result = fast(*args, **kwargs)
            return slow(*args, **kwargs) if result is NotImplemented else result

        declaration.run = run
        return fast

    return install


def method(body: Body, name: str | None = None) -> Body:
    """Adds a plain method, for what is no op."""
    setattr(Tensor, name or body.__name__.removesuffix("_op"), body)
    return body


def _named(call: Body, body: Body, name: str, module: str) -> Body:
    functools.update_wrapper(call, body)
    call.__name__ = call.__qualname__ = name
    call.__module__ = module.replace("torch", "flowshim", 1)
    call.__doc__ = call.__doc__ or f"As {module}.{name}."
    return call


def _normalised(declaration: Declaration, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Moves leading keyword arguments to their positions; changes `kwargs` to match."""
    parameters = declaration.parameters
    for key in [key for key in kwargs if key not in parameters]:
        if _NUMPY_KEYWORDS.get(key) in parameters:
            kwargs[_NUMPY_KEYWORDS[key]] = kwargs.pop(key)
    while len(args) < declaration.positional and parameters[len(args)] in kwargs:
        args += (kwargs.pop(parameters[len(args)]),)
    return args


def _function(declaration: Declaration) -> Body:
    takes_tensor, view, name = declaration.takes_tensor, declaration.view, declaration.name

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            if "out" in kwargs:
                out = kwargs.pop("out")
                return call(*args, **kwargs) if out is None else _into(out, call(*args, **kwargs), name)
            args = _normalised(declaration, args, kwargs)
        if state.special:
            return modes.run(declaration, call, plain, args, kwargs)
        return plain(args, kwargs)

    def plain(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if takes_tensor and args and not isinstance(args[0], Tensor):
            tensor_argument(args[0], name)
        result = declaration.run(*args, **kwargs)
        return result if view else _finished(declaration, result, args, kwargs)

    return call


def _owned(result: Tensor, inputs: list[Tensor]) -> Tensor:
    """A result that shares nothing with the inputs, and is no view of some temporary."""
    memory = result._memory
    for tensor in inputs:
        if tensor is result or (memory is not None and tensor._memory is memory):
            return copy(result)
    if not is_dense(result):
        return copy(result)
    if result._base is not None or result._borrowed:
        result._base = result._route = None
        result._borrowed = False
        memory.aliases = None
    return result


def _finished(declaration: Declaration, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    inputs = tensors_in((*args, *kwargs.values()) if kwargs else args)
    if isinstance(result, Tensor):
        result = _owned(result, inputs)
        results = [result] if result.requires_grad else []
    else:
        result = map_tensors(result, lambda tensor: _owned(tensor, inputs))
        results = [tensor for tensor in tensors_in([result]) if tensor.requires_grad]
    if results and not results[0].is_leaf:
        if declaration.saves is None:
            saved, reread = [], inputs + results
        elif declaration.saves is CROSSWISE:
            pair = inputs[:2]
            saved, reread = [x for x, y in zip(pair, reversed(pair)) if y.requires_grad and len(pair) == 2], []
        else:
            named = {**dict(zip(declaration.parameters, args)), **kwargs, "result": results}
            saved, reread = (tensors_in(map(named.get, names)) for names in (declaration.saves, declaration.rereads))
        history.record(declaration.name, results, inputs, saved, reread)
    return result


def _fitted(value: Tensor, target: Tensor) -> Tensor:
    if value.dtype is target.dtype:
        return value
    if not dtypes.can_cast(value.dtype, target.dtype):
        raise RuntimeError(f"result type {value.dtype} can't be cast to the desired output type {target.dtype}")
    return value.to(target.dtype)


def _into(out: Any, result: Any, name: str) -> Any:
    if not isinstance(result, Tensor):
        filled = [_into(target, value, name) for target, value in zip(out, result, strict=True)]
        return type(result)(*filled) if hasattr(result, "_fields") else tuple(filled)
    if needs_grad(result, out):
        raise RuntimeError(
            f"{name}(): functions with out=... arguments don't support automatic differentiation, "
            "but one of the arguments requires grad."
        )
    result = _fitted(result, tensor_argument(out, name))
    if out.shape != result.shape:
        out.resize_(result.shape)
    write(out, beside(result, out))
    modes.settle([out])
    return out


def update(target: Tensor, compute: Body, *args: Any, **kwargs: Any) -> Tensor:
    """The in-place form of compute(target, ...)."""
    check_writable(target)
    source = target
    if engine.is_grad_enabled() and needs_grad(target, *tensors_in((*args, *kwargs.values()))) and is_shared(target):
        source = target.clone()  # the op may save its input, which is about to be overwritten
        args = tuple(source if argument is target else argument for argument in args)
    result = compute(source, *args, **kwargs)
    if result.shape != target.shape:
        raise RuntimeError(
            f"output with shape {list(target.shape)} doesn't match the broadcast shape {list(result.shape)}"
        )
    if result is not target:
        producer = result._history
        write(target, _fitted(result, target), fresh=result._base is None and not result._borrowed)
        if producer is not None and result.dtype is not target.dtype:
            producer[history.CLOCK] = state.clock
        modes.settle([target])
    return target


def _in_place(declaration: Declaration, call: Body) -> Body:
    def call_in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if input.is_sparse:
            return input._become(call(input, *args, **kwargs))
        return update(input, call, *args, **kwargs)

    return call_in_place


def add_operators(name: str, call: Body, in_place: Body | None = None) -> None:
    def accepts(other: Any) -> bool:
        if not isinstance(other, _OPERANDS):
            reject_real_torch(other)
            return False
        return True

    def forward(self: Tensor, other: Any) -> Any:
        return call(self, other) if accepts(other) else NotImplemented

    def reflected(self: Tensor, other: Any) -> Any:
        return call(other, self) if accepts(other) else NotImplemented

    def augmented(self: Tensor, other: Any) -> Any:
        return in_place(self, other) if in_place and accepts(other) else NotImplemented

    forms = {f"__{name}__": forward}
    if name not in ("eq", "ne", "lt", "le", "gt", "ge"):
        forms |= {f"__r{name}__": reflected, f"__i{name}__": augmented}
    for dunder, form in forms.items():
        form.__name__ = form.__qualname__ = dunder
        setattr(Tensor, dunder, form)
