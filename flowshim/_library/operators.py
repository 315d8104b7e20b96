"""The objects under torch.ops, and how a call of one finds its kernel."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from .._backend import flow
from .._core import modes
from .._core.errors import refuse
from .._core.state import context
from .._core.tensor import Tensor
from .._core.transforms import Function, Transform, leaves_of
from . import keys
from .schema import FunctionSchema

COMPILED = "compiled PyTorch extensions cannot run on OneFlow"
_FOR_ALL_DEVICES = ("CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
# Qualified name, with any overload -> key -> kernels, the one in force last. They may come before the definition.
KERNELS: dict[str, dict[str, list[Function]]] = {}
NAMESPACES: dict[str, "_OpNamespace"] = {}


def fallthrough_kernel() -> None:
    raise NotImplementedError("fallthrough_kernel() stands for no kernel, and is not to be called")


def _device_type(values: object) -> str:
    leaves = leaves_of(values)
    found = {leaf.device.type for leaf in leaves if isinstance(leaf, Tensor)}
    found = found or {leaf.type for leaf in leaves if isinstance(leaf, flow.device)}
    return next((kind for kind in ("meta", "cuda") if kind in found), "cpu")


class OperatorBase:
    __name__: str

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        special, active = modes.overriding((*args, *kwargs.values())), context.function_modes
        special = [x for x in special if not modes.is_stand_in(x) or hasattr(type(x), "_answer_as_stand_in")]
        is_seen_in_parts = self._is_aten and bool(active) and isinstance(active[-1], Transform)
        if (special or active) and not is_seen_in_parts:
            return modes.dispatch(self, special, args, kwargs)
        return self._run(args, kwargs)

    @property
    def _is_aten(self) -> bool:
        return str(self).startswith("aten.")

    def _run(self, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        raise NotImplementedError

    def py_impl(self, key: object) -> Callable[[Function], Function]:
        """Only PyTorch's compiler calls such kernels."""
        return lambda kernel: kernel

    def py_functionalize_impl(self, kernel: Function) -> Function:
        return kernel

    def __deepcopy__(self, memo: object = None) -> "OperatorBase":
        return self


