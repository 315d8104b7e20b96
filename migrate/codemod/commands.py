"""Migrating and undoing, from paths to printed report and exit status."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from . import engine, journal
from .model import UsageError
from .report import VERSION, Report, printable, shown
from .settings import Options


def migrate(
    paths: Sequence[Path], options: Options, diff: bool, check: bool, output: Path | None, style: str, verbose: bool
) -> int:
    groups = engine.group(paths)
    if diff and style == "json":
        raise UsageError("--diff and --format json both want standard output; use --check with --format json")
    if output is not None:
        if len(groups) > 1:
            raise UsageError("-o copies one folder, or files of one folder")
        engine.check_destination(output)
    migrations = [engine.plan(root, files, options, in_place=output is None) for root, files in groups]
    if output is not None:
        try:
            engine.write_copy(migrations[0], output)
        except OSError as error:
            print(printable(f"The copy in {output} is not complete: {error}"), file=sys.stderr)
            return 1
    elif not (diff or check):
        for migration in migrations:
            engine.write_in_place(migration)
    report = Report(migrations, written=not (diff or check), output=output)
    if diff:
        sys.stdout.buffer.write(report.diff())
        sys.stdout.flush()
    print(report.json() if style == "json" else report.text(verbose), file=sys.stderr if diff else sys.stdout)
    return report.exit_status(check)


def undo(paths: Sequence[Path], style: str) -> int:
    restored: list[Path] = []
    refused: dict[Path, str] = {}
    for root, files in engine.group(paths):
        if files:  # their record may be that of a whole project above them
            root = next((folder for folder in (root, *root.parents) if (folder / journal.FOLDER).is_dir()), root)
        try:
            undone = journal.undo(root, files)
        except (OSError, journal.JournalError) as error:
            refused[root] = str(error)
        else:
            restored += undone.restored
            refused |= undone.refused
    if style == "json":
        errors = [{"file": shown(path), "message": reason} for path, reason in refused.items()]
        print(json.dumps({"version": VERSION, "restored": [*map(shown, restored)], "errors": errors}, indent=2))
        return int(bool(refused))
    lines = [f"restored {shown(path)}" for path in restored]
    lines += [f"left alone {shown(path)}: {reason}" for path, reason in refused.items()]
    if refused:
        lines.append(f"The old contents stay in {journal.FOLDER}, and --undo can be run again.")
    print("\n".join(map(printable, lines)) or "Nothing to undo.")
    return int(bool(refused))
