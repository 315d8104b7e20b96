"""torchaudio's compiled ops, written anew. torch.ops.load_library defines them in the place of its files."""

import numpy as np
from scipy import signal

from .._core.declare import ops
from .._core.errors import refuse
from .._core.tensor import Tensor
from .registration import lasting


def _feed_back(input: Tensor, coefficients: Tensor, output: Tensor) -> None:
    """The recursive half of a filter. Each channel's coefficients are reversed, and `output` starts with zeros."""
    samples = input.detach().cpu().numpy()
    for channel, reversed_row in enumerate(coefficients.detach().cpu().numpy()):
        filtered = signal.lfilter(np.ones(1, samples.dtype), reversed_row[::-1], samples[:, channel])
        output[:, channel, len(reversed_row) - 1 :] = ops.from_numpy(filtered).to(output.device)


def _overdrive(waveform: Tensor, clipped: Tensor, last_in: Tensor, last_out: Tensor, output: Tensor) -> None:
    """Mixes in the clipped signal, less its constant part."""
    start = (last_out * 0.995 - last_in).detach().numpy()[:, None]
    filtered, _ = signal.lfilter([1, -1], [1, -0.995], clipped.detach().numpy(), zi=start)
    output.copy_(waveform.detach() * 0.5 + ops.from_numpy(filtered) * 0.75)


for _namespace, _schema, _kernel in (
    ("_torchaudio", "cuda_version() -> int?", lambda: None),
    ("_torchaudio", "is_align_available() -> bool", lambda: False),
    ("torchaudio", "_lfilter_core_loop(Tensor input, Tensor a_coeff_flipped, Tensor(a!) output) -> ()", _feed_back),
    (
        "torchaudio",
        "_overdrive_core_loop(Tensor waveform, Tensor temp, Tensor last_in, Tensor last_out, Tensor(a!) output) -> ()",
        _overdrive,
    ),
    (
        "torchaudio",
        "rnnt_loss_forward(Tensor logits, Tensor targets, Tensor logit_lengths, Tensor target_lengths, int blank, "
        "float clamp, bool fused_log_softmax) -> (Tensor, Tensor)",
        lambda *_: refuse("torchaudio's rnnt_loss", "it is compiled against PyTorch"),
    ),
):
    lasting(_namespace).impl(lasting(_namespace).define(_schema), _kernel, "CompositeExplicitAutograd")  # type: ignore[arg-type]
