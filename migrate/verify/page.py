"""One self-contained HTML page, with inline SVG and no script."""

import itertools
import math
from collections.abc import Iterable
from html import escape

from .processes import TWINS
from .result import ModuleError, Result
from .text import details, headline

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --faint: #5d6878; --line: #dde1e8; --page: #fff;
  --reference: #c2570c; --port: #1d5fd0; --band: #c9ced8; --0: #17803d; --1: #c0262d; --2: #9a6700 }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ef; --faint: #9aa5b5; --line: #333b48; --page: #14181f;
  --reference: #f6a060; --port: #74a9ff; --band: #465062; --0: #58c97f; --1: #ff7b80; --2: #e3b341 } }
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--page); max-width: 1040px;
  margin: 20px auto; padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 0 } h2 { font-size: 15px; margin: 18px 0 2px } p { color: var(--faint); margin: 2px 0 }
dl { display: grid; grid-template-columns: 5.5em 1fr; gap: 1px 8px; margin: 12px 0 0 }
dt { color: var(--faint) } dd { margin: 0 } pre { white-space: pre-wrap }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 400px), 1fr)); gap: 0 28px }
svg text { fill: var(--faint); font-size: 11px } svg line { stroke: var(--line) }
polyline { fill: none; stroke-width: 1.5; stroke-linejoin: round; stroke-linecap: round }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th { text-align: left; color: var(--faint); font-weight: 400 }
td, th { padding: 2px 12px 2px 0; border-bottom: 1px solid var(--line) } td + td { white-space: nowrap }
td svg { display: block; width: 100%; min-width: 90px; height: 10px } .past { color: var(--1); font-weight: 600 }
"""
_WIDTH, _HEIGHT, _LEFT, _BOTTOM = 500, 200, 52, 22
_ROWS = 200


def render(result: Result) -> str:
    subject = f"{result.script} on PyTorch, against {result.against or 'itself'} on OneFlow"
    facts = "".join(f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in details(result))
    output = f"<h2>Its last output</h2><pre>{escape(result.output)}</pre>" if result.output else ""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>flowmigrate verify: {escape(result.script)}</title><style>{_STYLE}</style>"
        f'<h1 style="color: var(--{result.status})">{escape(headline(result))}</h1><p>{escape(subject)}</p>'
        f"<dl>{facts}</dl>{output}{_charts(result)}{_table(result.modules)}</html>\n"
    )


class _Chart:
    def __init__(self, steps: Iterable[int], values: Iterable[float], logarithmic: bool) -> None:
        self._last, self._logarithmic = max(max(steps), 1), logarithmic
        finite = [value for value in values if math.isfinite(value) and (value > 0 or not logarithmic)] or [1e-8]
        if logarithmic:
            self._high = math.floor(math.log10(max(finite))) + 1.0
            self._low = max(math.floor(math.log10(min(finite))) - 1.0, self._high - 12)
            unit = float(math.ceil((self._high - self._low) / 5))
        else:
            unit = _round_step((max(finite) - min(finite) or abs(finite[0]) or 1) / 4)
            self._low, self._high = unit * math.floor(min(finite) / unit), unit * (math.floor(max(finite) / unit) + 1)
        self._ticks = [self._high - unit * i for i in range(int((self._high - self._low) / unit + 1.001))]
        self._shapes: list[str] = []

    def line(self, values: dict[int, float], colour: str, extra: str = "") -> None:
        points = self._points(values)
        self._shapes.append(
            f'<polyline points="{points} {points.rpartition(" ")[2]}" style="stroke: var(--{colour}); {extra}"/>'
        )

    def band(self, values: dict[int, float]) -> None:
        if values:
            points = f"{self._points({min(values): 0.0})} {self._points(values)} {self._points({max(values): 0.0})}"
            self._shapes.append(f'<polygon points="{points}" style="fill: var(--band)" opacity=".7"/>')

    def mark(self, step: int) -> None:
        x = self._x(step)
        ends = f'x1="{x}" x2="{x}" y1="8" y2="{_HEIGHT - _BOTTOM}"'
        self._shapes.append(f'<line {ends} style="stroke: var(--1)" stroke-dasharray="3"/>')

    def svg(self, title: str) -> str:
        axes = []
        for tick in self._ticks:
            y, text = self._y(tick), f"1e{tick:.0f}" if self._logarithmic else f"{round(tick, 12) + 0:.4g}"
            axes.append(f'<line x1="{_LEFT}" x2="{_WIDTH - 16}" y1="{y}" y2="{y}"/>')
            axes.append(f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{text}</text>')
        for step in range(0, self._last + 1, max(1, int(_round_step(self._last / 6)))):
            axes.append(f'<text x="{self._x(step)}" y="{_HEIGHT - 6}" text-anchor="middle">{step or "step 0"}</text>')
        content = "".join(axes + self._shapes)
        return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">{content}</svg>'

    def _points(self, values: dict[int, float]) -> str:
        finite = ((step, value) for step, value in values.items() if math.isfinite(value))
        scaled = ((s, (math.log10(v) if v > 0 else self._low) if self._logarithmic else v) for s, v in finite)
        return " ".join(f"{self._x(step)},{self._y(value)}" for step, value in scaled)

    def _x(self, step: int) -> float:
        return round(_LEFT + step / self._last * (_WIDTH - _LEFT - 16), 1)

    def _y(self, value: float) -> float:
        share = (max(value, self._low) - self._low) / (self._high - self._low)
        return round(_HEIGHT - _BOTTOM - share * (_HEIGHT - _BOTTOM - 8), 1)


def _round_step(rough: float) -> float:
    power = 10.0 ** math.floor(math.log10(rough))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)


def _key(colour: str, name: str) -> str:
    return f'<span style="color: var(--{colour})">&#9632;</span> {name}'


def _charts(result: Result) -> str:
    gaps, own = result.curves.gaps("port"), result.curves.gaps(*TWINS)
    if not gaps:
        return "<h2>Loss</h2><p>No backward pass was compared, so there are no loss curves.</p>" * (result.status != 2)
    reference, port = (result.curves.losses[run] for run in ("reference", "port"))
    band = dict(zip(own, itertools.accumulate(own.values(), max)))
    losses = _Chart(reference, [*reference.values(), *port.values()], logarithmic=False)
    losses.line(reference, "reference", "stroke-width: 4; opacity: .55")
    losses.line(port, "port")
    gap = _Chart(reference, [*gaps.values(), *band.values()], logarithmic=True)
    gap.band(band)
    gap.line(gaps, "port")
    if result.first_divergence:
        for chart in (losses, gap):
            chart.mark(result.first_divergence.step)
    how = "each run left to itself" if result.free_run else "each step from the original's weights"
    return (
        f'<div class="charts"><div><h2>Loss, {how}</h2>'
        f"<p>{_key('reference', 'PyTorch')} &nbsp; {_key('port', 'OneFlow')}</p>"
        f"{losses.svg('Both loss curves')}</div><div><h2>Gap between the losses</h2>"
        f"<p>{_key('port', 'OneFlow from PyTorch')} &nbsp; {_key('band', 'PyTorch from itself, at most so far')}</p>"
        f"{gap.svg('The gap against the noise band')}</div></div>"
    )


def _table(entries: list[ModuleError]) -> str:
    if not entries:
        return ""
    ranked = sorted(entries, key=lambda e: -(e.error / e.limit if e.limit else math.inf if e.error else 0))
    more = f" The other {len(ranked) - _ROWS:,} are in --json." * (len(ranked) > _ROWS)
    heads = "".join(f"<th>{name}</th>" for name in ("module", "class", "phase", "error", "noise", "limit", "1e-9 to 1"))
    return (
        f"<h2>Error by module</h2><p>Relative, from the original's inputs; the nearest to its limit first.{more}</p>"
        f"<table><tr>{heads}</tr>{''.join(map(_row, ranked[:_ROWS]))}</table>"
    )


def _row(entry: ModuleError) -> str:
    def across(value: float) -> str:
        return f"{min(99.5, max(0.0, (math.log10(value) + 9) / 9 * 100)) if value > 0 else 0:.1f}%"

    past = entry.error > entry.limit
    bar = (
        f'<svg><rect width="{across(entry.error)}" height="10" style="fill: var(--{1 if past else "port"})"/>'
        f'<rect x="{across(entry.limit)}" width="2" height="10" style="fill: var(--ink)"/></svg>'
    )
    texts = (entry.module or entry.model_class, entry.module_class, entry.phase)
    cells = (*map(escape, texts), *(f"{value:.1e}" for value in (entry.error, entry.noise, entry.limit)), bar)
    return f'<tr class="{"past" * past}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
