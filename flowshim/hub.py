"""torch.hub, as far as downloading and caching weights. It shares PyTorch's cache folder."""

import hashlib
import os
import re
import tempfile
import urllib.parse
import urllib.request
from typing import Any

from tqdm import tqdm as tqdm

from . import _standins
from ._core.errors import require

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
urlparse = urllib.parse.urlparse
_chosen_dir: list[str] = []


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
    from .serialization import load

    folder = model_dir or os.path.join(get_dir(), "checkpoints")
    name = file_name or os.path.basename(urlparse(url).path)
    path = os.path.join(folder, name)
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        named_hash = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, named_hash[1] if named_hash else None, progress)
    return load(path, map_location=map_location, weights_only=weights_only)


_standins.add_to(globals())
