"""The rules, one a file, in the order in which they run."""

from collections.abc import Callable, Iterator
from pathlib import Path

from ..context import File
from ..model import Remark
from . import (
    arguments,
    call_spelling,
    dynamic_imports,
    extensions,
    imports,
    launchers,
    libraries,
    oneflow_ops,
    python_version,
    redirect,
    requirements,
    support,
    variable,
)

SOURCE_RULES: dict[str, Callable[[File], None]] = {
    "variable": variable.apply,
    "call-spelling": call_spelling.apply,
    "oneflow-ops": oneflow_ops.apply,
    "imports": imports.apply,
    "dynamic-imports": dynamic_imports.apply,
    "redirect": redirect.apply,
    "arguments": arguments.apply,
    "unsupported": support.report_unsupported,
    "differs": support.report_differences,
    "host": support.report_host,
    "extensions": extensions.apply,
    "libraries": libraries.apply,
    "python-version": python_version.apply,
}
# These read files that are not Python, and yield a remark for each finding.
TEXT_RULES: dict[str, Callable[[Path, str, str], Iterator[Remark]]] = {
    "requirements": requirements.scan,
    "launchers": launchers.scan,
    "extensions": extensions.scan,
    "python-version": python_version.scan,
}
RULE_NAMES = tuple({**SOURCE_RULES, **TEXT_RULES})
