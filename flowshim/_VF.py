"""torch._VF: the functions of the root module, as PyTorch's own Python code and its pickles reach them."""

import sys


def __getattr__(name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(sys.modules["flowshim"], name)


class _Forwarding(type):
    def __getattr__(cls, name: str) -> object:
        return __getattr__(name)


class _Functions(metaclass=_Forwarding):
    pass
