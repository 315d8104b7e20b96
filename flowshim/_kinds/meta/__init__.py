"""The meta device: tensors with a shape and a dtype, and no memory."""

from ..._core import devices
from ..._core.state import context
from ..calls import Call
from . import factories, probing, shapes  # noqa: F401  (they add their rules)
from .tensor import RULES, Meta


def is_concerned(call: Call) -> bool:
    tensors = call.tensors
    if call.wanted == "meta" or any(isinstance(tensor, Meta) for tensor in tensors):
        return True
    named = [call.kwargs.get("device"), *(x for x in call.args[1:] if isinstance(x, (devices.device, str)))]
    if not tensors and named[0] is None and call.name not in ("from_numpy", "frombuffer", "from_dlpack"):
        named.append(context.default_device)
    return any(str(device).partition(":")[0] == "meta" for device in named)


def answer(call: Call) -> object:
    if (rule := RULES.find(call)) is not None:
        return rule(call)
    if call.name.endswith("_") and not call.name.endswith("__"):
        return shapes.written(call)
    return probing.probed(call)
