"""The short-time Fourier transform, and its inverse."""

from .._core.declare import PUBLIC, F, op, ops
from .._core.errors import require
from .._core.tensor import Tensor
from .common import holds_anywhere


def _transform(name: str, frames: Tensor, size: int, normalized: bool) -> Tensor:
    return PUBLIC["torch.fft"][name](frames, size, -1, "ortho" if normalized else None)


def _window(given: Tensor | None, length: int, n_fft: int, like: Tensor) -> Tensor:
    """In the middle of a frame."""
    require(0 < length <= n_fft, f"expected 0 < win_length <= n_fft, but got win_length={length} and n_fft={n_fft}")
    window = ops.ones(length, dtype=like.dtype.to_real(), device=like.device) if given is None else given
    require(window.shape == (length,), f"expected a 1D window tensor of size equal to win_length={length}")
    before = (n_fft - length) // 2
    return window if length == n_fft else ops.constant_pad_nd(window, [before, n_fft - length - before])


@op(method=True, view=True, host=True)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    require(len(input.shape) in (1, 2), f"stft: expected a 1D or 2D tensor, but got {list(input.shape)}")
    require(
        input.is_floating_point() or input.is_complex(), "stft: expected a tensor of floating point or complex values"
    )
    require(align_to_window is None or not center, "stft align_to_window should only be set when center = false")
    is_complex = input.is_complex() or (window is not None and window.is_complex())
    require(
        return_complex is not None or is_complex, "stft requires the return_complex parameter be given for real inputs"
    )
    onesided = not is_complex if onesided is None else onesided
    require(not (onesided and is_complex), "Cannot have onesided output if window or input is complex")
    hop, length = n_fft // 4 if hop_length is None else hop_length, n_fft if win_length is None else win_length
    margin = n_fft // 2 if center else (n_fft - length) // 2 if align_to_window else 0
    mode = pad_mode if center else "constant"
    signal = F.pad(input.unsqueeze(-2), [margin, margin], mode).squeeze(-2) if margin else input
    require(
        0 < n_fft <= signal.shape[-1] and hop > 0, f"stft: expected 0 < n_fft <= {signal.shape[-1]} and hop_length > 0"
    )
    frames = signal.unfold(-1, n_fft, hop) * _window(window, length, n_fft, input)
    spectra = _transform("rfft" if onesided else "fft", frames, n_fft, normalized).mT
    return spectra if return_complex in (None, True) else ops.view_as_real(spectra)


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    """The sum of the frames, each at its place."""
    count, size = frames.shape[-2:]
    places = ops.arange(count, device=frames.device).unsqueeze(1) * hop + ops.arange(size, device=frames.device)
    total = frames.new_zeros(*frames.shape[:-2], size + hop * (count - 1))
    return total.index_add(-1, places.reshape(-1), frames.flatten(-2))


@op(method=True, view=True, host=True)
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    require(input.is_complex(), "istft requires a complex-valued input tensor matching the output from stft")
    require(
        len(input.shape) in (2, 3) and input.numel(), "istft: expected a tensor of 2 or 3 dimensions, and not empty"
    )
    onesided = input.shape[-2] != n_fft if onesided is None else onesided
    bins = n_fft // 2 + 1 if onesided else n_fft
    require(input.shape[-2] == bins, f"istft: expected the frequency dimension to be {bins}, but got {input.shape[-2]}")
    require(not (onesided and return_complex), "Cannot have onesided output if window or input is complex")
    hop, width = n_fft // 4 if hop_length is None else hop_length, n_fft if win_length is None else win_length
    require(0 < hop <= width, "istft: expected 0 < hop_length <= win_length")
    window = _window(window, width, n_fft, input)
    require(return_complex or not window.is_complex(), "Complex windows are incompatible with return_complex=False")
    frames = _transform("ifft" if return_complex else "irfft", input.mT, n_fft, normalized)
    signal = _overlapped(frames * window, hop)
    envelope = _overlapped(window.square().expand(input.shape[-1], n_fft), hop)
    start = n_fft // 2 if center else 0
    end = len(envelope) - start if length is None else start + length
    signal, envelope = signal[..., start:end], envelope[start:end]
    require(not holds_anywhere(envelope.abs() < 1e-11), "istft: window overlap add min: 1. The windows leave a gap")
    return ops.constant_pad_nd(signal / envelope, [0, end - start - len(envelope)])
