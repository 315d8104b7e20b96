# needs: transformers==5.20.2
"""Pretrained Whisper-tiny transcribes a synthetic voice."""

import numpy as np
import torch
from scipy import signal
from transformers import WhisperForConditionalGeneration, WhisperProcessor

RATE = 16000


def vowel(formants, seconds):
    """A falling buzz, through the resonances of a mouth."""
    pitch = np.linspace(130, 100, int(seconds * RATE))
    sound = signal.sawtooth(2 * np.pi * np.cumsum(pitch) / RATE)
    for formant in formants:
        sound = signal.lfilter([1], [1, -1.96 * np.cos(2 * np.pi * formant / RATE), 0.98**2], sound)
    return np.pad(0.5 * sound / np.abs(sound).max() * signal.get_window(("tukey", 0.4), len(sound)), 1200)


audio = np.concatenate([vowel(formants, 0.4) for formants in ((730, 1090, 2440), (270, 2290, 3010), (570, 840, 2410))])
processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
features = processor(audio, sampling_rate=RATE, return_tensors="pt").input_features
with torch.inference_mode():
    tokens = model.generate(features, language="en", max_new_tokens=12)
transcript = processor.batch_decode(tokens, skip_special_tokens=True)[0]
print(transcript)
print("result:", [*features[0, ::8, 20].tolist(), *transcript.encode()])
