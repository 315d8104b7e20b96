"""Notes each import of a library. They are judged together, once every file has been read."""

import sys

from ..context import File
from ..model import LibraryImport
from ..reach import is_behind_a_check, when

_OURS = ("flowshim", "oneflow", "oneflow_ops", "functorch", "__main__")


def apply(file: File) -> None:
    for item in file.foreign_imports:
        top, position = item.module.partition(".")[0], item.position
        if top in sys.stdlib_module_names or top in _OURS or when(position) == "never":
            continue
        # The rule for extensions has named it already.
        if not file.skips(position.statement) and not file.project.libraries.compiled_part(item.name):
            name = item.alias.name if item.name != item.module else ""
            guarded = position.guarded or is_behind_a_check(position, item.alias)
            place = file.source.place(file.source.span(item.alias)[0])
            file.outcome.libraries.append(LibraryImport(item.module, name, place, guarded))
