"""A Jupyter notebook as one module of code cells. Edits go into its JSON text, which is never written out anew."""

import ast
import bisect
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .model import Edit, Place, Unreadable
from .source import Source, apply, explain
from .syntax import blank, line_starts, parse_310

_SPACE = re.compile(r"[\s,:]*")
_JSON_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)
_DECODER = json.JSONDecoder()
_PYTHON_CELL = re.compile(r"%%(time|timeit|capture|prun|debug|python3?|(writefile|file) .*\.py\b)(?!\w)")
_MAGIC = re.compile(
    r"(?:[!%?]|[\w., ()\[\]]+=\s*[!%]|[\w.*]+\?\??\s*$|(?:pip3?|conda|cd|ls|cat|mkdir|rm|cp|mv|run|env)\s)"
)
_TIMED = re.compile(r"%(time|timeit|prun) ")


class _Literal(NamedTuple):
    """One JSON string of a cell's source."""

    offset: int  # in the joined code
    start: int  # of its opening quote in the JSON
    end: int
    in_list: bool


class Notebook(Source):
    def _load(self) -> None:
        self._literals: list[_Literal] = []
        self._cells: list[tuple[int, int]] = []  # offset in the joined code, and number among all cells
        self.tree = ast.Module([], [])
        self.text = self.parsed = ""
        try:
            self._json = self.raw.decode("utf-8")
            start = 1 if self._json.startswith("\ufeff") else 0
            metadata = json.loads(self._json[start:]).get("metadata", {})
            language = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name")
            cells = list(self._cell_members(_skip(self._json, start)))
            if "python" in (language or "python").lower():
                for number, members in enumerate(cells, 1):
                    self._add_cell(number, members)
        except (ValueError, AttributeError, KeyError, TypeError) as error:
            raise Unreadable(f"it is not a valid notebook ({error})") from None

    def _cell_members(self, position: int) -> Iterator[dict[str, int]]:
        members = _members(self._json, position)
        if "worksheets" in members:  # format 3
            for sheet in _items(self._json, members["worksheets"]):
                yield from self._cell_members(sheet)
        else:
            yield from (_members(self._json, cell) for cell in _items(self._json, members["cells"]))

    def _add_cell(self, number: int, members: dict[str, int]) -> None:
        position = members.get("source", members.get("input"))
        if position is None or _DECODER.raw_decode(self._json, members["cell_type"])[0] != "code":
            return
        offset, code = len(self.text), ""
        in_list = self._json[position] == "["
        for start in _items(self._json, position) if in_list else [position]:
            piece, end = _DECODER.raw_decode(self._json, start)
            self._literals.append(_Literal(offset + len(code), start, end, in_list))
            code += piece
        code += "\n"
        try:
            parsed, tree = self._parse_cell(code, offset)
        except SyntaxError as error:
            place = Place(error.lineno or 1, max(error.offset or 1, 1), number)
            if re.search(r"(?m)^[ \t]*(from|import) .*torch", code):
                raise Unreadable(explain(error), place) from None
            self.unread.append((place, explain(error)))
            parsed, tree = blank(code), ast.Module([], [])
        self.tree.body += ast.increment_lineno(tree, len(line_starts(self.text)) - 1).body
        self._cells.append((offset, number))
        self.text += code
        self.parsed += parsed

    def _parse_cell(self, code: str, offset: int) -> tuple[str, ast.Module]:
        if code.lstrip().startswith("%%") and not _PYTHON_CELL.match(code.lstrip()):
            return blank(code), ast.Module([], [])
        starts = line_starts(code)
        lines = [code[start:end] for start, end in zip(starts, starts[1:])]
        first = next((line for line in lines if line.strip()), "")
        opener = "if 1:\n" if re.match(r"[ \t]+[^\s#]", first) else ""  # IPython takes an indented cell
        # The parser says which lines are magics: `% n` inside brackets or a string is not one.
        while True:
            try:
                tree = parse_310(opener + "".join(lines))
                return "".join(lines), ast.increment_lineno(tree, -len(opener.splitlines()))
            except SyntaxError as error:
                at = min((error.lineno or 1) - len(opener.splitlines()), len(lines))
                magics = [
                    i for i in range(at) if _MAGIC.match(lines[i].lstrip()) or lines[i].lstrip().startswith("0;  ")
                ]
                if not magics:
                    return self._parse("".join(lines), offset)
                _mask_magic(lines, magics[-1])

    def place(self, offset: int) -> Place:
        start, number = self._cells[bisect.bisect_right(self._cells, offset, key=lambda cell: cell[0]) - 1]
        line, column, _ = super().place(offset)
        return Place(line - self.line_number(start) + 1, column, number)

    def splice(self, edits: Sequence[Edit]) -> bytes:
        moved = []
        for edit in map(self._narrowed, edits):
            first = bisect.bisect_right(self._literals, edit.start, key=lambda literal: literal.offset) - 1
            for index in range(first, len(self._literals)):
                literal = self._literals[index]
                if index > first and literal.offset >= edit.end:
                    break
                marks = [m.start() for m in _JSON_CHARACTER.finditer(self._json, literal.start + 1, literal.end)]
                start, end = (marks[min(max(at - literal.offset, 0), len(marks) - 1)] for at in edit[:2])
                text = self._escape(edit.text, literal) if index == first else ""
                following = _skip(self._json, literal.end)
                if (
                    not text
                    and (start, end) == (marks[0], marks[-1])
                    and literal.in_list
                    and self._json[following] == '"'
                ):
                    start, end = literal.start, following  # a line that goes takes its string along
                moved.append(Edit(start, end, text))
        return apply(self._json, moved).encode("utf-8")

    def _narrowed(self, edit: Edit) -> Edit:
        """Without the end that stays the same, so that the lines there keep their strings."""
        same = len(os.path.commonprefix([self.text[edit.start : edit.end][::-1], edit.text[::-1]]))
        return Edit(edit.start, edit.end - same, edit.text[: len(edit.text) - same])

    def _escape(self, text: str, literal: _Literal) -> str:
        """Gives each new line a string of its own, as Jupyter does."""
        before = self._json[max(literal.start - 80, 0) : literal.start]
        separator = '",' + before[len(before.rstrip()) :] + '"' if literal.in_list else ""
        return ("\\n" + separator).join(json.dumps(line, ensure_ascii=False)[1:-1] for line in text.split("\n"))


def _mask_magic(lines: list[str], index: int) -> None:
    code = lines[index].lstrip(" \t")
    indent = lines[index][: -len(code)]
    if timed := _TIMED.match(code):  # the rest of the line is Python
        lines[index] = indent + blank(timed[0], "0;") + code[timed.end() :]
        return
    lines[index] = indent + blank(code, "0")
    while code.rstrip("\r\n").endswith("\\") and index + 1 < len(lines):
        index += 1
        code, lines[index] = lines[index], blank(lines[index])


def _skip(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    assert match
    return match.end()


def _items(text: str, position: int) -> Iterator[int]:
    """Where each value of the JSON array at `position` starts; for an object, keys and values by turns."""
    if text[position] not in "[{":
        raise ValueError("a list or an object was expected")
    position = _skip(text, position + 1)
    while text[position] not in "]}":
        yield position
        position = _skip(text, _DECODER.raw_decode(text, position)[1])


def _members(text: str, position: int) -> dict[str, int]:
    items = list(_items(text, position))
    return {_DECODER.raw_decode(text, key)[0]: value for key, value in zip(items[::2], items[1::2])}
