"""Reads a knowledge graph from files of triples, or makes a small one."""

import csv
import re
import sys
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Triple = tuple[str, str, str]
SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}
NO_DATA = re.compile(r'[\s,;|\x1a]*|\s*# .*|"?sep=."?')  # empty rows, comments and Excel's hint
COLUMN_NAMES = (
    r"h|s|head|subj(ect)?|source|src|from|lhs|e1|entity1|node1",
    r"r|p|rel(ation(ship)?)?|pred(icate)?|edge|property|label|type",
    r"t|o|tail|obj(ect)?|target|dst|to|rhs|e2|entity2|node2",
)


class DataError(Exception):
    pass


@dataclass
class Graph:
    """Each split has a row of head, relation and tail numbers for each triple."""

    entities: list[str]
    relations: list[str]
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


def numbered(train: list[Triple], valid: list[Triple], test: list[Triple]) -> Graph:
    entities = sorted({name for head, _, tail in train + valid + test for name in (head, tail)})
    relations = sorted({relation for _, relation, _ in train + valid + test})
    entity, relation = ({name: number for number, name in enumerate(names)} for names in (entities, relations))
    splits = ([(entity[h], relation[r], entity[t]) for h, r, t in split] for split in (train, valid, test))
    return Graph(entities, relations, *(np.array(split, dtype=np.int64).reshape(-1, 3) for split in splits))


def make_graph(side: int = 12) -> Graph:
    """Squares of a board, with a relation for each move of a king or a knight."""
    moves = [(x, y) for x in range(-2, 3) for y in range(-2, 3) if x * x + y * y in (1, 2, 5)]
    triples = [
        (f"{x},{y}", f"move {dx:+},{dy:+}", f"{x + dx},{y + dy}")
        for x in range(side)
        for y in range(side)
        for dx, dy in moves
        if 0 <= x + dx < side and 0 <= y + dy < side
    ]
    triples = [triples[index] for index in np.random.RandomState(0).permutation(len(triples))]
    tenth = len(triples) // 10
    return numbered(triples[2 * tenth :], triples[:tenth], triples[tenth : 2 * tenth])


def load_graph(folder: Path) -> Graph:
    """Reads train, test and, if it is there, valid; each a .tsv, .csv or .txt file."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    splits = []
    for name, pattern in (("train", "train"), ("valid", "valid|validation|val|dev"), ("test", "test")):
        found = sorted(
            path
            for path in folder.iterdir()
            if re.fullmatch(rf"(?i)(.*[-_.])?({pattern})(\.(tsv|csv|txt))?", path.name) and path.name[0] != "."
        )
        if len(found) > 1:
            raise DataError(f"{folder} has {' and '.join(path.name for path in found)}; keep one")
        if not found and name != "valid":
            raise DataError(f"{folder} has no {name}.tsv, {name}.csv or {name}.txt")
        splits.append(read_triples(found[0]) if found else [])
        if not splits[-1] and name != "valid":
            raise DataError(f"{found[0]} has no triples")
    return numbered(*splits)


def read_triples(path: Path) -> list[Triple]:
    numbered_lines = enumerate(re.split(r"\r\n|\r|\n", read_text(path)), 1)
    lines = [(number, line) for number, line in numbered_lines if not NO_DATA.fullmatch(line)]
    separator = find_separator([line for _, line in lines[:200]])
    rows, order, header = [], [0, 1, 2], None
    for number, line in lines:
        fields = split(line, separator)
        if not rows and header is None and (named := column_order(fields)):
            order, header = named, fields
        if fields == header:  # files that were joined repeat their header
            continue
        width = len(header or order)
        if len(fields) > width:  # spreadsheets add empty columns, and people line columns up with several tabs
            fields = [field for field in fields if field]
        if line.startswith("#") and len(fields) != width:
            continue
        if not max(order) < len(fields) <= width or not all(fields[column] for column in order):
            expected = f"head, relation and tail between {SEPARATORS[separator]}"
            raise DataError(f"{path}:{number}: expected {expected}, found {line[:80]!r}")
        rows.append((fields[order[0]], fields[order[1]], fields[order[2]]))
    if header is None and len(rows) > 20 and not set(rows[0]) & {name for row in rows[1:] for name in row}:
        print(f"{path}: taking {rows[0]} as a triple; if it is a header, write head, relation, tail", file=sys.stderr)
    return rows


def read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8")
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = len((raw[: error.start] + b".").splitlines())
        raise DataError(f"{path}:{line}: this is not UTF-8; save the file as UTF-8") from None
    if "\0" in text:
        raise DataError(f"{path}: this is not UTF-8 text; save the file as UTF-8")
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\u200b", ""))


def split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ")
    try:
        fields = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # a quote that is part of a name
        fields = line.split(separator)
    return [field.strip() for field in fields]


def find_separator(lines: list[str]) -> str:
    """The one that makes a header of the first line, or else splits most lines in three. Names may hold the others."""

    def fit(separator: str) -> int:
        if lines and column_order(split(lines[0], separator)):
            return len(lines)
        return sum(len(list(filter(None, split(line, separator)))) == 3 for line in lines)

    return max(SEPARATORS, key=fit)


def column_order(fields: list[str]) -> list[int] | None:
    """Where head, relation and tail are, if the fields are a header."""
    words = [re.sub(r"[\W_]+", "", field.lower()) for field in fields]
    order = [
        next((i for i, word in enumerate(words) if re.fullmatch(rf"({names})(entity|node|id|name|type)*", word)), -1)
        for names in COLUMN_NAMES
    ]
    return order if -1 not in order else None
