"""The snapshots at a path. Each is a folder that gets its name only when all that it names has been synced."""

import contextlib
import json
import os
import re
import shutil
from pathlib import Path

from flowshim.embedding._snapshots.manifest import Manifest, Snapshot, SnapshotError, digest_of
from flowshim.embedding._snapshots.parts import signature_of
from flowshim.serialization._atomic import sync_folder

_FOLDER = re.compile(r"(\d{6,})(?:-(.+))?")
_CHECKPOINTS = "checkpoints"  # it exists once a state dict has named the snapshot, and has a line for each saved file


def listed(path: Path) -> list[str]:
    """Oldest first."""
    names = [entry.name for entry in path.glob("snapshots/*") if _FOLDER.fullmatch(entry.name)]
    return sorted(names, key=lambda name: int(name.partition("-")[0]))


def named(path: Path, name: str) -> Snapshot:
    names = listed(path)
    matches = names if name == "latest" else [n for n in names if name in (n, n.partition("-")[2])]
    if not matches:
        raise FileNotFoundError(f"{path} has no snapshot {name!r}. It has: {', '.join(names) or 'none'}")
    return Snapshot(path / "snapshots" / matches[-1])


def check_label(label: str | None) -> None:
    if label is not None and (label == "latest" or not re.fullmatch(r"\w[\w.-]{0,99}", label)):
        raise ValueError(
            f"a snapshot's name is up to 100 letters, digits, '_', '.' and '-', and not 'latest': {label!r}"
        )


def commit(path: Path, label: str | None, manifest: Manifest) -> tuple[str, str]:
    """The new snapshot's name and digest."""
    names, digest = listed(path), digest_of(manifest)
    name = f"{int(names[-1].partition('-')[0]) + 1 if names else 1:06d}" + (f"-{label}" if label else "")
    partial = path / "snapshots" / f".partial-{name}"
    try:
        partial.mkdir(parents=True)
        with open(partial / "manifest.json", "x") as file:
            json.dump({**manifest, "sha256": digest}, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        for folder in (path / "parts", partial):
            sync_folder(folder)
        partial.rename(partial.with_name(name))
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    sync_folder(partial.parent)
    sync_folder(path)
    return name, digest


def note_checkpoint(snapshot: Path, file: Path | None = None) -> None:
    with contextlib.suppress(OSError), open(snapshot / _CHECKPOINTS, "a") as notes:  # it may be read-only, or gone
        if file is not None:
            notes.write("\n" + json.dumps([str(file.resolve()), signature_of(file)]))


def _has_checkpoint(snapshot: Path) -> bool:
    """Whether a file that was saved with it is still there, and unchanged."""
    for line in (snapshot / _CHECKPOINTS).read_text().splitlines():
        with contextlib.suppress(ValueError):  # a kill may have cut the line short
            file, signature = json.loads(line)
            if signature and list(signature_of(Path(file))[1:]) == signature[1:]:
                return True
    return False


def prune(path: Path, keep: int) -> list[str]:
    """Named snapshots stay, and do not count. It returns those removed that a state dict has named."""
    handed_out = []
    for name in [name for name in listed(path) if name.isdigit()][:-keep]:
        snapshot = path / "snapshots" / name
        if (snapshot / _CHECKPOINTS).exists():
            if _has_checkpoint(snapshot):
                continue
            handed_out.append(name)
        snapshot.rename(snapshot.with_name(f".partial-old-{name}"))
    tidy(path)
    return handed_out


def tidy(path: Path) -> None:
    """For the one writer. It removes what was cut short, and the parts that no snapshot has."""
    sync_folder(path / "snapshots")  # a snapshot must be gone for good before its parts go
    for left_over in path.glob("snapshots/.partial-*"):
        shutil.rmtree(left_over, ignore_errors=True)
    try:
        needed = {part for name in listed(path) for part in Snapshot(path / "snapshots" / name).names_of_parts()}
    except SnapshotError:  # what that one needs is not known
        return
    for part in path.glob("parts/*"):
        if part.name not in needed and re.fullmatch(r"[0-9a-f]{64}|\.partial-\w+", part.name):
            part.unlink(missing_ok=True)
