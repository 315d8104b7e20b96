"""The one list of known gaps. Each must still fail: a gap that closes has to leave the list."""

# (the reason, the variants that it concerns or None for all, the entries)
GAPS = [
    ("its result would be uint64", None, "hash_tensor"),
    ("refuses bin edges that do not rise", {"float32", "strided", "second", "overwritten"}, "histogramdd"),
]


def assert_only_known_gaps(variant, tried, failures):
    known = {name for _, variants, names in GAPS if variants is None or variant in variants for name in names.split()}
    new = [f"{name}: {failure}" for name, failure in failures.items() if name not in known]
    closed = [f"{name}: no longer a gap" for name in known & set(tried) - set(failures)]
    assert not new + closed, "\n".join(new + closed)
