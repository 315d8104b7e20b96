"""Writes flowshim/_library/aten_schemas.txt from the installed PyTorch: `python -m tools.aten_schemas`.

A line is a schema, after the name of the public function that PyTorch generates from that very op, or `-`.
"""

from pathlib import Path

import torch
import torch.ao.quantization.fx._decomposed  # defines quantized_decomposed
import torch.distributed._functional_collectives  # and c10d_functional

TABLE = Path(__file__).parent.parent / "flowshim" / "_library" / "aten_schemas.txt"
# flowshim answers ops of the first alone. Libraries name those of the others while they are imported.
NAMESPACES = "aten prim prims c10d c10d_functional _c10d_functional quantized_decomposed".split()


def binding_of(name: str) -> str:
    """A function that is written in Python may take other arguments than the op of its name, so it does not count."""
    prefix, _, rest = name.partition("_")
    candidates = [
        (name, getattr(torch, name, None), torch._C._VariableFunctions),
        (f"Tensor.{name}", getattr(torch.Tensor, name, None), torch._C.TensorBase),
        (f"nn.functional.{name}", getattr(torch.nn.functional, name, None), torch._C._nn),
    ]
    if prefix in ("linalg", "special", "fft"):
        public = getattr(getattr(torch, prefix), rest, None)
        candidates.append((f"{prefix}.{rest}", public, getattr(torch._C, f"_{prefix}")))
    return next((path for path, public, home in candidates if public and public is getattr(home, name, None)), "-")


def table() -> str:
    dispatched = set(torch._C._dispatch_get_all_op_names())
    lines = []
    for qualified in sorted({schema.name for schema in torch._C._jit_get_all_schemas()}):
        namespace, _, name = qualified.partition("::")
        for schema in torch._C._jit_get_schemas_for_operator(qualified) if namespace in NAMESPACES else ():
            takes_tensor = bool(schema.arguments) and str(schema.arguments[0].type) == "Tensor"
            is_dispatched = f"{qualified}.{schema.overload_name}".rstrip(".") in dispatched
            if is_dispatched or takes_tensor:  # the rest are TorchScript's, on numbers and lists
                lines.append(f"{binding_of(name) if is_dispatched and namespace == 'aten' else '-'} {schema}\n")
    return "".join(lines)


if __name__ == "__main__":
    TABLE.write_text(table())
