"""Fetches a GitHub repository into the folder that PyTorch's hub would use, and runs its hubconf.py."""

import contextlib
import importlib
import importlib.util
import itertools
import json
import os
import shutil
import sys
import tempfile
import urllib.error
import urllib.request
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from ._core.errors import require

SITE, API = "https://github.com", "https://api.github.com"
_TRUSTED_OWNERS = ("facebookresearch", "facebookincubator", "pytorch", "fairinternal")  # as in PyTorch


def _default_branch(repository: str, cache: Path) -> str:
    try:
        urllib.request.urlopen(f"{SITE}/{repository}/tree/main/").close()
    except urllib.error.HTTPError as error:
        if error.code != 404:
            raise
        return "master"
    except urllib.error.URLError as error:
        for branch in ("main", "master"):
            if (cache / f"{repository}/{branch}".replace("/", "_")).is_dir():
                return branch
        raise RuntimeError(f"there is no internet connection, and {repository} is not in {cache}") from error
    return "main"


def _confirm_trust(repository: str, folder: Path, trust_repo: bool | str | None) -> None:
    listed, entry = folder.with_name("trusted_list"), repository.replace("/", "_")
    is_known = listed.exists() and entry in listed.read_text().split()
    is_trusted = is_known or folder.is_dir() or repository.partition("/")[0] in _TRUSTED_OWNERS
    if trust_repo is False or (trust_repo is not True and not is_trusted):
        answer = input(f"hub is about to run code from {repository}. Trust it, now and later (y/N)? ")
        require(answer.lower() in ("y", "yes"), "Untrusted repository.")
    if not is_trusted:
        with listed.open("a") as file:
            print(entry, file=file)


def _heads(repository: str) -> Iterator[tuple[str, str]]:
    """The name and commit of each branch and tag."""
    token = os.environ.get("GITHUB_TOKEN")
    for kind in ("branches", "tags"):
        for page in itertools.count(1):
            request = urllib.request.Request(f"{API}/repos/{repository}/{kind}?per_page=100&page={page}")
            if token:
                request.add_unredirected_header("Authorization", f"token {token}")
            with urllib.request.urlopen(request) as response:
                heads = json.load(response)
            if not heads:
                break
            yield from ((head["name"], head["commit"]["sha"]) for head in heads)


def _download(repository: str, ref: str, folder: Path, fetch: Callable[[str, str], None]) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive, unpacked = os.path.join(scratch, "archive.zip"), Path(scratch, "unpacked")
        print(f'Downloading: "{SITE}/{repository}/zipball/{ref}" to {folder}')
        try:
            fetch(f"{SITE}/{repository}/zipball/{ref}", archive)
        except urllib.error.HTTPError as error:
            if error.code != 300:  # both a branch and a tag have this name
                raise
            fetch(f"{SITE}/{repository}/zipball/refs/heads/{ref}", archive)
        with zipfile.ZipFile(archive) as files:
            files.extractall(unpacked)
        tops = list(unpacked.iterdir()) if unpacked.is_dir() else []
        require(len(tops) == 1 and tops[0].is_dir(), f"the archive of {repository} does not hold one folder")
        shutil.rmtree(folder, ignore_errors=True)
        tops[0].rename(folder)


def cached(
    github: str,
    cache: Path,
    fetch: Callable[[str, str], None],
    force_reload: bool,
    trust_repo: bool | str | None,
    verbose: bool,
    skip_validation: bool,
) -> Path:
    repository, _, ref = github.partition(":")
    require(repository.count("/") == 1, f"expected 'owner/name' or 'owner/name:ref', but got {github!r}", ValueError)
    cache.mkdir(parents=True, exist_ok=True)
    ref = ref or _default_branch(repository, cache)
    folder = cache / f"{repository}/{ref}".replace("/", "_")
    _confirm_trust(repository, folder, trust_repo)
    if folder.is_dir() and not force_reload:
        if verbose:
            print(f"Using cache found in {folder}", file=sys.stderr)
        return folder
    # GitHub serves a fork's commits under the original's name too.
    is_own = skip_validation or any(name == ref or commit.startswith(ref) for name, commit in _heads(repository))
    require(is_own, f"Cannot find {ref} in {repository}. If it is a fork's commit, name that fork.", ValueError)
    _download(repository, ref, folder, fetch)
    return folder


@contextlib.contextmanager
def hubconf(folder: str | os.PathLike[str]) -> Iterator[ModuleType]:
    """Inside, the repository's own modules can be imported."""
    if "torch" not in sys.modules:  # its code was not migrated
        importlib.import_module("flowshim.redirect")
    spec = importlib.util.spec_from_file_location("hubconf", os.path.join(folder, "hubconf.py"))
    assert spec is not None and spec.loader is not None
    sys.path.insert(0, os.fspath(folder))
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        yield module
    finally:
        sys.path.remove(os.fspath(folder))


def entry_point(module: ModuleType, name: str) -> Callable[..., object]:
    require(isinstance(name, str), "Invalid input: model should be a string of function name", ValueError)
    absent = [needed for needed in getattr(module, "dependencies", ()) if importlib.util.find_spec(needed) is None]
    require(not absent, f"Missing dependencies: {', '.join(absent)}")
    require(callable(getattr(module, name, None)), f"Cannot find callable {name} in hubconf")
    found: Callable[..., object] = getattr(module, name)
    return found
