"""A distribution named torch that holds only a redirect. With it, installers leave PyTorch's gigabytes out."""

import base64
import hashlib
import os
import sys
import sysconfig
import zipfile
from importlib import metadata
from pathlib import Path

from .codemod.model import UsageError
from .codemod.support import Support

_LOCAL_VERSION = "+flowshim"
_PACKAGE = '''\
"""Not PyTorch: `flowmigrate stand-in` put this here, and it makes `import torch` give flowshim."""

import importlib
import sys

del sys.modules[__name__]
importlib.import_module("flowshim.redirect")
sys.modules[__name__] = sys.modules["flowshim"]
'''
_FUNCTORCH = '''\
"""Not PyTorch's: under the redirect, flowshim answers to this name."""

import importlib
import sys

del sys.modules[__name__]
importlib.import_module("flowshim.redirect")
importlib.import_module(__name__)
'''
_TORCHRUN = "from flowshim.distributed.run import main\n\nmain()\n"


def _version() -> str:
    return Support.load().follows + _LOCAL_VERSION


def _files(script: str, python: str) -> dict[str, str]:
    info = f"torch-{_version()}.dist-info"
    about = f"Metadata-Version: 2.1\nName: torch\nVersion: {_version()}\nSummary: flowshim's stand-in for PyTorch\n"
    files = {
        "torch/__init__.py": _PACKAGE,
        "functorch/__init__.py": _FUNCTORCH,
        script: f"#!{python}\n{_TORCHRUN}",
        f"{info}/METADATA": about,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: flowmigrate\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = "".join(f"{name},sha256={_hash(text)},{len(text.encode())}\n" for name, text in files.items())
    return {**files, f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}


def _hash(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()


def write_wheel(folder: Path) -> Path:
    path = folder / f"torch-{_version()}-py3-none-any.whl"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as wheel:
            for name, text in _files(f"torch-{_version()}.data/scripts/torchrun", "python").items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (0o100755 if text.startswith("#!") else 0o100644) << 16
                wheel.writestr(entry, text)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    return path


def install() -> str:
    """By hand, since an environment that uv made has no pip. Any installer can remove it."""
    site = Path(sysconfig.get_path("purelib"))
    present = next(iter(metadata.distributions(name="torch", path=sys.path)), None)
    if present is not None and present.version == _version():
        return f"torch {_version()} is installed already."
    if present is not None or (site / "torch").exists():
        raise UsageError("this environment has a torch already: uninstall that first, or use a new environment")
    script = os.path.relpath(Path(sysconfig.get_path("scripts"), "torchrun"), site)
    try:
        for name, text in _files(script, sys.executable).items():
            (site / name).parent.mkdir(exist_ok=True)
            (site / name).write_text(text, encoding="utf-8")
        (site / script).chmod(0o755)
    except OSError as error:
        raise UsageError(f"cannot install into {site}: {error.strerror}; --wheel DIR writes a wheel") from None
    return f"Installed torch {_version()}: `import torch` gives flowshim here. `pip uninstall torch` takes it back."
