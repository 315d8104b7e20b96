# needs: torchaudio==2.11.1
"""Computes and augments features of a chirp, filters it, and takes a CTC step with a Conformer."""

import torch
import torchaudio
from torchaudio import functional as F
from torchaudio import transforms as T

torch.manual_seed(0)
time = torch.arange(4000) / 8000
wave = torch.stack([(2000 * time**2 + 900 * time).sin(), (3000 * time).sin()]) * 0.5 + 0.05 * torch.randn(2, 4000)
mel = T.AmplitudeToDB()(T.MelSpectrogram(8000, 256, n_mels=16)(wave))
spectrum = T.Spectrogram(256, power=None)(wave)
found = [mel, T.MFCC(8000, 8, melkwargs={"n_mels": 16})(wave), T.Resample(8000, 6000)(wave), T.TimeMasking(5)(mel)]
found += [T.InverseSpectrogram(256)(spectrum), T.TimeStretch(n_freq=129)(spectrum, 1.2).abs(), F.compute_deltas(mel)]
found += [T.GriffinLim(256, 2)(spectrum.abs() ** 2), T.MuLawEncoding()(wave).float(), F.fftconvolve(wave, wave[:, :50])]
found += [
    F.lowpass_biquad(wave[:, :500], 8000, 500),
    torchaudio.compliance.kaldi.fbank(wave[:1], sample_frequency=8000),
]
found += [F.overdrive(wave), F.detect_pitch_frequency(wave, 8000), T.InverseMelScale(129, 16, 8000)(mel.clamp(min=0))]
model, lengths = torchaudio.models.Conformer(16, 2, 32, 1, 3), torch.tensor([32, 25])
logits, _ = model(mel.mT / 10, lengths)
loss = torch.nn.functional.ctc_loss(
    logits.log_softmax(2).transpose(0, 1), torch.randint(1, 16, (2, 4)), lengths, lengths // 8
)
loss.backward()
print("result:", [each.square().mean().item() for each in (*found, loss, next(model.parameters()).grad)])
