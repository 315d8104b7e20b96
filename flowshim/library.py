"""torch.library: ops that are written in Python."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from ._core import dtypes, errors, transforms
from ._library import custom_ops, operators, registration
from ._library.custom_ops import CustomOpDef, custom_op
from ._library.infer_schema import infer_schema
from ._library.operators import fallthrough_kernel
from ._library.registration import Library

__all__ = [
    "CustomOpDef", "Library", "custom_op", "define", "fallthrough_kernel", "impl", "impl_abstract", "infer_schema",
    "register_autocast", "register_autograd", "register_fake", "register_kernel", "register_torch_dispatch",
    "register_vmap", "triton_op", "wrap_triton",
]  # fmt: skip

_Op = str | operators.OpOverload | CustomOpDef
_Function = transforms.Function


def _name_of(op: _Op) -> str:
    errors.require(isinstance(op, _Op), f"expected an op or its name, but got {type(op)}", ValueError)  # type: ignore[arg-type]
    return op if isinstance(op, str) else op._qualname if isinstance(op, CustomOpDef) else op.name()


def _library_for(name: str, lib: Library | None) -> Library:
    return lib or registration.lasting(custom_ops.split_name(name)[0])


def _defined(op: _Op) -> operators.OpOverload:
    found = operators.find(_name_of(op))
    if found is None:
        raise AttributeError(f"operator {op} does not exist")
    return found


def define(
    qualname: str | Library, schema: str, *, lib: Library | None = None, tags: Sequence[object] = ()
) -> _Function | None:
    if isinstance(qualname, Library):  # the older form, a decorator
        return impl(qualname, qualname.define(schema))
    errors.require(schema.startswith("("), f'expected a schema like "(Tensor x) -> Tensor", got {schema!r}', ValueError)
    _library_for(qualname, lib).define(qualname + schema, tags=tags)
    return None


def impl(
    qualname: str | Library,
    types: str | Sequence[str],
    func: _Function | str | None = None,
    *,
    lib: Library | None = None,
    dispatch_key: str = "",
) -> _Function:
    def register(kernel: _Function) -> _Function:
        if isinstance(qualname, Library):  # the older form: a library, a name and a key
            qualname.impl(str(types), kernel, func if isinstance(func, str) else dispatch_key)
        else:
            for key in custom_ops.keys_for(types):
                _library_for(qualname, lib).impl(qualname, kernel, key)
        return kernel

    return register(func) if callable(func) else register


def register_kernel(
    op: _Op, device_types: custom_ops.DeviceTypes, func: _Function | None = None, /, *, lib: Library | None = None
) -> _Function:
    if definition := custom_ops.DEFINITIONS.get(_name_of(op)):
        return definition.register_kernel(device_types, func)
    return impl(_name_of(op), device_types or "default", func, lib=lib)


def register_fake(
    op: _Op,
    func: _Function | None = None,
    /,
    *,
    lib: Library | None = None,
    _stacklevel: int = 1,
    allow_override: bool = True,
) -> _Function:
    """It is the op's kernel on the meta device. The op need not exist: it may be of a compiled extension."""
    if func is None:
        return functools.partial(register_fake, op, lib=lib)
    if definition := custom_ops.DEFINITIONS.get(_name_of(op)):
        return definition.register_fake(func)
    return impl(_name_of(op), "Meta", func, lib=lib)


def impl_abstract(
    qualname: str, func: _Function | None = None, *, lib: Library | None = None, _stacklevel: int = 1
) -> _Function:
    return register_fake(qualname, func, lib=lib)


def register_autograd(
    op: _Op, backward: _Function, /, *, setup_context: _Function | None = None, lib: Library | None = None
) -> None:
    definition = custom_ops.DEFINITIONS.get(_name_of(op))
    owner = definition._lib if definition else _library_for(_name_of(op), lib)
    custom_ops.add_autograd(owner, _defined(op), backward, setup_context)


def register_autocast(op: _Op, device_type: str, cast_inputs: dtypes.DType, /, *, lib: Library | None = None) -> None:
    definition = custom_ops.DEFINITIONS.get(_name_of(op))
    owner = definition._lib if definition else _library_for(_name_of(op), lib)
    custom_ops.add_autocast(owner, _defined(op), device_type, cast_inputs)


def register_vmap(op: _Op, func: _Function | None = None, /, *, lib: Library | None = None) -> _Function:
    """vmap calls the op once for each sample, which needs no rule."""
    return functools.partial(register_vmap, op) if func is None else func


def register_torch_dispatch(
    op: _Op, torch_dispatch_class: type, func: _Function | None = None, /, *, lib: Library | None = None
) -> _Function:
    """No __torch_dispatch__ is ever called."""
    return register_vmap(op, func)


def triton_op(
    name: str, fn: _Function | None = None, /, *, mutates_args: str | Sequence[str], schema: str | None = None
) -> object:
    return custom_op(name, fn, mutates_args=mutates_args, schema=schema)


def wrap_triton(triton_kernel: object, /) -> object:
    errors.refuse("torch.library.wrap_triton", "Triton launches its kernels through PyTorch")


@contextlib.contextmanager
def _scoped_library(ns: str, kind: str, dispatch_key: str = "") -> Iterator[Library]:
    with Library(ns, kind, dispatch_key) as library:
        yield library
