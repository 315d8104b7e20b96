"""Generates the table of support from the declarations: `python -m compat_tests.support_table`."""

import collections
import importlib
import json
import pkgutil
import subprocess
import sys
import types
import warnings
from pathlib import Path

ROOT = Path(__file__).parent.parent
JSON, PAGE = ROOT / "flowshim/support.json", ROOT / "docs/support.md"
ONEFLOW_DIFFERS = Path(__file__).with_name("oneflow_differs.txt")
# In these, names that flowshim lacks are listed too.
MAIN = (
    "torch torch.Tensor torch.nn.functional torch.linalg torch.special torch.fft torch.sparse torch.nn torch.nn.init "
    "torch.nn.utils torch.optim torch.optim.lr_scheduler torch.utils.data torch.autograd torch.distributions "
    "torch.distributed torch.amp torch.cuda"
).split()
OURS_ALONE = ("_site", "_native", "_backend", "_core", "_ops", "_standins", "_settings", "redirect", "embedding")
MEANING = {
    "device": "An op that is computed on the device that holds its input, forward and backward.",
    "host": "An op that NumPy or SciPy computes, at least for some arguments. A GPU tensor goes there and back.",
    "python": "A class, constant or helper, written over the ops.",
    "hint": "Accepted, and has no effect.",
    "refused": "Can be imported, subclassed and constructed, and raises with the reason when it would compute.",
    "missing": "PyTorch has it and flowshim does not: `AttributeError`.",
}


def other_homes():
    """The public modules without a file, in which PyTorch defines something that flowshim has in another."""
    from flowshim._standins import catalog, lookup

    for module in catalog.modules():
        if "._" not in module and not lookup.has_file(module):
            own = [name for name, entry in catalog.section(module).entries.items() if entry.kind in ("class", "def")]
            if any(lookup.implementation(module, name) is not lookup.ABSENT for name in own):
                parts = module.split(".")
                yield from (lookup.ours(".".join(parts[:end])) for end in range(2, len(parts) + 1))


def flowshim_modules():
    import flowshim
    from flowshim._standins.names import MODULES

    def walk(package):
        for found in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
            if (
                found.name.split(".")[1] not in OURS_ALONE
                and ("._" not in found.name or in_torch(found.name.replace("flowshim", "torch", 1)))
                and not found.name.endswith("__main__")
            ):
                yield found.name
                if found.ispkg:
                    yield from walk(importlib.import_module(found.name))

    names = {"flowshim", *walk(flowshim), *(f"flowshim.{name}" for name in MODULES if name), *other_homes()}
    return {name.replace("flowshim", "torch", 1): importlib.import_module(name) for name in sorted(names)}


def in_torch(path):
    import torch

    try:
        return torch.Tensor if path == "torch.Tensor" else importlib.import_module(path)
    except ImportError:
        return None


def is_api(name, value):
    """Not something that the module merely imported."""
    home = getattr(value, "__module__", None) if callable(value) else None
    is_foreign = isinstance(home, str) and not home.startswith(("torch", "flowshim", "oneflow", "builtins"))
    return not isinstance(value, types.ModuleType) and not is_foreign and name != "annotations"


def is_refused(path, name, value):
    """A constant, and the answer that a feature is not there, are as good as real."""
    from flowshim._standins import catalog, lookup, refusals

    if refusals.is_refusal(value):
        return True
    entry = catalog.entry(*catalog.home(path, name))
    is_error = isinstance(value, type) and issubclass(value, BaseException)
    return entry is not None and entry.kind == "class" and not is_error and lookup.stands_in(path, name)


