"""Names that flowshim implements in a module of another name."""

from .kinds import Elsewhere

PLACES: dict[str, dict[str, object]] = {
    "_C": {
        **dict.fromkeys(("_VariableFunctions", "_VariableFunctionsClass"), Elsewhere("_VF", "_Functions")),
    },
}
