"""Where each release's names and files are kept, and the terms in which they are listed."""

import inspect
from pathlib import Path

from flowmigrate.cli import main
from flowmigrate.codemod.rules import RULE_NAMES

FOLDER = Path(__file__).parent / "releases"


def parameters(function):
    """name -> how it can be given."""
    return {
        p.name: f"{p.kind.name.lower()}{'' if p.default is p.empty else ', optional'}"
        for p in inspect.signature(function).parameters.values()
    }


def command_line():
    """command -> its flags, each with its choices."""

    def flags(command):
        options = [option for option in command.params if option.param_type_name == "option"]
        found = [(flag, option) for option in options for flag in (*option.opts, *option.secondary_opts)]
        choices = [f"{flag}={choice}" for flag, option in found for choice in getattr(option.type, "choices", ())]
        return sorted([flag for flag, _ in found] + choices)

    commands = {f"flowmigrate {name}": flags(command) for name, command in main.commands.items()}
    commands["flowmigrate migrate"] += [f"--select={rule}" for rule in RULE_NAMES]
    return {"flowmigrate": flags(main), **commands}


def read(file):
    """An owner starts its line, and its names are indented below it."""
    found = {}
    for line in file.read_text().splitlines():
        if not line.startswith(" "):
            names = found[line] = []
        else:
            names += line.split()
    return found
