"""A Python file as text and syntax tree, and the way back to its exact bytes."""

import ast
import bisect
import codecs
import re
from collections.abc import Sequence
from functools import cached_property

from .model import Edit, Place, Unreadable
from .syntax import line_starts, mask_newer_syntax, parse_310

_COOKIE = re.compile(rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n|\r|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)")
_PYTHON_2 = re.compile(r"""^\s*(print|exec)\s+[^\s(=]|^\s*except\s[^:(]*,|^\s*raise\s+\w+\s*,|<>|\d+L\b|\bur["']""")


class Source:
    """`text` is the code as written; `parsed` is laid out the same, with what `ast` cannot read masked."""

    text: str
    parsed: str
    tree: ast.Module

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self.newer_syntax: list[tuple[int, str]] = []
        self.unread: list[tuple[Place, str]] = []
        self._load()

    def _load(self) -> None:
        self._bom = codecs.BOM_UTF8 if self.raw.startswith(codecs.BOM_UTF8) else b""
        self.text = self._decode(self.raw[len(self._bom) :])
        try:
            self.parsed, self.tree = self._parse(re.sub("[\udc80-\udcff]", "?", self.text), 0)
        except SyntaxError as error:
            raise Unreadable(explain(error), Place(error.lineno or 1, max(error.offset or 1, 1))) from None

    def _decode(self, body: bytes) -> str:
        if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise Unreadable("it is saved as UTF-16, which Python cannot run; save it as UTF-8")
        cookie = _COOKIE.match(body)
        self.encoding = cookie[1].decode() if cookie else "utf-8"
        if family := re.match(r"(?i)(utf[-_]8|latin[-_]1|iso[-_]8859[-_]1)[-_]", self.encoding):
            self.encoding = family[1]  # Emacs writes utf-8-unix
        try:
            return body.decode(self.encoding)
        except LookupError:
            raise Unreadable(f"it declares an unknown encoding, {self.encoding}") from None
        except UnicodeError as error:
            if not cookie and _imports_anyway(body):
                return body.decode("utf-8", "surrogateescape")
            line = len((body[: getattr(error, "start", 0)] + b".").splitlines())
            advice = "save it as UTF-8, or name its encoding in a `# coding:` line"
            raise Unreadable(f"it is not valid {self.encoding}; {advice}", Place(line, 1)) from None

    def _parse(self, code: str, offset: int) -> tuple[str, ast.Module]:
        try:
            return code, parse_310(code)
        except SyntaxError as error:
            masked = None if _PYTHON_2.search((error.text or "")[:500]) else mask_newer_syntax(code)
            if masked is None:
                raise
        tree = parse_310(masked[0])
        self.newer_syntax += [(offset + start, what) for start, what in masked[1]]
        return masked[0], tree

    @cached_property
    def starts(self) -> list[int]:
        return line_starts(self.text)

    def offset(self, line: int, utf8_column: int) -> int:
        start = self.starts[line - 1]
        before = self.parsed[start : start + utf8_column]
        return start + (utf8_column if before.isascii() else len(before.encode()[:utf8_column].decode(errors="ignore")))

    def span(self, node: ast.expr | ast.stmt | ast.alias | ast.keyword) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return self.offset(node.lineno, node.col_offset), self.offset(node.end_lineno, node.end_col_offset)

    def line_number(self, offset: int) -> int:
        return bisect.bisect_right(self.starts, offset)

    def line_span(self, offset: int) -> tuple[int, int]:
        """The line that holds `offset`, with its line end."""
        number = self.line_number(offset)
        return self.starts[number - 1], self.starts[number] if number < len(self.starts) else len(self.text)

    def newline_at(self, offset: int) -> str:
        match = re.search(r"\r\n|\r|\n", self.text[slice(*self.line_span(offset))]) or re.search(
            r"\r\n|\r|\n", self.text
        )
        return match[0] if match else "\n"

    def place(self, offset: int) -> Place:
        line = self.line_number(offset)
        return Place(line, offset - self.starts[line - 1] + 1)

    def splice(self, edits: Sequence[Edit]) -> bytes:
        """The file with sorted `edits` applied, and every other byte as it was."""
        body = self.raw[len(self._bom) :]
        if self.text.encode(self.encoding, "surrogateescape") == body:
            return self._bom + apply(self.text, edits).encode(self.encoding, "surrogateescape")
        # Some encodings have two spellings of one character, so the text cannot be encoded again.
        decoder, ends = codecs.getincrementaldecoder(self.encoding)(), [0]
        for index in range(len(body)):
            ends += [index + 1] * len(decoder.decode(body[index : index + 1]))
        moved = [Edit(ends[e.start], ends[e.end], e.text.encode(self.encoding).decode("latin-1")) for e in edits]
        result = apply(body.decode("latin-1"), moved).encode("latin-1")
        if result.decode(self.encoding, "replace") != apply(self.text, edits):
            raise Unreadable(f"its encoding, {self.encoding}, cannot be edited in place; save it as UTF-8")
        return self._bom + result


def apply(text: str, edits: Sequence[Edit]) -> str:
    pieces, position = [], 0
    for edit in edits:
        if edit.start < position:
            raise Unreadable("two rules want to change the same code; leave one out with --ignore")
        pieces += [text[position : edit.start], edit.text]
        position = edit.end
    return "".join(pieces) + text[position:]


def explain(error: SyntaxError) -> str:
    line = (error.text or "")[:500]
    if re.search(r"\basync\s*=", line):
        return "`async` has been a keyword since Python 3.7; write `non_blocking=` for `async=`"
    if _PYTHON_2.search(line):
        return f"it looks like Python 2 ({error.msg}); convert it to Python 3 first"
    return f"it is not valid Python ({error.msg})"


def _imports_anyway(body: bytes) -> bool:
    """Python imports a file whose undecodable bytes are all in comments."""
    try:
        ast.parse(body)
    except (SyntaxError, ValueError):
        return False
    return True
