"""Lists the public names of the flowshim that is installed. At a release: `python -m compat_tests.released.names`."""

import importlib
import importlib.metadata
import inspect
import json
import textwrap
from typing import TypeVar

from compat_tests.released.pins import FOLDER, command_line, parameters
from compat_tests.support_table import flowshim_modules, in_torch, is_api

# What PyTorch does not have. Of these, the parameters are pinned too.
OUR_OWN = {
    "flowshim.embedding": [
        "LargeEmbedding",
        "LargeEmbeddingBag",
        "LargeEmbeddingCollection",
        "Plan",
        "SnapshotError",
        "large_tables",
        "plan",
    ],
    "flowshim.optim": ["to_oneflow"],
    "flowshim.redirect": [],
}
# Names that a file imports in order to offer them.
PASSED_ON = {"flowshim.utils.model_zoo": ["load_url"]}
# What the docs promise of a tensor as OneFlow's own.
OF_ONEFLOW = {"is_global", "is_local", "placement", "sbp", "to_global", "to_local"}


def _is_meant(name, module, theirs):
    """A file of PyTorch's may import the same helper as ours, which does not make that public."""
    from flowshim._core.declare import PUBLIC
    from flowshim._standins.names import MODULES

    path = module.__name__.replace("flowshim", "torch", 1)
    if name in PUBLIC.get(path, {}) or name in MODULES.get(path.partition(".")[2], {}):
        return True
    if not hasattr(theirs, name) or inspect.ismodule(value := getattr(module, name)):
        return False
    if name in getattr(theirs, "__all__", ()):
        return True
    home = getattr(getattr(theirs, name), "__module__", None) or ""
    is_borrowed = callable(value) and home.startswith("torch") and home != theirs.__name__ and "._" not in home
    is_borrowed |= isinstance(value, (TypeVar, float))
    return is_api(name, value) and (hasattr(theirs, "__path__") or not is_borrowed)


def _module_names():
    found = {}
    for path, module in flowshim_modules().items():
        if "._" not in path:
            theirs = in_torch(path)
            offered = {name for name in (*dir(module), *vars(theirs or module)) if not name.startswith("_")}
            found[module.__name__] = [n for n in offered if hasattr(module, n) and _is_meant(n, module, theirs)]
    for path, names in (OUR_OWN | PASSED_ON).items():
        found.setdefault(path, []).extend(names)
    return found


def _tensor_names():
    import torch

    import flowshim

    shared = set(dir(flowshim.Tensor)) & set(dir(torch.Tensor)) - {"__dict__", "__weakref__", "__annotations__"}
    operators = {name for name in shared if name.endswith("__") and not hasattr(object, name)}
    return [name for name in shared if not name.startswith("_")] + [*operators - {"__module__"}, *OF_ONEFLOW]


def _signatures():
    found = {}
    for path, names in OUR_OWN.items():
        for name in names:
            value = getattr(importlib.import_module(path), name)
            if not (isinstance(value, type) and issubclass(value, Exception)):
                found[f"{path}:{name}"] = parameters(value)
            for method in vars(value) if isinstance(value, type) else ():
                if not method.startswith("_") and callable(getattr(value, method)):
                    found[f"{path}:{name}.{method}"] = parameters(getattr(value, method))
    return found


def _write(file, lists):
    def block(owner):
        text = " ".join(sorted(set(lists[owner])))
        return [owner, *textwrap.wrap(text, 120, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)]

    file.write_text("".join(f"{line}\n" for owner in sorted(lists) for line in block(owner)))


if __name__ == "__main__":
    folder = FOLDER / importlib.metadata.version("flowshim")
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder / "names.txt", {**_module_names(), "flowshim:Tensor": _tensor_names()})
    _write(folder / "commands.txt", command_line())
    (folder / "signatures.json").write_text(json.dumps(_signatures(), indent=1) + "\n")
