"""Errors of flowshim's own, and the two ways in which it raises them."""

import sys
from typing import Any, NoReturn


class Unsupported(NotImplementedError):
    """PyTorch has this, and flowshim cannot do it right."""


class NeedsEmulation(Unsupported):
    """A dtype or device that OneFlow lacks was named. The op's entry point catches this, and asks _kinds."""

    def __init__(self, wanted: object) -> None:
        super().__init__(f"flowshim does not support {wanted} here")
        self.wanted = wanted


class OutOfMemoryError(RuntimeError):
    pass


class LinAlgError(RuntimeError):
    pass


def refuse(name: str, reason: str) -> NoReturn:
    raise Unsupported(f"flowshim does not support {name}: {reason}")


def require(condition: Any, message: str, kind: type[Exception] = RuntimeError) -> None:
    if not condition:
        raise kind(message)


def _is_pytorch_loaded() -> bool:
    """Under the redirect, our own classes name PyTorch's modules."""
    return sys.modules.get("torch") is not sys.modules["flowshim"]


def reject_real_function(function: object) -> None:
    """PyTorch hands its function to our `__torch_function__`, and calling that would only come back here."""
    owner = getattr(function, "__objclass__", function)
    if str(getattr(owner, "__module__", "")).partition(".")[0] == "torch" and _is_pytorch_loaded():
        raise TypeError(
            f"a tensor of flowshim reached real PyTorch's {getattr(function, '__name__', 'function')}, and the two "
            "cannot be mixed. Put `import flowshim.redirect` before whatever imports torch."
        )


def reject_real_torch(value: Any) -> None:
    """Called wherever something that is no tensor arrives in a tensor's place."""
    if hasattr(type(value), "_refuse_as_tensor"):  # a name that is refused explains itself
        value._refuse_as_tensor()
    if any(kind.__module__ == "torch._C" for kind in type(value).__mro__) and _is_pytorch_loaded():
        raise TypeError(
            "a tensor of real PyTorch reached flowshim, and the two cannot be mixed. A library has loaded PyTorch: "
            "put `import flowshim.redirect` before its import, or convert with flowshim.from_numpy(tensor.numpy())."
        )
