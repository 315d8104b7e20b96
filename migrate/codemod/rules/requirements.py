"""Requirements on torch, and on versions that cannot be installed beside OneFlow."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from ..libraries import COMPILED, normal
from ..model import Remark
from .requirement_edits import Editor, Requirement, as_pip_versions, is_of_conda
from .requirement_places import stretches

_REQUIREMENT = re.compile(
    r"""(?:(?<![\w./:=-])|(?<=::))(?P<name>[A-Za-z][\w.-]*)(?:\[[\w,\s-]*\])?(?![\w./:-])"""
    r"""(?:\s*=\s*(?:\{\s*version\s*=\s*)?["'])?(?P<versions>(?:[\s,]*(?:[<>=!~^]=?)\s*[\w.*+]+)*)"""
)
# The first release that cannot be had, and why.
_CEILINGS = {
    "numpy": ("2", "OneFlow 0.9.0 needs numpy<2"),
    "protobuf": ("4", "OneFlow 0.9.0 needs protobuf<4"),
    "scipy": ("1.16", "Python 3.10 needs scipy<1.16"),
    "pandas": ("3", "Python 3.10 needs pandas<3"),
    "networkx": ("3.5", "Python 3.10 needs networkx<3.5"),
    "scikit_learn": ("1.8", "Python 3.10 needs scikit-learn<1.8"),
    "ipython": ("9", "Python 3.10 needs ipython<9"),
}
# Each release of these demands one release of PyTorch. These go with the one that flowshim follows.
_MATCHING = {"torchvision": "0.29.1", "torchaudio": "2.11.1"}
_OF_PYTORCHS_BUILD = re.compile(r"nvidia_\w+_cu1[23]|(pytorch_|torch)?triton|pytorch_(cuda|mutex)|cpuonly")
_BRINGS_TORCH = re.compile(r"torch|lightning|^(timm|accelerate|kornia|fastai|captum|ignite|skorch|monai|pyg)$")


def scan(path: Path, text: str, target: str) -> Iterator[Remark]:
    wanted = "flowshim" if target == "flowshim" else "oneflow==0.9.0"
    found = list(_requirements(path, text))
    has_torch = any(each.name in ("torch", "pytorch") for each in found)
    editor = Editor(path, text)
    for each in found:
        name, at, written = (
            each.name,
            each.start,
            text[each.start : each.start + len(each.name)] + each.versions.strip(),
        )
        remark, new = Remark(at, "note", f"requires {written}", ""), None
        if name in ("torch", "pytorch"):
            advice = (
                f"--all-files puts {wanted} in its place; `flowmigrate stand-in` serves libraries that require torch"
            )
            remark, new = remark._replace(advice=advice), wanted
        elif name in _MATCHING and target == "flowshim":
            new = (
                None
                if each.versions.strip() == f"=={_MATCHING[name]}" and not each.is_conda
                else f"{name}=={_MATCHING[name]}"
            )
        elif _OF_PYTORCHS_BUILD.fullmatch(name) and has_torch and (each.is_conda or "==" in each.versions):
            new = ""
        elif name in COMPILED or name in ("mmcv_full", "horovod"):
            advice = "it cannot run on OneFlow; drop it if the code can do without"
            remark = Remark(at, "warning", f"requires {name}, a compiled PyTorch extension", advice)
        elif name in _CEILINGS and _starts_at(each.versions, _CEILINGS[name][0]):
            remark = Remark(at, "blocker", remark.message, f"{_CEILINGS[name][1]}; relax it, as --all-files does")
            new = f"{name.replace('_', '-')}<{_CEILINGS[name][0]}"
        elif each.is_conda and _BRINGS_TORCH.search(name):  # conda's build would bring conda's PyTorch
            new = name.replace("pyg", "torch_geometric").replace("_", "-") + as_pip_versions(each.versions)
        edits = () if new is None else editor.replace(each, new)
        if remark.advice or edits:
            yield remark._replace(edits=edits, change=f"{written} -> {new}" if new else f"dropped {written}")


def _requirements(path: Path, text: str) -> Iterator[Requirement]:
    for start, line in stretches(path, text):
        for match in _REQUIREMENT.finditer(line):
            before = line[: match.start()]
            if path.suffix in (".py", ".toml") and before[-1:] not in ("", '"', "'"):
                continue
            channel = re.search(r"[\w-]+::$", before)
            begin = start + match.start()
            yield Requirement(
                normal(match["name"]),
                match["versions"],
                begin,
                start + match.end(),
                is_of_conda(path, text, begin),
                len(channel[0]) if channel else 0,
            )


def _starts_at(versions: str, ceiling: str) -> bool:
    """Whether no release below `ceiling` is allowed."""
    try:
        specifiers = SpecifierSet(re.sub(r"^\s*(=(?!=)|\^)", ">=", versions))
        floors = [Version(s.version.rstrip(".*")) for s in specifiers if s.operator in ("==", ">=", ">", "~=")]
    except (InvalidSpecifier, InvalidVersion):
        return False
    return any(floor >= Version(ceiling) for floor in floors)
