"""Building a module without initialising it."""

import inspect
from typing import Any

import flowshim as fs


def skip_init(module_cls: Any, *args: Any, **kwargs: Any) -> Any:
    """The module is built on the meta device, so nothing is drawn."""
    if not issubclass(module_cls, fs.nn.Module):
        raise RuntimeError(f"Expected a Module; got {module_cls}")
    if "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError("Module must support a 'device' arg to skip initialization")
    device = kwargs.pop("device", "cpu")
    return module_cls(*args, **kwargs, device="meta").to_empty(device=device)
