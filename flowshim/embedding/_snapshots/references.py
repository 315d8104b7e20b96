"""How a checkpoint names a snapshot: by its content, so that it gets its own rows or an error."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from flowshim.embedding._snapshots.folder import listed
from flowshim.embedding._snapshots.manifest import VERSION, Snapshot, SnapshotError


@dataclass(frozen=True)
class Reference:
    path: str
    snapshot: str
    sha256: str | None = None  # version 1 had only the name
    version: int = VERSION

    @staticmethod
    def of(text: str | bytes) -> "Reference":
        fields = json.loads(text)
        if fields["version"] not in (1, VERSION):
            raise SnapshotError(f"this checkpoint names a table in format {fields['version']}, of a newer flowshim")
        return Reference(**fields)

    def __str__(self) -> str:
        return json.dumps(asdict(self))

    @property
    def folder(self) -> Path:
        return Path(self.path, "snapshots", self.snapshot)

    def find(self, elsewhere: Sequence[Path]) -> Snapshot:
        """The folder may have been moved, or copied to one of the other paths."""
        paths, damage = list(dict.fromkeys([Path(self.path), *elsewhere])), None
        for path in paths:
            for name in sorted(listed(path), key=lambda name: name != self.snapshot):
                try:
                    found = Snapshot(path / "snapshots" / name)
                except SnapshotError as error:
                    damage = damage or (error if name == self.snapshot else None)
                    continue
                if found.digest == self.sha256 or (self.version, found.version, name) == (1, 1, self.snapshot):
                    return found
        places = " or ".join(map(str, paths))
        if damage:
            raise damage
        if any(self.snapshot in listed(path) for path in paths):
            raise SnapshotError(
                f"the snapshot {self.snapshot} in {places} has other rows than this checkpoint was saved with: the "
                "folder has been used by another run"
            )
        raise FileNotFoundError(f"this checkpoint's rows are in the snapshot {self.snapshot}, which is not in {places}")
