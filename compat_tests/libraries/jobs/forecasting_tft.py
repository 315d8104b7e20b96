# needs: pytorch-forecasting==1.8.0
"""Fits a temporal fusion transformer and DeepAR on a table of series, and forecasts."""

import lightning as L
import numpy as np
import pandas as pd
from pytorch_forecasting import DeepAR, GroupNormalizer, TemporalFusionTransformer, TimeSeriesDataSet

L.seed_everything(0)
table = pd.DataFrame([(str(s), t, 5 + s + np.sin(t / 3 + s)) for s in range(3) for t in range(30)], columns=[*"sty"])
series = TimeSeriesDataSet(
    table, "t", "y", ["s"], max_encoder_length=8, max_prediction_length=3, static_categoricals=["s"],
    time_varying_unknown_reals=["y"], add_relative_time_idx=True, target_normalizer=GroupNormalizer(groups=["s"]),
)  # fmt: skip
last, result = TimeSeriesDataSet.from_dataset(series, table, predict=True), []
for kind in (TemporalFusionTransformer, DeepAR):
    model = kind.from_dataset(series, hidden_size=8, learning_rate=0.01)
    trainer = L.Trainer(max_steps=4, logger=False, enable_progress_bar=False, gradient_clip_val=0.1, accelerator="cpu")
    trainer.fit(model, series.to_dataloader(batch_size=16))
    result += model.predict(last, trainer_kwargs={"logger": False})[0].tolist()
print("result:", result)
