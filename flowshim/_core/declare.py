"""An op is declared once. Its function, method, in-place form, operators and `out=` all come from that."""

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .. import _native
from .._native import binding
from . import layouts, modes
from .dispatch import SELF_FIRST, entry_point, in_place_entry_point, operators, overridable, update
from .promotion import Body, Promote
from .records import CROSSWISE, Declaration, EndsInView, Viewed
from .state import context
from .tensor import Tensor

__all__ = [
    "CROSSWISE", "DECLARATIONS", "FUNCTIONAL", "LINALG", "PUBLIC", "SPECIAL", "TORCH", "Declaration", "F", "linalg",
    "method", "op", "ops", "overridable", "shortcut", "special", "update",
]  # fmt: skip

TORCH, FUNCTIONAL, LINALG, SPECIAL = "torch", "torch.nn.functional", "torch.linalg", "torch.special"
# PyTorch has the in-place forms of these as functions too.
_IN_PLACE_FUNCTIONS = frozenset(
    "abs acos acosh asin asinh atan atanh ceil clamp clamp_max clamp_min clip cos cosh erf erfc exp exp2 expm1 floor "
    "frac log log10 log1p log2 logit nan_to_num neg reciprocal round rsqrt sigmoid sin sinh sqrt square tan tanh "
    "trunc xlogy".split()
)

# Ops call each other through these, so that their files need not import each other.
ops: Any = types.SimpleNamespace()
F: Any = types.SimpleNamespace()
linalg: Any = types.SimpleNamespace()
special: Any = types.SimpleNamespace()
_NAMESPACES = {TORCH: ops, FUNCTIONAL: F, LINALG: linalg, SPECIAL: special}

_KERNEL_PREFIXES = {TORCH: "", FUNCTIONAL: "F.", LINALG: "linalg.", SPECIAL: "special.", "torch.Tensor": "Tensor."}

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
    through_views: Viewed = (),
    rereads: tuple[str, ...] | None = None,
    flat_in: tuple[str, ...] = (),
    one_node: bool = False,
    ends_in_view: EndsInView = False,
    repeatable: bool = False,
    layout: layouts.Rule | None = None,
    returns: type | None = None,
    view: bool = False,
    host: bool = False,
    autocast: str | None = None,
    hidden: bool = False,
) -> Callable[[Body], Body]:
    """Declares an op with PyTorch's signature. Its name is the body's, less a closing `_op`.

    also: other names; a dotted one, such as "special.expit", is in another module.
    cast: a rule from promotion.py.
    saves: what PyTorch saves for the backward pass (parameter names, "result"), and so what may not be written to
        before it. None leaves that open. Either way the gradient is right: see autograd/saved.py.
    through_views: of which of them PyTorch saves a view, as of the weight of `linear`; or a function of the inputs.
    rereads: which of them the derivative reads as PyTorch's does; see autograd/guards.py. None means all if the body
        saves just those, or only indices, and otherwise none.
    flat_in: to which of them PyTorch's second derivative sends zeros, where the body's would send nothing.
    one_node: PyTorch records its derivative as one op, so each gradient leads to all that is saved.
    ends_in_view: PyTorch may make the result as a view of a temporary, whose hooks an in-place op then goes round; or
        a function of the inputs.
    repeatable: PyTorch keeps no tensor for it, so a second pass needs no retain_graph. The body keeps only constants.
    layout: a rule from layouts.py. Without one, a pointwise cast gives `pointwise`, and all else is contiguous.
    returns: the named tuple that its kernel gives.
    view: the result may share memory with an input. All other results are made fresh.
    host: computed by NumPy or SciPy.
    autocast: "lower" or "float32". It may differ by device type: "cuda float32", "cpu lower, cuda widest". "widest" is
        float32 if any argument is, and "refused" raises.
    hidden: not part of the public API.

    If the plugin has a kernel of the op's name, it is given this record, and answers the calls that it can.
    """

    def declare(body: Body) -> Body:
        code = inspect.unwrap(body).__code__
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        run = cast(body) if cast else body
        declaration = Declaration(
            name=name or body.__name__.removesuffix("_op"),
            module=module,
            body=body,
            parameters=parameters,
            run=_repeatable(run) if repeatable else run,
            saves=saves,
            through_views=through_views,
            rereads=rereads,
            flat_in=flat_in,
            one_node=one_node,
            ends_in_view=ends_in_view,
            layout=layout
            or (layouts.pointwise_of(cast.count) if isinstance(cast, Promote) and cast.pointwise else None),
            returns=returns,
            cast=cast,
            view=view,
            host=host,
            autocast=autocast,
            positional=code.co_argcount,
            takes_tensor=bool(parameters)
            and body.__annotations__.get(parameters[0]) in (Tensor, "Tensor")
            and not isinstance(cast, Promote),
        )
        DECLARATIONS.append(declaration)
        call = _named(entry_point(declaration), body, declaration.name, module)
        call._declaration = declaration  # type: ignore[attr-defined]
        in_place = _named(in_place_entry_point(call), body, declaration.name + "_", module) if inplace else None
        _attach_with_body(declaration, call)
        if in_place is not None:
            _attach(in_place, _in_place_binding(declaration))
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