class OpOverload(OperatorBase):
    def __init__(self, packet: "OpOverloadPacket", schema: FunctionSchema, tags: Sequence[object] = ()) -> None:
        self._schema, self.tags = schema, list(tags)
        self.overloadpacket = self._overloadpacket = packet
        self.namespace, _, self._opname = schema.name.partition("::")
        self._overloadname = schema.overload_name or "default"
        self._name = schema.name + ("." + schema.overload_name if schema.overload_name else "")
        self.__name__ = self.__qualname__ = f"{self._opname}.{self._overloadname}"
        self.is_view = any(each.alias_info is not None and not each.is_write for each in schema.arguments)

    def name(self) -> str:
        return self._name

    def __str__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __repr__(self) -> str:
        return f"<OpOverload(op='{self.namespace}.{self._opname}', overload='{self._overloadname}')>"

    def has_kernel_for_dispatch_key(self, key: object) -> bool:
        return self.kernel(getattr(key, "name", str(key))) is not None

    def kernel(self, *candidates: str) -> Function | None:
        registered = KERNELS.get(self._name, {})
        found = next((registered[key][-1] for key in candidates if registered.get(key)), None)
        return None if found is fallthrough_kernel else found

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        return self._schema.bind(args, kwargs)

    def _run(self, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        return self.run_bound(self.bind(args, kwargs))

    def redispatch(self, keyset: keys.DispatchKeySet, /, *args: object, **kwargs: object) -> object:
        return self.run_bound(self.bind(args, kwargs), keyset)

    def run_bound(self, bound: dict[str, object], allowed: keys.DispatchKeySet = keys.ALL_KEYS) -> object:
        args, kwargs = self._schema.completed(bound)
        device = _device_type(bound)
        backend, open_keys = keys.key_for(device), allowed.names - keys.excluded.names
        kernel = None
        if device in context.autocast and f"Autocast{backend}" in open_keys:
            kernel = self.kernel(f"Autocast{backend}")
        if kernel is None and f"Autograd{backend}" in open_keys and not context.inference:
            kernel = self.kernel(f"Autograd{backend}", "Autograd")
        kernel = kernel or self.kernel(backend, *_FOR_ALL_DEVICES)
        if kernel is None:
            raise NotImplementedError(f"Could not run '{self._name}' with arguments from the '{backend}' backend")
        result = kernel(*args, **kwargs)
        return tuple(result) if len(self._schema.returns) > 1 and isinstance(result, list) else result


class OpOverloadPacket(OperatorBase):
    def __init__(self, qualified_name: str) -> None:
        self._qualified_op_name, self.__name__ = qualified_name, qualified_name.partition("::")[2]
        self.__qualname__ = self.__name__
        self._overloads: dict[str, OpOverload] = {}

    def __getattr__(self, name: str) -> OpOverload:
        if name not in vars(self).get("_overloads", ()):
            raise AttributeError(f"The underlying op of '{self}' has no overload name '{name}'")
        return self._overloads[name]

    def overloads(self) -> list[str]:
        return list(self._overloads)

    def op_overloads(self) -> list[OpOverload]:
        return list(self._overloads.values())

    def __iter__(self) -> Iterator[str]:
        return iter(self._overloads)

    @property
    def _schemas(self) -> dict[str, FunctionSchema]:
        return {each._schema.overload_name: each._schema for each in self._overloads.values()}

    def __str__(self) -> str:
        return self._qualified_op_name.replace("::", ".")

    def __repr__(self) -> str:
        return f"<OpOverloadPacket(op='{self}')>"

    def _run(self, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        problems = []
        for overload in self._overloads.values():
            try:
                bound = overload.bind(args, kwargs)
            except RuntimeError as problem:
                problems.append(str(problem))
            else:
                return overload.run_bound(bound)
        heading = [f"Overloaded torch operator invoked from Python failed to match any schema of {self}:"]
        raise RuntimeError("\n".join(heading * (len(problems) > 1) + problems))


class _OpNamespace:
    """Its ops are its attributes."""

    def __init__(self, name: str) -> None:
        self._namespace, self.__name__ = name, f"torch.ops.{name}"

    def __getattr__(self, name: str) -> OpOverloadPacket:
        if name == "name":  # unless an op is called so
            return self._namespace  # type: ignore[return-value]
        if not name.startswith("__") or name.endswith("__") and self._namespace == "aten":
            if packet := importlib.import_module(".aten", __package__).packet_named(self._namespace, name):
                return vars(self).setdefault(name, packet)  # type: ignore[no-any-return]
        raise AttributeError(f"'_OpNamespace' '{self._namespace}' object has no attribute '{name}'")

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, value in vars(self).items() if isinstance(value, OpOverloadPacket)])

    def __repr__(self) -> str:
        return f"<module '{self.__name__}' from 'torch.ops'>"


def namespace(name: str) -> _OpNamespace:
    return NAMESPACES.get(name) or NAMESPACES.setdefault(name, _OpNamespace(name))


def find(qualified_name: str) -> OpOverload | None:
    space, _, rest = qualified_name.partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(namespace(space), name, None), overload or "default", None)


def add_overload(schema: FunctionSchema, tags: Sequence[object] = ()) -> OpOverload:
    space, _, name = schema.name.partition("::")
    if space == "aten":
        refuse("defining an op in the namespace aten", "give it a namespace of its own")
    packet = vars(namespace(space)).setdefault(name, OpOverloadPacket(schema.name))
    overload = OpOverload(packet, schema, tags)
    if overload._overloadname in packet._overloads:
        raise RuntimeError(
            f"Tried to register an operator ({schema}) with the same name and overload name multiple times"
        )
    packet._overloads[overload._overloadname] = overload
    return overload


def remove_overload(overload: OpOverload) -> None:
    packet = overload.overloadpacket
    del packet._overloads[overload._overloadname]
    if not packet._overloads:
        del vars(namespace(overload.namespace))[packet.__name__]