def statuses(modules):
    import flowshim
    from flowshim._core.declare import DECLARATIONS
    from flowshim._standins import kinds
    from flowshim._standins.names import MODULES

    ops = {name: "host" if d.host else "device" for d in DECLARATIONS for name in d.public_names}
    table = {}
    for path, ours in {**modules, "torch.Tensor": flowshim.Tensor}.items():
        theirs, listed = in_torch(path), MODULES.get(path.removeprefix("torch").removeprefix("."), {})
        held = vars(getattr(theirs, "m", theirs or ours))  # a module under `backends` is wrapped
        names = {*listed, *(name for name in (*dir(theirs or ours), *held) if not name.startswith("__"))}
        for name in names:
            full, value = f"{path}.{name}", getattr(ours, name, names)
            if full in modules:
                continue
            is_main = path in MAIN and not name.startswith("_") and is_api(name, vars(theirs).get(name))
            is_hint = getattr(value, "__code__", None) and value.__code__.co_filename == kinds.__file__
            if value is names:
                if is_main:
                    table[full] = "missing"
            elif is_refused(path, name, value):
                if is_main or name in listed:
                    table[full] = "refused"
            elif name in flowshim._core.dtypes.REFUSED:
                table[full] = "refused"
            elif is_hint or (name in listed and listed[name] is value):
                table[full] = "hint"
            elif is_api(name, value) or (theirs and (callable(value) or not isinstance(value, types.ModuleType))):
                is_refused_dtype = str(value).removeprefix("torch.") in flowshim._core.dtypes.REFUSED
                table[full] = "refused" if is_refused_dtype else ops.get(full, "python")
    return dict(sorted(table.items()))


_ASK_ONEFLOW = """
import importlib, json, sys, oneflow
def has(name):
    found, path = oneflow, "oneflow"
    for part in name.split(".")[1:]:
        path += "." + part
        try:
            found = getattr(found, part) if hasattr(found, part) else importlib.import_module(path)
        except Exception:
            return False
    return True
print(json.dumps([name for name in json.load(sys.stdin) if not has(name)]))
"""


def differences():
    lines = (line.partition(": ") for line in ONEFLOW_DIFFERS.read_text().splitlines() if not line.startswith("#"))
    return {f"torch.{name}": how for names, _, how in lines for name in names.split()}


def on_plain_oneflow(names):
    asked = subprocess.run(
        [sys.executable, "-c", _ASK_ONEFLOW],
        input=json.dumps(names),
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    differs = dict.fromkeys(differences(), "differs")
    return dict(sorted({**differs, **dict.fromkeys(json.loads(asked.stdout.splitlines()[-1]), "missing")}.items()))


def table():
    import flowshim
    from flowshim._standins import reasons

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        modules = flowshim_modules()
        names = statuses(modules)
    return {
        "version": 1,
        "follows": str(flowshim.__version__),
        "modules": list(modules),
        "names": names,
        "oneflow": on_plain_oneflow([*modules, *names]),
        "oneflow_differences": differences(),
        "idle": reasons.REGISTRATION.pattern,
    }


def page(support):
    groups = collections.defaultdict(lambda: collections.defaultdict(list))
    for name, status in support["names"].items():
        path, _, short = name.rpartition(".")
        if "._" not in name and (path in MAIN or status != "python"):
            groups[path][status].append(f"`{short}`")
    lines = [
        "# Table of support",
        "",
        f"Public names of PyTorch {support['follows']}. `python -m compat_tests.support_table` generates this page and",
        "`flowshim/support.json`, which the codemod reads.",
        "[Differences](differences.md) has what a name alone does not tell.",
        "",
        "| Status | Meaning |",
        "|---|---|",
        *(f"| {status} | {meaning} |" for status, meaning in MEANING.items()),
        "",
        "`device` is checked against OneFlow's registry of CUDA kernels. See [GPUs](gpu.md) for what has been run.",
        "Matrix norms that need singular values, and negative matrix powers, use the host all the same.",
    ]
    for path in [*MAIN, *sorted(set(groups) - set(MAIN))]:
        lines += ["", f"## {path}", "", "| Status | Count | Names |", "|---|---|---|"]
        lines += [f"| {s} | {len(groups[path][s])} | {' '.join(groups[path][s])} |" for s in MEANING if groups[path][s]]
    return "\n".join(lines) + "\n"


def generated():
    support = table()
    return {JSON: json.dumps(support, indent=0) + "\n", PAGE: page(support)}


if __name__ == "__main__":
    for path, text in generated().items():
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path.name} is out of date: run python -m compat_tests.support_table")
