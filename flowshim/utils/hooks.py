"""The handle that registering a hook returns."""

import weakref
from collections import OrderedDict
from typing import Any

__all__ = ["RemovableHandle", "unserializable_hook"]


class RemovableHandle:
    """Takes the entry `id` out of a table of hooks, and out of the tables that hold that hook's options."""

    next_id = 0

    def __init__(self, hooks_dict: Any, *, extra_dict: Any = None) -> None:
        self.id = RemovableHandle.next_id
        RemovableHandle.next_id += 1
        self._watch(hooks_dict, [extra_dict] if isinstance(extra_dict, dict) else extra_dict or [])

    def _watch(self, hooks: Any, extras: Any) -> None:
        self.hooks_dict_ref = weakref.ref(hooks)
        self.extra_dict_ref = tuple(weakref.ref(extra) for extra in extras)

    def remove(self) -> None:
        for reference in (self.hooks_dict_ref, *self.extra_dict_ref):
            table = reference()
            if table is not None:
                table.pop(self.id, None)

    def __getstate__(self) -> tuple:
        return self.hooks_dict_ref(), self.id, tuple(reference() for reference in self.extra_dict_ref)

    def __setstate__(self, state: tuple) -> None:
        self.id = state[1]
        RemovableHandle.next_id = max(RemovableHandle.next_id, self.id + 1)
        extras = state[2] if len(state) > 2 and state[2] else ()
        self._watch(OrderedDict() if state[0] is None else state[0], [extra for extra in extras if extra is not None])

    def __enter__(self) -> "RemovableHandle":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _add_hook(table: OrderedDict, hook: Any, prepend: bool = False, *flags: tuple[Any, bool]) -> RemovableHandle:
    """Each flag is a table of options, and whether this hook has that option."""
    handle = RemovableHandle(table, extra_dict=[options for options, _ in flags])
    table[handle.id] = hook
    if prepend:
        table.move_to_end(handle.id, last=False)
    for options, wanted in flags:
        if wanted:
            options[handle.id] = True
    return handle


def unserializable_hook(f: Any) -> Any:
    f.__torch_unserializable__ = True
    return f
