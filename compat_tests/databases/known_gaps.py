"""The one list of known gaps. Each is a strict expected failure: a gap that closes has to leave the list."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gap:
    reason: str
    error: type[Exception]  # what every failing sample must raise: a built-in class, or WorkerDied
    text: str  # with this in its message
    where: dict[str, str]  # variants -> entries, both separated by spaces
    modes: str = ""  # all, unless some are named

    def explains(self, error):
        return isinstance(error, self.error) and self.text in str(error)

    def pairs(self):
        return [(v, name) for variants, names in self.where.items() for v in variants.split() for name in names.split()]


_FOURIER = "fft.fft fft.fft2 fft.fftn fft.ifft fft.ifft2 fft.ifftn fft.ihfft fft.ihfft2 fft.ihfftn"
_FOURIER += " fft.rfft fft.rfft2 fft.rfftn"
_CASTS = "float32 strided method int64 float16"
_TOLERANCE = "Not equal to tolerance"
_GRID_SAMPLE = "nn.functional.grid_sample grid_sampler_2d grid_sampler_3d"
_STRIDES = "strides differ"
_SETTING = "the layout depends on an argument that is no tensor, which a rule cannot see"
_REFLECTED = "called by name on two tensors, PyTorch lets `self` decide the order"
_INDEXING_KERNEL = "the kernel for indexing ignores the layout of the index"
GAPS = [
    Gap(
        "its result would be complex", NotImplementedError, "OneFlow has no complex numbers",
        {
            "float32 second overwritten": f"{_FOURIER} complex linalg.eig linalg.eigvals polar stft view_as_complex",
            "strided layout": f"{_FOURIER} complex linalg.eig linalg.eigvals polar stft",
            "int64": _FOURIER,
            "float16": "complex polar view_as_complex",
            "method": "stft",
        },
    ),
    Gap(
        "there are no complex dtypes", NotImplementedError, "does not support the dtype complex",
        {
            f"{_CASTS} second overwritten layout": "cdouble cfloat chalf",
            "complex64": "imag istft nn.functional.silu@complex view_as_real",
        },
    ),
    Gap("there is no int16", NotImplementedError, "does not support the dtype int16", {f"{_CASTS} layout": "short"}),
    Gap("its result would be uint64", AttributeError, "no attribute 'hash_tensor'", {_CASTS: "hash_tensor"}),
    Gap("refuses bin edges that do not rise", ValueError, "monotonically", {"float32 strided layout": "histogramdd"}),
    Gap(
        "refuses a gradient that PyTorch gets wrong", NotImplementedError, "the gradient of as_strided_scatter",
        {"float32 method float16 second overwritten layout": "as_strided_scatter"},
    ),
    Gap("does not resize its target", RuntimeError, "doesn't match the broadcast shape", {"inplace": "addbmm"}),
    Gap(
        "refuses half precision, in which PyTorch returns NaN", RuntimeError, "Expected a float32 or float64 tensor",
        {"float16": "matrix_exp"},
    ),
    Gap(
        "PyTorch's is NaN, and ours zero", AssertionError, "nan location mismatch",
        {"second": "linalg.norm@subgradients_at_zero masked.logaddexp"},
    ),
    Gap("PyTorch rounds the weights to float32", AssertionError, _TOLERANCE, {"second": "cov"}),
    Gap(
        "over one element the gradient is zero, and PyTorch's is noise", AssertionError, _TOLERANCE,
        {"float32 strided": "nn.functional.layer_norm"},
    ),
    Gap(
        "PyTorch rounds inside the kernel; flowshim computes it in float32", AssertionError, _TOLERANCE,
        {"float16": f"native_batch_norm nn.functional.layer_norm {_GRID_SAMPLE}"},
    ),
    Gap(
        "PyTorch overflows inside the kernel; flowshim computes it in float32", AssertionError, "inf location mismatch",
        {"float16": "nn.functional.normalize nn.functional.soft_margin_loss"},
    ),
    Gap(
        "without the plugin, other tied values are picked", AssertionError, "Mismatched elements",
        {"int64": "mode topk", "float16": "mode msort"}, modes="native0",
    ),
    Gap(
        _SETTING, AssertionError, _STRIDES,
        {"layout": "linalg.lu_solve linalg.matrix_power fft.hfft fft.hfft2 fft.hfftn fft.irfft fft.irfft2 fft.irfftn"},
    ),
    Gap(
        "PyTorch returns a slice of a larger tensor", AssertionError, _STRIDES,
        {"layout": "linalg.lstsq linalg.lstsq@grad_oriented unravel_index"},
    ),
    Gap("PyTorch's layout comes from its intermediate results", AssertionError, _STRIDES, {"layout": "kron ldexp"}),
    Gap(
        "PyTorch picks among kernels, of which only some keep channels last", AssertionError, _STRIDES,
        {"layout": "nn.functional.conv_transpose3d"},
    ),
    Gap(_REFLECTED, AssertionError, _STRIDES, {"layout": "__rdiv__ __rand__ __ror__ __rxor__"}),
    Gap(_REFLECTED, AssertionError, _STRIDES, {"layout": "__radd__ __rmul__"}, modes="native0"),
]  # fmt: skip

# For the calls in test_result_layouts.py.
STRIDES_DIFFER = {
    "x.slice_scatter(c[:, :2], 1, 0, 2)": "PyTorch's result has the gaps that its input has",
    "x.sum_to_size(2, 4, 6, 8)": "PyTorch's result has the gaps that its input has",
    "F.max_pool1d(v, 2, return_indices=True)": _SETTING,
    "2**x": _SETTING,
}
STRIDES_DIFFER_IN_KERNELS = {"c[:, (y[0, 0] > 0).long()]": _INDEXING_KERNEL}

_BY_ID = {(mode, *pair): gap for gap in GAPS for pair in gap.pairs() for mode in gap.modes.split() or [None]}


def find(variant, name, mode):
    return _BY_ID.get((mode, variant, name)) or _BY_ID.get((None, variant, name))


def raise_worst(errors, gap):
    """An error that the gap does not explain comes first."""
    if errors:
        raise min(errors, key=lambda error: gap is not None and gap.explains(error))
