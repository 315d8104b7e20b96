"""The verdict in words."""

import re
from pathlib import Path

from ..codemod.report import printable, shown
from .processes import TWINS
from .result import Divergence, Result


def headline(result: Result) -> str:
    if found := result.first_divergence:
        return f"They diverge at step {found.step}, in the {found.phase} phase."
    if result.failure:
        return f"No comparison: {result.failure}"
    return f"They agree: {result.steps:,} step{'s' * (result.steps != 1)}, {result.compared:,} tensors compared."


def details(result: Result) -> list[tuple[str, str]]:
    rows = _of_divergence(result.first_divergence) if result.first_divergence else []
    if result.status == 0 and (judged := [entry for entry in result.modules if entry.limit]):
        closest = max(judged, key=lambda entry: entry.error / entry.limit)
        place = f"{closest.module or closest.model_class}, {closest.phase}"
        rows.append(("closest", f"{closest.error:.1e} relative, of {closest.limit:.1e} allowed ({place})"))
    if result.free_run:
        gap, noise = (max(result.curves.gaps(*runs).values(), default=0.0) for runs in (["port"], TWINS))
        rows.append(("free run", f"the losses part by up to {gap:.1e}; PyTorch parts from itself by {noise:.1e}"))
    for role, name in (("reference", "original"), ("port", "port")):
        if facts := result.environments.get(role):
            matmul, convolution = (
                {True: "on", False: "off"}.get(facts[key], "unknown") for key in ("tf32_matmul", "tf32_convolution")
            )
            threads = f"{facts['threads'] or 'unknown'} thread{'s' * (facts['threads'] != 1)}"
            rows.append(
                (name, f"{facts['framework']}, {threads}, TF32 on a GPU: matmul {matmul}, convolution {convolution}")
            )
    if other := result.environments.get("threads", {}).get("threads"):
        rows.append(("noise", f"PyTorch against itself in float64, and on {other} thread{'s' * (other != 1)}"))
    return rows + [("finding", finding) for finding in result.findings]


def verdict_text(result: Result) -> str:
    lines = [headline(result), *(f"  {name:9} {text}" for name, text in details(result))]
    if output := [line for line in re.split(r"[\r\n]", result.output) if line.strip()][-15:]:
        lines += ["Its last output:", *(f"  | {line}" for line in output)]
    return "\n".join(map(printable, lines))


def _of_divergence(found: Divergence) -> list[tuple[str, str]]:
    rows = []
    if found.module:
        rows.append(("module", f"{found.module} ({found.module_class or 'a module'}) of {found.model_class}"))
    elif found.module is not None:
        rows.append(("module", f"{found.model_class} itself"))
    rows += [(name, shown(Path(at))) for name, at in (("at", found.location), ("made at", found.created_at)) if at]
    if found.relative_error is not None:
        errors = f"{found.absolute_error:.1e} absolute, {found.relative_error:.1e} relative"
        rows.append(("error", f"{errors}; PyTorch against itself: {found.noise:.1e}"))
    rows += [
        ("setting", f"{name}: {a!r} in the original, {b!r} in the port") for name, (a, b) in found.settings.items()
    ]
    return [*rows, ("cause", found.explanation)]
