"""The list of entries and the list of gaps must not hide a test."""

import collections

import pytest

from compat_tests.databases.entries import listed
from compat_tests.databases.known_gaps import GAPS, Gap, raise_worst
from compat_tests.databases.variants import VARIANTS, failures, names, trials
from compat_tests.workers import CUDA, MODES

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("variant", VARIANTS)
def test_what_has_no_id_has_nothing_to_compare(variant):
    left_out = set(names(variant)) - set(listed(variant))
    assert [name for name in sorted(left_out) if trials(variant, name)] == [], "entries.py says how to update its list"


def test_comparing_nothing_is_no_pass():
    with pytest.raises(LookupError, match="nothing was compared"):
        failures("int64", "linalg.inv")


def test_each_gap_names_ids_that_exist_and_that_no_other_gap_names():
    ids = {(mode, variant, name) for variant in VARIANTS for name in listed(variant) for mode in (*MODES, CUDA)}
    named = [(mode, *pair) for gap in GAPS for pair in gap.pairs() for mode in gap.modes.split() or (*MODES, CUDA)]
    assert set(named) - ids == set()
    assert [key for key, count in collections.Counter(named).items() if count > 1] == []


def test_a_gap_in_one_sample_hides_no_fault_in_another():
    gap = Gap("a reason", NotImplementedError, "complex", {})
    with pytest.raises(ValueError):
        raise_worst([NotImplementedError("complex"), ValueError("complex"), NotImplementedError("complex")], gap)
