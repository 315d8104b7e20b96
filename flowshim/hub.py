"""torch.hub: models and weights from repositories and URLs. It shares PyTorch's cache folder."""

import builtins
import hashlib
import os
import re
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from tqdm import tqdm as tqdm

from . import _hub_repositories as _repositories
from ._core.errors import require
from .serialization import load as _load_checkpoint

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
urlparse = urllib.parse.urlparse
_chosen_dir: builtins.list[str] = []


def _get_torch_home() -> str:
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return os.path.expanduser(os.environ.get("TORCH_HOME", usual))


def get_dir() -> str:
    return _chosen_dir[-1] if _chosen_dir else os.path.join(_get_torch_home(), "hub")


def set_dir(d: Any) -> None:
    _chosen_dir[:] = [os.path.expanduser(d)]


def download_url_to_file(url: str, dst: str, hash_prefix: str | None = None, progress: bool = True) -> None:
    dst, digest = os.path.expanduser(dst), hashlib.sha256()
    with urllib.request.urlopen(url) as source, tempfile.TemporaryDirectory(dir=os.path.dirname(dst) or ".") as folder:
        partial, length = os.path.join(folder, "partial"), source.headers.get("Content-Length")
        with (
            open(partial, "wb") as file,
            tqdm(total=length and int(length), unit="B", unit_scale=True, disable=not progress) as bar,
        ):
            while chunk := source.read(1 << 20):
                file.write(chunk)
                digest.update(chunk)
                bar.update(len(chunk))
        require(not length or os.path.getsize(partial) == int(length), f"the download of {url} was cut short")
        require(
            digest.hexdigest().startswith(hash_prefix or ""),
            f'invalid hash value (expected "{hash_prefix}", got "{digest.hexdigest()}")',
        )
        os.replace(partial, dst)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    folder = model_dir or os.path.join(get_dir(), "checkpoints")
    name = file_name or os.path.basename(urlparse(url).path)
    path = os.path.join(folder, name)
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        named_hash = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, named_hash[1] if named_hash else None, progress)
    return _load_checkpoint(path, map_location=map_location, weights_only=weights_only)


def _from_github(github: str, force_reload: bool, trust_repo: bool | str, verbose: bool, skip_validation: bool) -> Path:
    def fetch(url: str, path: str) -> None:
        download_url_to_file(url, path, progress=False)

    return _repositories.cached(github, Path(get_dir()), fetch, force_reload, trust_repo, verbose, skip_validation)


def load(
    repo_or_dir: str | os.PathLike[str],
    model: str,
    *args: object,
    source: str = "github",
    trust_repo: bool | str = "check",
    force_reload: bool = False,
    verbose: bool = True,
    skip_validation: bool = False,
    **kwargs: object,
) -> Any:
    """Runs the repository's code, which imports torch: this turns the redirect on."""
    require(source.lower() in ("github", "local"), f'Unknown source: "{source}". Use "github" or "local".', ValueError)
    if source.lower() == "github":
        repo_or_dir = _from_github(str(repo_or_dir), force_reload, trust_repo, verbose, skip_validation)
    with _repositories.hubconf(repo_or_dir) as module:
        return _repositories.entry_point(module, model)(*args, **kwargs)


def list(
    github: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: bool | str = "check",
    verbose: bool = True,
) -> builtins.list[str]:
    with _repositories.hubconf(_from_github(github, force_reload, trust_repo, verbose, skip_validation)) as module:
        return [name for name in dir(module) if callable(getattr(module, name)) and not name.startswith("_")]


def help(
    github: str, model: str, force_reload: bool = False, skip_validation: bool = False, trust_repo: bool | str = "check"
) -> str | None:
    with _repositories.hubconf(_from_github(github, force_reload, trust_repo, True, skip_validation)) as module:
        return _repositories.entry_point(module, model).__doc__
