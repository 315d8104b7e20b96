"""Literal arguments that flowshim refuses, or follows only in part: devices, dtypes, layouts and options."""

import ast
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..context import File, Use
from ..model import Severity
from ..reach import is_behind_a_check, when
from ..scopes import Position, Scope

_OTHER_DEVICE = re.compile(r"""(mps|xpu|xla|hpu|mtia|hip|npu|ipu|lazy|privateuseone)(:\d+)?""")
_HAS_SUBJECT = re.compile(r"""["'](mps|xpu|xla|hpu|mtia|hip|npu|ipu|lazy|privateuseone)[:"']|\.q[u]?int|float4_""")
_ASKS_FOR_DEVICE = re.compile(r"(?i)mps|xpu|xla|[hnti]pu|mtia|available")
_ABSENT_DTYPES = re.compile(r"torch\.(qu?int\w+|float4_\w+|u?int[1-7]|bits\w+)")
_FACTORY = r"(zeros|empty)_like|(ones|full|rand|randn|randint)(_like)?|eye|arange|linspace|logspace|randperm"
_UNKNOWN = object()


class _Option(NamedTuple):
    function: str  # a pattern, after `torch.`
    keyword: str
    applies: Callable[[object], bool]  # to a literal, to the name of one of torch's constants, or to _UNKNOWN
    severity: Severity
    consequence: str
    advice: str


def _is_true(value: object) -> bool:
    return value is True


def _is_given(value: object) -> bool:
    return value is not None


def _are_several(value: object) -> bool:
    return isinstance(value, (list, tuple)) and len(value) > 1


def _is_not_strided(value: object) -> bool:
    return isinstance(value, str) and value != "torch.strided"


_REFUSED, _PROFILER = "is refused", r"(autograd\.)?profiler\.profile"
_OPTIONS = [
    _Option(_FACTORY, "layout", _is_not_strided, "blocker", _REFUSED, "use sparse_coo_tensor(), or to_sparse()"),
    _Option(r"optim\.\w+", "differentiable", _is_true, "blocker", _REFUSED, "write the update with tensor ops"),
    _Option(r"distributed\.init_process_group", "store", _is_given, "blocker", _REFUSED, "give an init_method"),
    _Option(r"onnx\.export", "custom_translation_table", _is_given, "blocker", _REFUSED, "write the op in Python"),
    _Option(
        r"onnx\.export", "opset_version", lambda value: type(value) is int and not 11 <= value <= 21,
        "blocker", _REFUSED, "give an opset from 11 to 21",
    ),
    _Option(
        r"__future__\.set_\w+_on_conversion", "value", _is_true, "blocker", _REFUSED, "leave this setting out"
    ),
    *(
        _Option(_PROFILER, keyword, _is_true, "warning", "is ignored", "the profiler records only time on the host")
        for keyword in ("profile_memory", "with_stack")
    ),
    _Option(
        r"nn\.(parallel\.)?DataParallel", "device_ids", _are_several,
        "warning", "uses only the first of these GPUs", "use DistributedDataParallel, with a process for each GPU",
    ),
    _Option(
        r"(func\.)?vmap", "randomness", lambda value: value == "different",
        "note", "may draw other numbers than PyTorch", "they have the right distribution all the same",
    ),
]  # fmt: skip
_KEYWORDS = {option.keyword for option in _OPTIONS}
_POSITIONS = {"value": 0, "device_ids": 1}


def apply(file: File) -> None:
    if file.target != "flowshim":
        return
    for use in file.torch_uses:
        call = use.reference.call
        if call and (call.keywords or "DataParallel" in use.name or "__future__" in use.name):
            _judge_options(file, use, call)
    if file.torch_uses and _HAS_SUBJECT.search(file.source.text):
        for call, scope, position in _calls(file):
            _judge_place_and_type(file, call, scope, position)


def _judge_options(file: File, use: Use, call: ast.Call) -> None:
    given = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg in _KEYWORDS}
    given |= {name: call.args[index] for name, index in _POSITIONS.items() if index < len(call.args)}
    for option in _OPTIONS:
        node = given.get(option.keyword)
        if node and re.fullmatch(option.function, use.name.removeprefix("torch.")):
            if option.applies(_value(file, node, use.reference.scope)):
                doubtful = use.position.guarded or not use.certain or is_behind_a_check(use.position, call)
                severity = "warning" if doubtful and option.severity == "blocker" else option.severity
                message = f"{use.name} with {option.keyword}={ast.unparse(node)[:60]} {option.consequence}"
                file.report(use.node, severity, message, option.advice)


def _calls(file: File) -> Iterator[tuple[ast.Call, Scope, Position]]:
    """Those that may put a tensor somewhere."""
    for use in file.torch_uses:
        if use.reference.call and not use.reference.fstring and use.name not in ("torch.device", "torch.iinfo"):
            yield use.reference.call, use.reference.scope, use.position
    for method in file.names.methods:
        if not method.fstring and (method.node.attr in ("to", "type") or method.node.attr.startswith("new_")):
            yield method.call, method.scope, method.position


def _judge_place_and_type(file: File, call: ast.Call, scope: Scope, position: Position) -> None:
    moves = getattr(call.func, "attr", None) in ("to", "type", "set_default_device")
    keywords = (keyword.value for keyword in call.keywords if keyword.arg in ("device", "dtype", "map_location"))
    for node in (*call.args[: 2 * moves], *keywords):
        value = _value(file, node, scope)
        if not isinstance(value, str) or when(position) == "never":
            continue
        if _OTHER_DEVICE.fullmatch(value) and not is_behind_a_check(position, node, _ASKS_FOR_DEVICE):
            message, advice = f"the device {value!r} is refused", "OneFlow computes on 'cpu' and 'cuda'"
        elif _ABSENT_DTYPES.fullmatch(value):
            message, advice = f"a tensor of {value} is refused", "OneFlow has no such dtype; use a wider one"
        else:
            continue
        file.report(node, "warning" if position.guarded else "blocker", message, advice)
        file.settled.add(node)


def _value(file: File, node: ast.expr, scope: Scope, depth: int = 3) -> object:
    """Also through `torch.device(...)`, and through a name that is given only one value."""
    if isinstance(node, ast.Call) and node.args:
        meaning = file.resolver.expression(node.func, scope)
        return _value(file, node.args[0], scope, depth) if meaning and meaning.name == "torch.device" else _UNKNOWN
    if (meaning := file.resolver.expression(node, scope)) and meaning.name.startswith("torch."):
        return meaning.name
    if isinstance(node, ast.Name) and depth:
        bindings = file.resolver.bindings(node.id, scope, None)[0]
        for only in bindings if len(bindings) == 1 else ():
            if only.unconditional and not only.annotation and isinstance(only.value, ast.expr):
                return _value(file, only.value, only.scope, depth - 1)
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return _UNKNOWN
