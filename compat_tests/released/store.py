"""Writes the files that later versions must open. At a release: `python -m compat_tests.released.store SCRATCH`.

A checkpoint holds its table's path, so SCRATCH should be an empty folder whose name says nothing about the machine.
"""

import importlib.metadata
import json
import pickle
import shutil
import sys
from pathlib import Path

import flowshim as torch
from compat_tests.released import documents, objects
from compat_tests.released.pins import FOLDER


def _save(value, folder, stem):
    (folder / f"{stem}.pickle").write_bytes(pickle.dumps(value))
    torch.save(value, folder / f"{stem}.pt")
    torch.save(value, folder / f"{stem}.legacy.pt", _use_new_zipfile_serialization=False)


def _write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def store_training(folder):
    parts = objects.untrained()
    objects.train(*parts)
    _save((parts, torch.get_rng_state()), folder, "objects")
    _save(([part.state_dict() for part in parts], torch.get_rng_state()), folder, "states")
    _write_json(folder / "next_losses.json", objects.train(*parts) + objects.train(*parts))


def store_table(folder, scratch):
    torch.manual_seed(5)
    table, optimizer = objects.table(scratch / "table")
    rows = {"checkpoint": objects.train_table(table, optimizer, 0)}
    torch.save([table.state_dict(), optimizer.state_dict()], folder / "table.pt")
    rows["best"] = objects.train_table(table, optimizer, 1)
    table.save_snapshot("best")
    table.close()
    shutil.copytree(scratch / "table/snapshots", folder / "table/snapshots")
    (folder / "table_rows.json").write_text(json.dumps(rows) + "\n")


def store_documents(folder, scratch):
    _write_json(folder / "report.json", documents.report(scratch / "project"))
    shutil.make_archive(folder / "migrated", "zip", scratch / "project")
    _write_json(folder / "verify.json", documents.verify(scratch))
    support = documents.support(scratch)
    # A few entries show the layout. names.txt has the names.
    support["modules"] = support["modules"][:1]
    for key in ("names", "oneflow"):
        support[key] = dict([next(item for item in support[key].items() if item[0].startswith("torch.Tensor.a"))])
    _write_json(folder / "support.json", support)


if __name__ == "__main__":
    folder, scratch = FOLDER / importlib.metadata.version("flowshim"), Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    _save(objects.tensors(), folder, "tensors")
    store_training(folder)
    store_table(folder, scratch)
    store_documents(folder, scratch)
