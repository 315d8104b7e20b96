"""Declares a function or method, and says what an op returns where its annotation cannot."""

import ast
import copy
import typing
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from pathlib import Path

import flowshim
import flowshim.return_types
from flowshim import Tensor

from .spelling import Speller, Verbatim, signature_of

_WRITTEN = ast.parse(Path(__file__).with_name("written.pyi").read_text()).body
_OPERATORS = "add sub mul truediv div floordiv mod pow and or xor lshift rshift matmul".split()
_RETURNS: dict[str, object] = {
    **{f"__{side}{name}__": Tensor for name in _OPERATORS for side in ("", "r")},
    **{f"__i{name}__": Verbatim("Self") for name in _OPERATORS},
    **{f"__{name}__": Tensor for name in "eq ne lt le gt ge pos reversed".split()},
    **dict.fromkeys(["to_dense", "narrow_copy"], Tensor),
    **dict.fromkeys("split unsafe_split tensor_split hsplit vsplit dsplit".split(), tuple[Tensor, ...]),
    **dict.fromkeys(["var_mean", "std_mean"], tuple[Tensor, Tensor]),
    **dict.fromkeys("dim ndimension element_size numel nelement storage_offset __int__ __hash__".split(), int),
    **dict.fromkeys(["is_floating_point", "is_pinned"], bool),
    "__float__": float,
    "numpy": Verbatim("NDArray[Any]"),
}
# An op gives one tensor unless one of these is given.
_FLAGS = frozenset(["return_indices", "as_tuple", "return_inverse", "return_counts"])
_OVERRIDES = ("__eq__", "__ne__")  # object's give bool


def written_imports() -> Iterator[tuple[str, str]]:
    """Each name that written.pyi imports, with a statement that imports it alone."""
    for node in _WRITTEN:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            start = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            yield from ((alias.name, f"{start}import {alias.name}") for alias in node.names)


def written(name: str, as_method: bool = False) -> list[str]:
    """The declarations of that name in written.pyi."""
    nodes = [copy.deepcopy(n) for n in _WRITTEN if isinstance(n, (ast.FunctionDef, ast.ClassDef)) and n.name == name]
    if as_method:
        methods = [node for node in nodes if isinstance(node, ast.FunctionDef)]
        for method in methods:
            method.args.args[0] = ast.arg("self")
        nodes = [*methods]
    return [line for node in nodes for line in ast.unparse(node).splitlines()]


def _with_out(signature: Signature) -> Signature:
    parameters = list(signature.parameters.values())
    if "out" in signature.parameters or any(p.kind is Parameter.VAR_KEYWORD for p in parameters):
        return signature
    kind = Tensor | None if signature.return_annotation is Tensor else typing.Any
    return signature.replace(
        parameters=[*parameters, Parameter("out", Parameter.KEYWORD_ONLY, default=None, annotation=kind)]
    )


def _without_flags(signature: Signature) -> Signature:
    kept, is_after_flag = [], False
    for p in signature.parameters.values():
        is_after_flag |= p.name in _FLAGS
        if p.name not in _FLAGS:
            kept.append(p.replace(kind=max(p.kind, Parameter.KEYWORD_ONLY)) if is_after_flag else p)
    return Signature(kept, return_annotation=Tensor)


def op(speller: Speller, name: str, function: Callable[..., object], as_method: bool = False) -> list[str]:
    """An op, or any method of Tensor."""
    signature = signature_of(function)
    is_vague = signature.return_annotation in (typing.Any, Signature.empty)
    # Tensor.where takes its arguments in another order than the function, and has one kind of result.
    is_annotated_method = as_method and signature.return_annotation is Tensor
    if speller.module == "flowshim" and not is_annotated_method and (lines := written(name, as_method)):
        return lines
    result = "_".join([*speller.module.split(".")[1:], name])
    if is_vague and hasattr(vars(flowshim.return_types).get(result), "_fields"):
        signature = signature.replace(return_annotation=Verbatim(f"flowshim.return_types.{result}"))
    elif is_vague:
        signature = signature.replace(return_annotation=_RETURNS.get(name, typing.Any))
    forms = [signature]
    if is_vague and _FLAGS & signature.parameters.keys() and not name.endswith("_with_indices"):
        forms.insert(0, _without_flags(signature))
    if not as_method and not name.endswith("_"):
        forms = [_with_out(form) for form in forms]
    lines = [speller.of_function(name, form, "self" if as_method else None) for form in forms]
    if name in _OVERRIDES:
        return [f"{line}  # type: ignore[override]" for line in lines]
    return lines if len(lines) == 1 else [part for line in lines for part in ("@overload", line)]
