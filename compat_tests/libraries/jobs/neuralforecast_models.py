# needs: neuralforecast==3.3.0 setuptools==80.9.0
"""Fits four forecasters, saves and loads them, and forecasts."""

import numpy as np
import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.models import LSTM, NHITS, PatchTST, TimesNet

table = pd.DataFrame(
    [(s, t, 5 + s + np.sin(t / 3 + s)) for s in range(3) for t in range(60)], columns=["unique_id", "ds", "y"]
)
common = dict(h=4, input_size=16, max_steps=3, windows_batch_size=16, logger=False, enable_progress_bar=False)
models = [
    NHITS(mlp_units=[[16, 16]] * 3, scaler_type="robust", **common), LSTM(encoder_hidden_size=8, **common),
    PatchTST(patch_len=4, stride=4, hidden_size=8, n_heads=2, **common),
    TimesNet(hidden_size=4, conv_hidden_size=4, top_k=2, num_kernels=2, **common),
]  # fmt: skip
forecaster = NeuralForecast(models, freq=1)
forecaster.fit(table)
forecaster.save("saved")
print("result:", NeuralForecast.load("saved").predict().iloc[:3, 2:].to_numpy().ravel().tolist())
