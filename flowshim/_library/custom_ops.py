"""custom_op: a Python function as an op, which autograd does not look into."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from .._core import dtypes
from .._core.errors import require
from .._core.grad_mode import no_grad
from .._core.memory import memory_of
from .._core.tensor import Tensor
from .._core.transforms import Function, leaves_of
from . import keys, operators
from .derivatives import autocast_kernel, autograd_kernel
from .infer_schema import infer_schema
from .registration import Library

DeviceTypes = str | Sequence[str] | None
DEFINITIONS: dict[str, "CustomOpDef"] = {}


def keys_for(device_types: DeviceTypes) -> list[str]:
    given = [device_types] if device_types is None or isinstance(device_types, str) else device_types
    return ["CompositeExplicitAutograd" if each in (None, "default") else keys.key_for(str(each)) for each in given]


def _memories(value: object) -> list[int]:
    return [id(memory_of(leaf)) for leaf in leaves_of(value) if isinstance(leaf, Tensor) and not leaf.is_sparse]


class CustomOpDef:
    _lib: Library

    def __init__(self, namespace: str, name: str, schema: str, fn: Function, tags: Sequence[object] | None = None):
        self._namespace, self._name, self._schema, self._init_fn = namespace, name, schema, fn
        self._qualname = f"{namespace}::{name}"
        if earlier := DEFINITIONS.get(self._qualname):  # as when a notebook's cell is run again
            earlier._lib._destroy()
        self._lib = Library(namespace, "FRAGMENT")
        self._lib.define(name + schema, tags=tags or ())
        overload = operators.find(self._qualname)
        assert overload is not None
        self._opoverload = overload
        self._backend_fns: dict[str, Function] = {}
        self._disabled: set[str] = set()
        self._abstract_fn: Function | None = None
        self._lib.impl(name, autograd_kernel(overload, None, None), "Autograd")
        self._lib.impl(name, self._run_fake, "Meta")
        DEFINITIONS[self._qualname] = self

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._qualname})>"

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._opoverload(*args, **kwargs)

    def _run_kernel(self, key: str, /, *args: object, **kwargs: object) -> object:
        with no_grad():
            result = self._backend_fns["CompositeExplicitAutograd" if key in self._disabled else key](*args, **kwargs)
        returned = _memories(result)
        may_alias = any(each.alias_info for each in self._opoverload._schema.returns)
        require(
            may_alias or len(set(returned) - set(_memories((args, kwargs)))) == len(returned),
            f"{self._qualname}: The output of this custom operator must not also be an input to it, and may not "
            "alias any inputs or other returns. Return a clone instead",
        )
        return result

    def _run_fake(self, *args: object, **kwargs: object) -> object:
        if self._abstract_fn is not None:
            return self._abstract_fn(*args, **kwargs)
        require(not self._opoverload._schema.returns, f"There was no fake impl registered for {self}")
        return None

    def register_kernel(self, device_types: DeviceTypes, fn: Function | None = None, /) -> Function:
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        for key in keys_for(device_types):
            self._backend_fns[key] = fn
            self._lib.impl(self._name, functools.partial(self._run_kernel, key), key)
        return fn

    @contextlib.contextmanager
    def set_kernel_enabled(self, device_type: str, enabled: bool = True) -> Iterator[None]:
        before, key = self._disabled, keys.key_for(device_type)
        self._disabled = before - {key} if enabled else before | {key}
        try:
            yield
        finally:
            self._disabled = before

    def register_fake(self, fn: Function, /) -> Function:
        self._abstract_fn = fn
        return fn

    def register_autograd(self, backward: Function, /, *, setup_context: Function | None = None) -> None:
        add_autograd(self._lib, self._opoverload, backward, setup_context)

    def register_autocast(self, device_type: str, cast_inputs: dtypes.DType) -> None:
        add_autocast(self._lib, self._opoverload, device_type, cast_inputs)

    def register_vmap(self, func: Function | None = None) -> Function:
        """vmap calls the op once for each sample, which needs no rule."""
        return self.register_vmap if func is None else func

    def register_torch_dispatch(self, torch_dispatch_class: type, fn: Function | None = None, /) -> Function:
        """No __torch_dispatch__ is ever called."""
        return self.register_vmap(fn)

    def register_effect(self, effect: object) -> None:
        """Nothing reorders or drops calls."""


def add_autograd(lib: Library, op: operators.OpOverload, backward: Function, setup_context: Function | None) -> None:
    require(
        not op._schema.is_mutable,
        f"Cannot register autograd formula for non-functional operator {op} with schema {op._schema}",
    )
    lib.impl(op, autograd_kernel(op, backward, setup_context), "Autograd")


def add_autocast(lib: Library, op: operators.OpOverload, device_type: str, dtype: dtypes.DType) -> None:
    require(isinstance(device_type, str), f"Expected `device_type` of type `str`, got: {device_type!r}", ValueError)
    lib.impl(op, autocast_kernel(op, device_type, dtype), f"Autocast{keys.key_for(device_type)}")


def split_name(qualname: str) -> tuple[str, str]:
    namespace, separator, name = qualname.partition("::")
    require(separator, f'Expected a name of the form "namespace::name", but got {qualname!r}', ValueError)
    return namespace, name


def custom_op(
    name: str,
    fn: Function | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: DeviceTypes = None,
    schema: str | None = None,
    tags: Sequence[object] | None = None,
) -> CustomOpDef | Callable[[Function], CustomOpDef]:
    def define(fn: Function) -> CustomOpDef:
        made = CustomOpDef(*split_name(name), schema or infer_schema(fn, mutates_args=mutates_args), fn, tags)
        written = {argument.name for argument in made._opoverload._schema.arguments if argument.is_write}
        require(
            schema is None or mutates_args == "unknown" or written == set(mutates_args),
            f"Attempted to create a custom op with `mutates_args={mutates_args}` and `schema={schema}`. "
            f"The schema suggests that the op mutates {written}",
            ValueError,
        )
        made.register_kernel(device_types, fn)
        return made

    return define if fn is None else define(fn)
