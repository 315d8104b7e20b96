"""Calling a module with other tensors in place of its own."""

from typing import Any

from flowshim._core.tensor import Tensor

__all__ = ["functional_call"]


def functional_call(
    module: Any,
    parameters_and_buffers: Any,
    args: Any = None,
    kwargs: dict | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    groups = [parameters_and_buffers] if isinstance(parameters_and_buffers, dict) else parameters_and_buffers
    given: dict[str, Tensor] = {name: tensor for group in groups for name, tensor in group.items()}
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    if tie_weights:
        by_identity = {id(own[name]): tensor for name, tensor in given.items() if name in own}
        given = {**{name: by_identity[id(old)] for name, old in own.items() if id(old) in by_identity}, **given}
    if strict and given.keys() != own.keys():
        raise RuntimeError(f"Missing or unexpected key(s): {sorted(given.keys() ^ own.keys())}")
    replaced = []
    try:
        for path, tensor in given.items():
            owner_path, _, name = path.rpartition(".")
            owner = module.get_submodule(owner_path)
            for table in (owner._parameters, owner._buffers, owner.__dict__):
                if name in table:
                    replaced.append((table, name, table[name]))
                    table[name] = tensor
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for table, name, old in reversed(replaced):
            table[name] = old
