"""The functions of the root module that take the arguments of an aten op, and have no other form."""

import flowshim as fs

from .._core.transforms import Function


def __getattr__(name: str) -> Function:
    if name.startswith("__"):
        raise AttributeError(name)
    packet = getattr(fs.ops.aten, name)
    names = [argument.name for argument in next(iter(packet._overloads.values()))._schema.arguments]

    def call(*args: object, **kwargs: object) -> object:
        if "reduction" in names[len(args) :]:
            kwargs.setdefault("reduction", 0)  # PyTorch's binding does not reduce, whatever the schema says
        return packet(*args, **{names[0] if key == "input" else key: value for key, value in kwargs.items()})

    call.__name__ = call.__qualname__ = name
    return globals().setdefault(name, call)  # type: ignore[no-any-return]
