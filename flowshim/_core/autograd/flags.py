"""A checkpoint's second run must save what its first did, though leaves may have been frozen or thawed in between."""

import contextlib
import weakref
from collections.abc import Iterator

from ..tensor import Tensor
from .views import has_node

_watching: list[weakref.ref["EarlierFlags"]] = []


class EarlierFlags:
    """Whether each leaf required a gradient when this was made, for those that have changed since."""

    def __init__(self) -> None:
        self._flags: dict[int, tuple[weakref.ref[Tensor], bool]] = {}
        _watching.append(weakref.ref(self, _watching.remove))

    def note(self, leaf: Tensor, flag: bool) -> None:
        known = self._flags.get(id(leaf))
        if known is None or known[0]() is not leaf:
            self._flags[id(leaf)] = weakref.ref(leaf), flag

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        earlier = [(reference(), flag) for reference, flag in list(self._flags.values())]
        changed = [(x, flag) for x, flag in earlier if x is not None and not has_node(x) and x.requires_grad != flag]
        for leaf, flag in changed:
            leaf.requires_grad_(flag)
        try:
            yield
        finally:
            for leaf, flag in changed:
                leaf.requires_grad_(not flag)


def note_change(leaf: Tensor, old_flag: bool) -> None:
    for reference in list(_watching):
        if (flags := reference()) is not None:
            flags.note(leaf, old_flag)
