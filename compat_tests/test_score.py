"""The command behind the figures in the README and in docs/differences.md."""

import re
import subprocess
import sys

import pytest

from compat_tests.databases.known_gaps import GAPS
from compat_tests.workers import ROOT
from tools.score import ROWS, Verdict, entries_of, worst


def rows_of(text):
    found = re.findall(r"^\| (.+?) \|((?: \d+ \|)+)$", text, re.MULTILINE)
    return {title: [int(count) for count in re.findall(r"\d+", counts)] for title, counts in found}


@pytest.mark.long
def test_a_known_gap_does_not_count_as_a_pass():
    refusals = [pair for gap in GAPS if gap.error is NotImplementedError and not gap.modes for pair in gap.pairs()]
    refused = next(name for variant, name in refusals if variant == "float32")
    command = [sys.executable, "-m", "tools.score", "--samples", "3", "add", refused, "SGD"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=400)
    rows = rows_of(done.stdout)
    assert (rows["Operators"], rows["Optimizers"]) == ([2, 1, 1, 0, 0, 0], [1, 1, 0, 0, 0, 0]), done.stderr
    assert f"float32-{refused}: NotImplementedError" in done.stderr


def test_a_refusal_hides_no_wrong_number():
    assert worst([NotImplementedError(), TypeError(), AssertionError()])[0] is Verdict.DIFFERS
    assert worst([NotImplementedError(), TypeError()])[0] is Verdict.RAISES


def test_the_docs_count_the_entries_that_there_are_and_the_readme_agrees():
    rows = rows_of((ROOT / "docs/differences.md").read_text())
    assert {title: rows[title][0] for title in ROWS} == {title: len(entries_of(row)) for title, row in ROWS.items()}
    entries, passing, *_ = rows["Operators"]
    assert f"{passing} of the {entries} entries" in (ROOT / "README.md").read_text()