def _repeatable(body: Body) -> Body:
    def run(*args: object, **kwargs: object) -> object:
        with context.changed(is_repeatable=True):
            return body(*args, **kwargs)

    return run


def _entry_name(declaration: Declaration, name: str) -> str | None:
    entry = _KERNEL_PREFIXES.get(declaration.module, declaration.module) + name
    return entry if entry in _native.ENTRIES else None


def _binding(declaration: Declaration, name: str, is_reflected: bool = False) -> binding.Binding | None:
    if (entry := _entry_name(declaration, name)) is None:
        return None
    saves = declaration.parameters[:2] if declaration.saves is CROSSWISE else declaration.saves
    bound = binding.bind(
        entry, _native.ENTRIES[entry], declaration.signature, declaration, declaration.returns, saves,
        declaration.layout is not None, declaration.rereads, is_reflected,
    )  # fmt: skip
    return replace(bound, is_autocast=modes.is_autocast_on_cpu(declaration.autocast))


def _in_place_binding(declaration: Declaration) -> binding.Binding | None:
    """An entry of its own, or else that of the op, whose result the plugin then writes."""
    plain = _binding(declaration, declaration.name)
    return _binding(declaration, declaration.name + "_") or (plain and replace(plain, writes=True))


def _attach(function: Body, bound: binding.Binding | None) -> None:
    if bound is not None:
        _native.attach(function, bound)


def _attach_with_body(declaration: Declaration, call: Body) -> None:
    bound, layout = _binding(declaration, declaration.name), declaration.layout
    if _native.plugin is None or callable(declaration.ends_in_view) or declaration.parameters[:1] == ("data",):
        return _attach(call, bound)
    body = binding.Body(
        by_position=declaration.parameters[: declaration.positional],
        is_view=declaration.view,
        takes_tensor=declaration.takes_tensor,
        ends_in_view=bool(declaration.ends_in_view),
        has_flats=bool(declaration.flat_in or declaration.one_node),
        keeps_usual_strides=layout is None or layout in layouts.KEEP_USUAL_STRIDES,
        has_layout=layout is not None,
    )
    _attach(call, replace(bound or binding.without_entry(declaration), body=body))


def add_operators(name: str, call: Body, in_place: Body | None = None) -> None:
    declaration: Declaration = call._declaration  # type: ignore[attr-defined]
    reflected = f"__r{name}__"
    bindings = {
        f"__{name}__": _binding(declaration, declaration.name),
        f"__i{name}__": in_place and _in_place_binding(declaration),
        reflected: _binding(declaration, reflected) or _binding(declaration, declaration.name, name not in SELF_FIRST),
    }
    for dunder, form in operators(name, call, in_place).items():
        setattr(Tensor, dunder, form)
        _attach(form, bindings[dunder])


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
