"""Finds the numbers in a printed line that are results, and not times, rates, sizes in memory or parts of a name."""

from __future__ import annotations

import re
from typing import NamedTuple

_LONGEST_LINE, _MOST_NUMBERS = 10_000, 200
_PROGRESS_BAR = re.compile(r"%\||[\u2501\u2588-\u258f]|\x1b\[\d*[AKG]|\[[=>.#\s-]{10,}\]")
_NO_RESULT = re.compile(
    r"\x1b\[[\d;?]*\w"  # colours
    r"|\b0x[\da-fA-F]+"
    r"|\d+:\d\d(:\d\d)?([.,]\d+)?(?!\d)|\d{2,4}([-/.])\d\d?\3\d{2,4}|\d+(\.\d+){2,}\S*"  # clocks, dates, versions
    r"|\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\w* +\d+"
    r"|(?<!\S)\S{0,200}/[A-Za-z_.]\S*[/.]\S*"  # paths
)
_TOKEN = re.compile(
    r"(?P<number>[-+]?(?:(?:\d+\.?|\.\d)\d*(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity)\b))(?![_\d])"
    r"|(?P<word>[^\W\d][\w@]*)|\d\w*"
)
_UNIT = re.compile(
    r"\s?([mun\u00b5]?s|m|h|x|secs?|seconds?|mins?|minutes?|hours?|[kKMGT]i?B|bytes|[kMG]?Hz|(?i:fps|[gt]flops?)"
    r"|\w+ ?(/|per )(s|ms|sec|second|min|it))\b"
)
_OF_THE_MACHINE = re.compile(
    r"(?i)(^|_)(\w*time(r|stamp)?|elapsed|took|takes?|duration|eta|remaining|speed(up)?|throughput|latency|[fsi]ps|mfu"
    r"|m?s|secs?|seconds?|minutes?|dt|wall|clock|date|mem|memory|ram|rss|pid|port|threads?|[cg]pus?|version)($|_)"
)
_FILLERS = frozenset("in is of at per used taken spent total cost usage avg average mean left".split())
_PER = ("step", "epoch", "batch", "iter", "iteration")


class Number(NamedTuple):
    label: str  # the word before it
    text: str

    @property
    def unit_of_last_digit(self) -> float:
        digits, _, exponent = self.text.lower().partition("e")
        if "." not in digits and not exponent:
            return 0.0
        return float(f"1e{int(exponent or 0) - len(digits.partition('.')[2])}")


def results_in(line: str) -> list[Number]:
    if _PROGRESS_BAR.search(line := line[:_LONGEST_LINE]):
        return []
    line = _NO_RESULT.sub(" ", line)
    found, words, label, is_result, unit_ends = [], [], "", True, 0
    for token in _TOKEN.finditer(line):
        if token["word"] and token.start() >= unit_ends:
            words.append(token["word"].lower())
        elif token["number"]:
            if words:
                label, is_result, words = words[-1], not _OF_THE_MACHINE.search(_subject(words)), []
            if unit := _UNIT.match(line, token.end()):
                unit_ends = unit.end()
            elif is_result:
                found.append(Number(label, token["number"]))
    return found[:_MOST_NUMBERS]


def _subject(words: list[str]) -> str:
    """Of "time per step" and "memory used", the first word."""
    while len(words) > 1 and (words[-1] in _FILLERS or (words[-1] in _PER and words[-2] == "per")):
        words = words[:-1]
    return words[-1]
