"""Names that flowshim implements in a module of another name."""

from .kinds import Elsewhere, elsewhere

PLACES: dict[str, dict[str, object]] = {
    "": elsewhere("_library.keys", "Tag DispatchKey DispatchKeySet"),
    "_ops": elsewhere("_library.operators", "OperatorBase OpOverload OpOverloadPacket _OpNamespace"),
    "_C": {
        **elsewhere("_library.keys", "Tag DispatchKey DispatchKeySet _after_autograd_keyset"),
        **elsewhere("_library.keys", "_ExcludeDispatchKeyGuard _AutoDispatchBelowAutograd"),
        **elsewhere("_library.schema", "Argument FunctionSchema parse_schema"),
        **dict.fromkeys(("_VariableFunctions", "_VariableFunctionsClass"), Elsewhere("_VF", "_Functions")),
    },
}
