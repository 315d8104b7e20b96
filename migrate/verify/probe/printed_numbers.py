"""Finds the numbers in a printed line that are results, and not times, rates, sizes in memory or parts of a name."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

_PROGRESS_BAR = re.compile(r"%\|[^|]{0,200}\| *\d+\w?/\d|[\u2501\u2588-\u258f]|\x1b\[\d*[AG]|\[[=>.#\s-]{10,200}\]")
_NO_RESULT = re.compile(
    r"\x1b\[[\d;?]*\w"  # colours
    r"|\b0x[\da-fA-F]+|\.py:\d+"
    r"|(?<![\w@.])(\d{1,4}:\d\d(:\d\d([.,]\d+)?|(?![.\d]))|\d{2,4}([-/.])\d\d?\4\d{2,4}(T[\d:.+-]*)?)"  # clocks, dates
    r"|(?<![\w.])\d{1,4}(\.\d{1,4}){2,4}[\w+]*"  # versions
    r"|\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* +\d{1,2}(?![.\d])"
    r"|(?<![\w/.])[~.]{0,2}/[A-Za-z_][\w./-]*|(?<![\w/.-])[\w.-]{1,80}/[\w./-]{0,200}\.[A-Za-z]\w*"  # paths
)
_TOKEN = re.compile(
    r"(?P<number>[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity)\b))(?P<name>_\w*)?"
    r"|(?P<word>[^\W\d][\w@]*)"
)
_UNIT = re.compile(
    r"(\s?([mun\u00b5]?s|secs?|seconds?|mins?|minutes?|hours?|[kKMGT]i?B|bytes|[kMG]?Hz|(?i:fps|[gt]flops?)"
    r"|\w{1,30} ?(/|per )(s|ms|sec|second|min|it))|[mhx])(?![\w@=])"
)
_OF_THE_MACHINE = re.compile(
    r"(?i)(^|_)(\w{0,30}time(r|stamp)?|elapsed|took|takes?|duration|eta|remaining|speed(up)?|throughput|latency|[fsi]ps"
    r"|mfu|m?s$|secs?|seconds?|minutes?|dt|wall|clock|date|mem|memory|ram|rss|pid|port|threads?|[cg]pus?|version"
    r"|line(no)?$)($|_)"
)
_FILLERS = frozenset("in is of at per used taken spent total cost usage avg average mean left".split())
_PER = ("step", "epoch", "batch", "iter", "iteration")


class Number(NamedTuple):
    label: str  # the word before it
    text: str
    words: str  # all since the number before
    is_percent: bool

    @property
    def unit_of_last_digit(self) -> float:
        digits, _, exponent = self.text.lower().partition("e")
        if "." not in digits and not exponent:
            return 0.0
        return float(f"1e{int(exponent or 0) - len(digits.partition('.')[2])}")


def is_of_the_machine(word: str) -> bool:
    return _OF_THE_MACHINE.search(word[-100:]) is not None


def results_in(line: str) -> list[Number]:
    if _PROGRESS_BAR.search(line):
        return []
    line = _NO_RESULT.sub(" ", line)
    found, words, label, is_result, unit_ends = [], [], "", True, 0
    for token in _TOKEN.finditer(line):
        if token["word"] and token.start() >= unit_ends:
            words.append(token["word"].lower())
        elif token["number"] and not token["name"]:
            if words:
                label, is_result = words[-1], not is_of_the_machine(_subject(words))
            if unit := _UNIT.match(line, token.end()):
                unit_ends = unit.end()
            elif is_result:
                found.append(Number(label, token["number"], " ".join(words[-8:]), line.startswith("%", token.end())))
            words = []
    return found


def paired(theirs: Sequence[Number], ours: Sequence[Number]) -> dict[int, int]:
    """For each of ours the index of theirs: by their labels, or by their places if a label was only spelt out."""
    if len(theirs) == len(ours) and all(
        a.label.startswith(b.label) or b.label.startswith(a.label) for a, b in zip(theirs, ours)
    ):
        return {index: index for index in range(len(ours))}
    counts = [Counter(number.label for number in numbers) for numbers in (theirs, ours)]
    places: dict[str, list[int]] = {}
    for index, number in reversed(list(enumerate(theirs))):
        places.setdefault(number.label, []).append(index)
    return {i: places[it.label].pop() for i, it in enumerate(ours) if counts[0][it.label] == counts[1][it.label]}


def _subject(words: list[str]) -> str:
    """Of "time per step" and "memory used", the first word."""
    last = len(words) - 1
    while last and (words[last] in _FILLERS or (words[last] in _PER and words[last - 1] == "per")):
        last -= 1
    return words[last]
