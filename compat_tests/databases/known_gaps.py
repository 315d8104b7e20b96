"""The one list of known gaps. Each is a strict expected failure: a gap that closes has to leave the list."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gap:
    reason: str
    error: type[Exception]  # what every failing sample must raise: a built-in class, or WorkerDied
    text: str  # with this in its message
    where: dict[str, str]  # variants -> entries, both separated by spaces
    modes: str = ""  # all, unless some are named. `cuda` counts as one

    def explains(self, error):
        return isinstance(error, self.error) and self.text in str(error)

    def pairs(self):
        return [(v, name) for variants, names in self.where.items() for v in variants.split() for name in names.split()]


_TOLERANCE = "Not equal to tolerance"
_GRID_SAMPLE = "nn.functional.grid_sample grid_sampler_2d grid_sampler_3d"
_LINEAR_LOSS = "nn.functional.linear_cross_entropy"
GAPS = [
    Gap("refuses to guess", NotImplementedError, "on the meta device", {"meta": "linalg.tensorinv linalg.tensorsolve"}),
    Gap(
        "in complex64 PyTorch loses digits that flowshim keeps", AssertionError, _TOLERANCE,
        {"complex64": "linalg.householder_product logsumexp"},
    ),
    Gap("for p=inf PyTorch's gradient is NaN", AssertionError, "nan location mismatch", {"complex64": "renorm"}),
    Gap("refuses bin edges that do not rise", ValueError, "monotonically", {"float32 strided layout": "histogramdd"}),
    Gap(
        "refuses a gradient that PyTorch gets wrong", NotImplementedError, "the gradient of as_strided_scatter",
        {
            "float32 method float16 bfloat16 complex64 autocast layout": "as_strided_scatter",
            "second overwritten mixed mixed_twice hooked zeros": "as_strided_scatter",
        },
    ),
    Gap(
        "refuses a write to a leaf, which PyTorch does not notice", RuntimeError, "a view of a leaf Variable",
        {"hooked": "unsafe_chunk unsafe_split"},
    ),
    Gap(
        "refuses half precision, in which PyTorch returns NaN", RuntimeError, "Expected a float32 or float64 tensor",
        {"float16 bfloat16": "matrix_exp"},
    ),
    Gap(
        "over one element the gradient is zero, and PyTorch's is noise", AssertionError, _TOLERANCE,
        {"float32 strided hooked": "nn.functional.layer_norm"},
    ),
    Gap(
        "PyTorch rounds inside the kernel; flowshim computes it in float32", AssertionError, _TOLERANCE,
        {
            "float16 bfloat16": f"native_batch_norm {_GRID_SAMPLE}",
            "float16": "nn.functional.layer_norm",
            "bfloat16": "fmod sinc nn.functional.fractional_max_pool2d nn.functional.nll_loss",
        },
    ),
    Gap(
        "PyTorch overflows inside the kernel; flowshim computes it in float32", AssertionError, "inf location mismatch",
        {"float16": "nn.functional.normalize nn.functional.soft_margin_loss"},
    ),
    Gap(
        "PyTorch's second derivative is off by 40% in float32; flowshim computes it in float64", AssertionError,
        _TOLERANCE, {"mixed_twice": "matrix_exp"},
    ),
    Gap(
        "PyTorch's chunked kernel has no second derivative, and flowshim has", AssertionError, "want False",
        {"zeros": f"{_LINEAR_LOSS}@chunked {_LINEAR_LOSS}@chunked_none"},
    ),
    Gap(
        "without the plugin, other tied values are picked", AssertionError, "Mismatched elements",
        {"int64 int16": "mode topk", "float16": "mode msort"}, modes="native0 cuda",
    ),
    Gap("a GPU picks other tied values", AssertionError, "Mismatched elements", {"bfloat16": "mode msort"}, "cuda"),
    Gap(
        "it works in bfloat16, in which a GPU rounds a product before it adds to it", AssertionError, _TOLERANCE,
        {"optimizer": "Muon"}, modes="cuda",
    ),
    Gap(
        "a GPU rounds a product before it adds the bias, and the sample's softmax is saturated", AssertionError,
        _TOLERANCE, {"bfloat16": "nn.functional.multi_head_attention_forward"}, modes="cuda",
    ),
    Gap(
        "on a GPU the result stays channels-last, as cuDNN's does", AssertionError, "strides differ",
        {"layout": "nn.functional.conv_transpose3d"}, modes="cuda",
    ),
    Gap("refuses bfloat16", NotImplementedError, "not implemented for", {"bfloat16 autocast": "nextafter"}),
    Gap(
        "gives float32 where PyTorch keeps the half type", AssertionError, "got ['torch.float32']",
        {"autocast": f"masked.logaddexp matrix_exp {_LINEAR_LOSS}@chunked"},
    ),
    Gap(
        "its statistics have the input's dtype, and on a GPU PyTorch's are float32", AssertionError, "want [",
        {"autocast": "native_batch_norm"},
    ),
]  # fmt: skip

_BY_ID = {(mode, *pair): gap for gap in GAPS for pair in gap.pairs() for mode in gap.modes.split() or [None]}


def find(variant, name, mode):
    return _BY_ID.get((mode, variant, name)) or _BY_ID.get((None, variant, name))


def raise_worst(errors, gap):
    """An error that the gap does not explain comes first."""
    if errors:
        raise min(errors, key=lambda error: gap is not None and gap.explains(error))
