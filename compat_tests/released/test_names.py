"""What a release offered is still there. The lists under releases/ are never edited."""

import importlib.util
import json
import pkgutil

import pytest

from compat_tests.released.pins import FOLDER, command_line, parameters, read


def pinned(file, reader=read):
    found = [(path.parent.name, *item) for path in sorted(FOLDER.glob(f"*/{file}")) for item in reader(path).items()]
    assert found
    return [pytest.param(owner, value, id=f"{release}-{owner}") for release, owner, value in found]


@pytest.mark.parametrize(("owner", "names"), pinned("names.txt"))
def test_names(owner, names):
    if owner == "flowshim.redirect":  # importing it is its whole effect, which test_redirect.py holds
        assert importlib.util.find_spec(owner)
    else:
        found = pkgutil.resolve_name(owner if ":" in owner else f"{owner}:")
        assert [name for name in names if not hasattr(found, name)] == []


@pytest.mark.parametrize(("owner", "old"), pinned("signatures.json", lambda path: json.loads(path.read_text())))
def test_calls_that_worked_still_bind(owner, old):
    def by_position(listed):
        return [name for name, how in listed.items() if how.startswith("positional")]

    new = parameters(pkgutil.resolve_name(owner))
    assert [name for name in old if name not in new] == []
    assert by_position(new)[: len(by_position(old))] == by_position(old)
    required = [name for name, how in new.items() if not how.startswith("var") and "optional" not in how]
    assert [name for name in required if "optional" in old.get(name, "optional")] == []


@pytest.mark.parametrize(("command", "flags"), pinned("commands.txt"))
def test_commands_and_flags(command, flags):
    assert set(flags) - set(command_line()[command]) == set()
