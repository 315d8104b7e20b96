"""Parses source with `ast`, which is fast. Syntax newer than Python 3.10 is found by libcst and masked first."""

import ast
import re
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import libcst

_LINE_END = re.compile(r"\r\n|\r|\n")


def line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in _LINE_END.finditer(text))]


def blank(text: str, lead: str = "", tail: str = "") -> str:
    """Spaces in place of `text`, keeping its lines, between `lead` and `tail`."""
    return lead + re.sub(r"[^\r\n]", " ", text[len(lead) : len(text) - len(tail)]) + tail


def parse_310(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user's invalid escapes are not ours to report
        try:
            return ast.parse(text, feature_version=(3, 10))
        except ValueError as error:
            raise SyntaxError(str(error)) from None


def mask_newer_syntax(text: str) -> tuple[str, list[tuple[int, str]]] | None:
    """Text of the same layout that 3.10 parses, and the offset and name of each construct; None if there is none."""
    import libcst as cst
    from libcst import matchers
    from libcst.metadata import MetadataWrapper, PositionProvider

    plain = re.sub(r"\r(?!\n)", "\n", text)
    try:
        wrapper = MetadataWrapper(cst.parse_module(plain), unsafe_skip_copy=True)
        positions = wrapper.resolve(PositionProvider)
    except (cst.ParserSyntaxError, cst.CSTValidationError, ValueError):
        return None
    starts, found = line_starts(plain), []
    masked = list(plain)
    for node in matchers.findall(wrapper.module, matchers.MatchIfTrue(lambda node: type(node).__name__ in _NEWER)):
        span = positions[node]
        start, end = (starts[point.line - 1] + point.column for point in (span.start, span.end))
        current = "".join(masked[start:end])
        if current == plain[start:end] and (replacement := _mask(node, current)) is not None:
            masked[start:end] = replacement
            found.append((start, _NEWER[type(node).__name__]))
        elif isinstance(node, (cst.ExceptStarHandler, cst.ExceptHandler)) and (head := _mask(node, current)):
            masked[start:end] = head
    return ("".join(masked), found) if found else None


_NEWER = {
    "TypeAlias": "a `type` statement (Python 3.12)",
    "TypeParameters": "type parameters (Python 3.12)",
    "ExceptStarHandler": "`except*` (Python 3.11)",
    "ExceptHandler": "`except` with no parentheses (Python 3.14)",
    "FormattedString": "an f-string that reuses its quotes, or holds a backslash or line break (Python 3.12)",
    "TemplatedString": "a t-string (Python 3.14)",
    "Index": "`*` in a subscript (Python 3.11)",
    "Annotation": "`*` in an annotation (Python 3.11)",
}


def _mask(node: "libcst.CSTNode", code: str) -> str | None:
    import libcst as cst

    if isinstance(node, cst.TypeAlias):
        return blank(code, "(", ")")
    if isinstance(node, cst.TypeParameters):
        return re.sub(r" (\r?\n)", r"\\\1", blank(code))
    if isinstance(node, cst.ExceptStarHandler):
        return code.replace("*", " ", 1)
    if isinstance(node, cst.ExceptHandler):
        # `except A, e:` is far more often Python 2 than Python 3.14, so only capitalised names count.
        match = re.match(r"except +(?:\w+\.)*[A-Z]\w*((?:, *(?:\w+\.)*[A-Z]\w+)+) *:", code)
        return match and code[: match.start(1)] + blank(match[1]) + code[match.end(1) :]
    if isinstance(node, cst.Index):
        return code.replace("*", " ", 1) if node.star else None
    if isinstance(node, cst.Annotation):
        return code.replace("*", " ", 1) if isinstance(node.annotation, cst.StarredElement) else None
    try:
        parse_310(f"({code})")
    except SyntaxError:
        return blank(code, '"""', '"""') if len(code) >= 6 else blank(code, '"', '"')
    return None
