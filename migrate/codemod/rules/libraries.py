"""Notes each import of a library. They are judged together, once every file has been read."""

import sys

from ..context import File
from ..model import LibraryImport
from ..reach import is_behind_a_check, when

_OURS = ("flowshim", "oneflow", "oneflow_ops", "functorch", "__main__")
_GONE_FROM_NUMPY = ("float", "int", "bool", "object", "str", "complex", "long", "unicode")  # since 1.24
_OF_NUMPY_2 = frozenset(
    """acos acosh asin asinh astype atan atan2 atanh bitwise_count concat cumulative_prod cumulative_sum isdtype
    matrix_transpose permute_dims pow strings trapezoid unique_counts unique_values unstack vecdot""".split()
)


def apply(file: File) -> None:
    _judge_numpy(file)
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


def _judge_numpy(file: File) -> None:
    """OneFlow holds NumPy to a release that may be older or newer than the project's."""
    for use in (use for use in file.uses if use.name.startswith("numpy.") and use.certain and not use.is_store):
        name = use.name.split(".")[1]
        if name in _OF_NUMPY_2:
            message, advice = f"numpy.{name} is not in NumPy 1", "OneFlow 0.9.0 needs numpy<2: use the older name"
        elif name in _GONE_FROM_NUMPY and _lacks_old_names(file) and not file.project.sets(name):
            message, advice = f"numpy.{name} is not in NumPy 1.26", "use Python's own type, or install numpy==1.23.5"
        else:
            continue
        doubtful = use.position.guarded or is_behind_a_check(use.position, use.node)
        # With this NumPy an old name fails on PyTorch too, so a program that works does not come to it.
        doubtful |= name in _GONE_FROM_NUMPY and when(use.position) != "import"
        file.report(use.node, "warning" if doubtful else "blocker", message, advice)


def _lacks_old_names(file: File) -> bool:
    numpy = file.project.libraries.installed("numpy")
    return numpy is None or not numpy.version.startswith("1.23.")
