"""The one list of known gaps. Each must still fail: a gap that closes has to leave the list."""

# reason -> (the variants that it concerns, or None for all; the entries)
GAPS = {}


def expected(variant):
    return {name for variants, names in GAPS.values() if variants is None or variant in variants for name in names.split()}


def assert_only_known_gaps(variant, tried, failures):
    known = expected(variant) & set(tried)
    new = {name: failure for name, failure in failures.items() if name not in known}
    assert not new, "\n".join(f"{name}: {failure}" for name, failure in new.items())
    assert not known - set(failures), f"no longer gaps: {sorted(known - set(failures))}"
