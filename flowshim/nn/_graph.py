"""Makes flowshim's modules behave inside oneflow.nn.Graph as they do outside.

A graph runs each forward with a proxy for `self`. OneFlow's proxy skips hooks, and knows nothing of properties, of
super(), or of containers other than its own.
"""

import functools
from typing import Any

from flowshim._backend import flow
from flowshim.nn.modules._hooks import call_with_hooks
from flowshim.nn.modules.module import Module

_proxy = flow.nn.graph.proxy
_StockProxy: Any = _proxy.ProxyModule
_stock_proxy_class = _proxy.get_proxy_cls


class _ModuleProxy(_StockProxy):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Lets isinstance and super() see the module's class."""
        origin = self.__dict__.get("_oneflow_internal_origin__")
        return type(self) if origin is None else type(origin)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__class__, name, None)
        return member.__get__(self) if isinstance(member, property) else super().__getattr__(name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call_with_hooks(self, super().__call__, args, kwargs)


@functools.cache
def _proxy_class(kind: type) -> type:
    special = ("__len__", "__iter__", "__getitem__", "__contains__")
    return type("ProxyModule", (_ModuleProxy,), {name: getattr(kind, name) for name in special if hasattr(kind, name)})


def _get_proxy_cls(item: Any) -> Any:
    if item is None:  # a child that was set to None
        return lambda *unused: None
    kind: Any = type(item)
    return _proxy_class(kind) if isinstance(item, Module) else _stock_proxy_class(item)


def install() -> None:
    _proxy.get_proxy_cls = flow.nn.graph.graph.get_proxy_cls = _get_proxy_cls
