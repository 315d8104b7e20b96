"""The rules, one a file, in the order in which they run."""

from collections.abc import Callable, Iterator
from pathlib import Path

from ..context import File
from ..model import Severity
from . import (
    call_spelling,
    dynamic_imports,
    extensions,
    imports,
    launchers,
    python_version,
    redirect,
    requirements,
    support,
    variable,
)

SOURCE_RULES: dict[str, Callable[[File], None]] = {
    "variable": variable.apply,
    "call-spelling": call_spelling.apply,
    "imports": imports.apply,
    "dynamic-imports": dynamic_imports.apply,
    "redirect": redirect.apply,
    "unsupported": support.report_unsupported,
    "differs": support.report_differences,
    "host": support.report_host,
    "extensions": extensions.apply,
    "python-version": python_version.apply,
}
# These read files that are not Python, and yield an offset, a severity, a message and advice for each finding.
TEXT_RULES: dict[str, Callable[[Path, str, str], Iterator[tuple[int, Severity, str, str]]]] = {
    "requirements": requirements.scan,
    "launchers": launchers.scan,
    "extensions": extensions.scan,
    "python-version": python_version.scan,
}
RULE_NAMES = tuple({**SOURCE_RULES, **TEXT_RULES})
