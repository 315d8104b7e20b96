"""The verdict in words."""

import re
from pathlib import Path

from ..codemod.report import count, printable, shown
from .limits import NOISE_FACTOR
from .processes import TWINS
from .result import Divergence, ModuleError, Result

_RESULTS = {"result": "taken from tensors", "printed": "printed", "written": "written to files", "saved": "saved"}
_LOOSE = 1e-2


def headline(result: Result) -> str:
    if (found := result.first_divergence) and found.phase == "results":
        return f"They diverge in their results, after {count(found.step, 'step')}."
    if found:
        return f"They diverge at step {found.step}, in the {found.phase} phase."
    if result.failure:
        return f"No comparison: {result.failure}"
    but = f" {count(result.unpaired, 'result')} could not be paired, and went unchecked." * bool(result.unpaired)
    ranks = f" on {result.ranks} ranks" * (result.ranks > 1)
    return f"They agree: {count(result.steps, 'step')}{ranks}, {count(result.compared, 'tensor')} compared.{but}"


def _of_agreement(result: Result) -> list[tuple[str, str]]:
    parts = {"forward": "modules' inputs and outputs", "backward": "gradients", "optimizer": "updates"}
    compared = [", ".join(words for phase, words in parts.items() if phase in result.phases)]
    if kinds := [f"{result.results[kind]:,} {words}" for kind, words in _RESULTS.items() if result.results.get(kind)]:
        compared.append(f"results: {', '.join(kinds)}")
    rows = [("compared", "; ".join(filter(None, compared)) or "losses and weights")]
    rows += [("left out", "results: none was met that could be compared")] * (not result.results)
    rows += [("left out", text) for text in (*result.not_compared, "words, times, and other threads and processes")]
    if strict := [entry for entry in result.modules if 0 < entry.limit <= _LOOSE]:
        closest = max(strict, key=lambda entry: entry.error / entry.limit)
        share = f"{closest.error / closest.limit:.0%} of what is allowed for rounding there"
        rows.append(("closest", f"{_place(closest)} is off by {closest.error:.1e} of its size, {share}"))
    if loose := [entry for entry in result.modules if entry.limit > _LOOSE]:
        widest = max(loose, key=lambda entry: entry.limit)
        others = f" --json lists {count(len(loose) - 1, 'more such place')}." * (len(loose) > 1)
        rows.append(("loose", f"{_place(widest)} {_why_loose(widest)}.{others}"))
    return rows


def _why_loose(entry: ModuleError) -> str:
    hidden = f"a fault under {entry.limit:.0%} of it would not show" if entry.limit < 1 else "it cannot be judged"
    if NOISE_FACTOR * entry.noise > entry.limit / 2:
        cause = "as when terms cancel to almost nothing, or precision is low"
        return f"differs by {entry.noise:.1%} between PyTorch's own runs, {cause}, so {hidden}"
    if entry.limit > 0.1:
        return f"is tiny beside the numbers that it is made from, as for a bias before a batch norm, so {hidden}"
    return f"is in half precision, or small beside the numbers that it is made from, so {hidden}"


def _place(entry: ModuleError) -> str:
    what = {"forward": "output", "backward": "gradient", "optimizer": "update"}[entry.phase]
    return f"the {what} of {entry.module or entry.model_class}"


def details(result: Result) -> list[tuple[str, str]]:
    found = result.first_divergence
    rows = _of_divergence(found) if found else [] if result.failure else _of_agreement(result)
    if found and (places := [shown(Path(it.location)) for it in result.suspects if it.location]):
        rows.append(("or at", ", ".join(places[:5]) + ", ..." * (len(places) > 5) + ", which the port has changed too"))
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
    rows += [("rank", str(found.rank))] * (found.rank is not None) + [("op", str(found.op))] * bool(found.op)
    seen_at = found.seen_at if found.seen_at != found.location else None
    places = ("at", found.location), ("made at", found.created_at), ("shows at", seen_at), ("repeat", found.reproducer)
    rows += [(name, shown(Path(at))) for name, at in places if at]
    if found.original_code or found.port_code:
        was = f"{found.original_code}  ({shown(Path(found.original_at))})" if found.original_at else "nothing"
        rows += [("was", was), ("is", found.port_code or "nothing: the port has dropped it")]
    if found.relative_error is not None:
        errors = f"{found.absolute_error:.1e} absolute, {found.relative_error:.1e} relative"
        rows.append(("error", f"{errors}; PyTorch against itself: {found.noise:.1e}"))
    rows += [
        ("setting", f"{name}: {a!r} in the original, {b!r} in the port") for name, (a, b) in found.settings.items()
    ]
    return [*rows, ("cause", found.explanation)]
