"""The one list of known gaps. Each must still fail: a gap that closes has to leave the list."""

# (the reason, the variants that it concerns or None for all, the entries)
GAPS = [
    ("its result would be uint64", None, "hash_tensor"),
    ("refuses bin edges that do not rise", {"float32", "strided", "second", "overwritten"}, "histogramdd"),
    ("refuses a gradient that PyTorch gets wrong", {"float32", "method", "float16", "second"}, "as_strided_scatter"),
    ("does not resize its target", {"inplace"}, "addbmm"),
    ("refuses half precision, in which PyTorch returns NaN", {"float16"}, "matrix_exp"),
    ("OneFlow has no second derivative", {"second"}, "nn.functional.grid_sample grid_sampler_2d grid_sampler_3d"),
    ("PyTorch's is NaN, and ours zero", {"second"}, "linalg.norm@subgradients_at_zero masked.logaddexp"),
    ("PyTorch rounds the weights to float32", {"second"}, "cov"),
    (
        "over one element the gradient is zero, and PyTorch's is noise",
        {"float32", "strided"},
        "nn.functional.layer_norm",
    ),
    (
        "PyTorch rounds, or overflows, inside the kernel; flowshim computes it in float32",
        {"float16"},
        "native_batch_norm nn.functional.layer_norm nn.functional.normalize nn.functional.soft_margin_loss "
        "nn.functional.grid_sample grid_sampler_2d grid_sampler_3d",
    ),
]


def assert_only_known_gaps(variant, tried, failures):
    known = {name for _, variants, names in GAPS if variants is None or variant in variants for name in names.split()}
    new = [f"{name}: {failure}" for name, failure in failures.items() if name not in known]
    closed = [f"{name}: no longer a gap" for name in known & set(tried) - set(failures)]
    assert not new + closed, "\n".join(new + closed)
