"""Calls that OneFlow spells otherwise. Each new spelling means the same in PyTorch."""

import ast
import re

from ..context import File, Use
from ..model import Edit


def _names(module: str, names: str) -> set[str]:
    return {f"{module}.{name}" for name in names.split()}


# OneFlow has another name for the first parameter of these.
_FIRST_BY_POSITION = _names(
    "torch.nn.functional",
    """adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d celu elu fold gelu hardshrink hardswish hardtanh
    leaky_relu log_softmax logsigmoid mish prelu relu selu sigmoid silu softmax softplus softshrink softsign tanh
    threshold unfold upsample""",
) | _names(
    "torch",
    """abs acos acosh all any argmax argmin asin asinh atan atanh ceil chunk cos cosh diag diagonal erf erfc erfinv
    exp expm1 flatten flip floor inverse lgamma log log10 log1p log2 logsumexp mean multinomial neg prod reciprocal
    relu round rsqrt sigmoid sign sin sinh softmax sqrt square squeeze std sum tan tanh tril triu unbind var""",
)
# flowshim has PyTorch's aliases; plain OneFlow does not.
_ALIASES = {
    "torch.absolute": "abs",
    "torch.arctan2": "atan2",
    "torch.concatenate": "cat",
    "torch.divide": "div",
    "torch.fix": "trunc",
    "torch.less": "lt",
    "torch.less_equal": "le",
    "torch.moveaxis": "movedim",
    "torch.multiply": "mul",
    "torch.subtract": "sub",
    "torch.true_divide": "div",
    **{f"torch.nn.init.{name}": f"{name}_" for name in "uniform normal constant eye orthogonal".split()},
    **{f"torch.nn.init.{a}_{b}": f"{a}_{b}_" for a in ("xavier", "kaiming") for b in ("uniform", "normal")},
    "torch.nn.utils.clip_grad_norm": "clip_grad_norm_",
}
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def apply(file: File) -> None:
    for use in file.torch_uses:
        if call := use.editable_call:
            _pass_first_by_position(file, use, call)
            if file.target == "oneflow":
                _use_plain_names(file, use, call)


def _pass_first_by_position(file: File, use: Use, call: ast.Call) -> None:
    if call.args or not call.keywords:
        return
    names = ("input", "tensors") if file.target == "oneflow" else ("input",) if use.name in _FIRST_BY_POSITION else ()
    keyword = next((keyword for keyword in call.keywords if keyword.arg in names), None)
    is_first = use.name in _FIRST_BY_POSITION or use.name in ("torch.cat", "torch.stack", "torch.concatenate")
    if keyword is None or not is_first:
        return
    start, end = file.source.span(keyword)
    label = re.compile(r"\w+\s*=[ \t]*").match(file.source.text, start)
    if label is None:
        return
    edits = [Edit(start, label.end(), "")]
    if keyword is not call.keywords[0]:
        # Moving it is safe only past constants, and only if no comment or other edit would have to move along.
        first, previous = file.source.span(call.keywords[0])[0], call.keywords[call.keywords.index(keyword) - 1]
        passed = call.keywords[: call.keywords.index(keyword)]
        if "#" in file.source.text[first:end] or any(isinstance(n, ast.Call) for k in passed for n in ast.walk(k)):
            return
        if file.target == "oneflow" and any(k.arg in _NUMPY_KEYWORDS for k in passed):
            return
        others = file.source.text[first : file.source.span(previous)[1]]
        edits = [Edit(first, label.end(), ""), Edit(end, end, f", {others}")]
    file.change(keyword, f"{use.name}({keyword.arg}=x) -> {use.name.rpartition('.')[2]}(x)", *edits)


def _use_plain_names(file: File, use: Use, call: ast.Call) -> None:
    module, _, old = use.name.rpartition(".")
    if use.name in _ALIASES and use.reference.attributes[-1:] == (old,):
        end = file.source.span(call.func)[1]
        if file.change(call.func, f"{use.name} -> {_ALIASES[use.name]}", Edit(end - len(old), end, _ALIASES[use.name])):
            file.settled.add(call.func)
    for keyword in call.keywords:
        if keyword.arg in _NUMPY_KEYWORDS and module == "torch" and old not in ("swapaxes", "unbind_copy"):
            start, new = file.source.span(keyword)[0], _NUMPY_KEYWORDS[keyword.arg]
            file.change(keyword, f"{keyword.arg}= -> {new}=", Edit(start, start + len(keyword.arg), new))
