"""The command line. Each command imports its own code, so that none waits for another's."""

import sys
from pathlib import Path
from typing import Any

import click

from .codemod.model import UsageError

_PASS_ON = {"allow_interspersed_args": False}


class _Commands(click.Group):
    """`flowmigrate PATH` is short for `flowmigrate migrate PATH`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, "-h", "--help", "--version"):
            args = ["migrate", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if hasattr(stream, "reconfigure"):
                stream.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error)) from None


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    subcommand_metavar="PATH... | COMMAND [ARGS]...",
)
@click.version_option(package_name="flowshim")
def main() -> None:
    """Move a PyTorch project to OneFlow.

    \b
    flowmigrate PATH           rewrite a folder or file in place
    flowmigrate --diff PATH    show what would change (--check: only say whether)
    flowmigrate -o DIR PATH    write a migrated copy
    flowmigrate --undo PATH    take back the last run

    `flowmigrate migrate --help` lists the other options, such as --all-files, --try-imports and --target.
    """


@main.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--diff", is_flag=True, help="Write nothing; print a patch, and the report to standard error.")
@click.option("--check", is_flag=True, help="Write nothing; exit with 1 if a file would change.")
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="DIR", help="Write a migrated copy to DIR.")
@click.option("--undo", is_flag=True, help="Take back the last run that changed anything.")
@click.option("--target", type=click.Choice(["flowshim", "oneflow"]), help="What to import.  [default: flowshim]")
@click.option("--select", multiple=True, metavar="RULES", help="Apply only these rules, separated by commas.")
@click.option("--ignore", multiple=True, metavar="RULES", help="Leave these rules out.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Skip what matches, as in .gitignore.")
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text", help="The report's format.")
@click.option("--all-files", is_flag=True, help="Also rewrite requirements, conda environments and torchrun lines.")
@click.option("--try-imports", is_flag=True, help="Import each library under the redirect, in a child process.")
@click.option("-v", "--verbose", is_flag=True, help="List every change and place, and not only their count.")
@click.option("--strict", is_flag=True, help="Exit with 1 if there is any finding.")
def migrate(
    paths: tuple[Path, ...],
    diff: bool,
    check: bool,
    output: Path | None,
    undo: bool,
    style: str,
    verbose: bool,
    **options: Any,
) -> None:
    """Rewrite a project's source, and report what is left to do. This is the default command.

    Exit status: 0 when every file was handled, 1 when one could not be, 2 for wrong usage.
    """
    from .codemod import commands
    from .codemod.settings import Options

    if undo + bool(output) + (diff or check) > 1:
        raise click.UsageError("--undo, -o and --diff or --check cannot be combined")
    if undo:
        sys.exit(commands.undo(paths or [Path()], style))
    if not paths:
        raise click.UsageError("name the project's folder, or a file; `flowmigrate .` takes the working folder")
    sys.exit(
        commands.migrate(paths, Options(**options), diff=diff, check=check, output=output, style=style, verbose=verbose)
    )


@main.command(context_settings=_PASS_ON)
@click.option(
    "--nproc-per-node", "--nproc_per_node", "ranks", type=click.IntRange(1), metavar="N", help="Start N ranks."
)
@click.option(
    "--large-tables",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Keep the rows of each big nn.Embedding and nn.EmbeddingBag in DIR, out of memory.",
)
@click.option(
    "--min-rows",
    type=click.IntRange(1),
    metavar="N",
    help="The rows from which a table is big. By default it follows the machine's memory, up to a million.",
)
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module.")
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def run(
    ranks: int | None,
    large_tables: Path | None,
    min_rows: int | None,
    is_module: bool,
    script: str,
    args: tuple[str, ...],
) -> None:
    """Run an unchanged PyTorch script on OneFlow."""
    from .run import become, large_table_settings

    become(script, args, is_module, ranks, large_table_settings(large_tables, min_rows))


@main.command()
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), default=300, show_default=True, help="Seconds for each check."
)
@click.option("--gpu", is_flag=True, help="Check each family of CUDA kernels against the CPU, for a bug report.")
def doctor(timeout: float, gpu: bool) -> None:
    """Check that OneFlow can run here, and say how to mend what is wrong."""
    from .doctor import examine
    from .gpu_doctor.report import examine_gpu

    sys.exit((examine_gpu if gpu else examine)(timeout))


@main.command("stand-in")
@click.option("--wheel", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Only write it to DIR.")
def stand_in(wheel: Path | None) -> None:
    """Install a tiny package named torch, so that libraries install here without PyTorch."""
    from .stand_in import install, write_wheel

    click.echo(f"Wrote {write_wheel(wheel)}" if wheel else install())


_NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


@main.command(context_settings=_PASS_ON)
@click.option("--against", metavar="PORTED.py", help="Run this migrated or hand-ported copy on the OneFlow side.")
@click.option("--torch-python", metavar="PYTHON", help="The interpreter for the PyTorch side.")
@click.option("--steps", type=click.IntRange(1), metavar="N", help="Stop after N steps.")
@click.option(
    "--nproc-per-node",
    "--nproc_per_node",
    "ranks",
    type=click.IntRange(1),
    metavar="N",
    help="Run each side as N ranks.",
)
@click.option("--html", type=_NEW_FILE, help="Write one self-contained page.")
@click.option("--json", "json_path", type=_NEW_FILE, help="Write the result as JSON.")
@click.option(
    "--free-run/--no-free-run", default=None, help="Run again, unaligned, for the loss curves.  [default: with --html]"
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=300,
    show_default=True,
    help="Seconds of silence that count as a hang.",
)
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def verify(free_run: bool | None, **options: Any) -> None:
    """Run a script on PyTorch and on OneFlow, and name the first place where they part.

    Exit status: 0 they agree, 1 they diverge, 2 no comparison could be made.
    """
    from .verify import command

    sys.exit(command.verify(free_run=bool(options["html"]) if free_run is None else free_run, **options))
