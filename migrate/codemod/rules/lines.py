"""Files that are not Python are read line by line, and only so far into each, so no input can slow a pattern down."""

import re
from collections.abc import Iterator

_LONGEST = 2000


def code_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that holds more than a comment, from its first word on, with the offset of that word."""
    for match in re.finditer(r"\S[^\n]*", text):
        if line := re.split(r"(?:^|\s)#", match[0][:_LONGEST])[0].rstrip():
            yield match.start(), line
