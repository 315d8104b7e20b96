# needs: pytorch-tabnet==4.1.0
"""Fits TabNet, explains it, and saves and loads it."""

import numpy as np
from pytorch_tabnet.tab_model import TabNetClassifier

ADAM = {"lr": 0.02, "eps": 1e-5}  # with 1e-8, a gradient that is only rounding error takes a full step
x = np.random.default_rng(0).normal(size=(128, 6)).astype("float32")
x[:, 5] = np.arange(128) % 3
y, result = (x[:, 0] + x[:, 1] > 0).astype(int), []
for mask in ("sparsemax", "entmax"):
    model = TabNetClassifier(
        cat_idxs=[5], cat_dims=[3], mask_type=mask, verbose=0, device_name="cpu", optimizer_params=ADAM
    )
    model.fit(x, y, [(x, y)], max_epochs=2, batch_size=64, virtual_batch_size=32, weights=1)
    loaded = TabNetClassifier()
    loaded.load_model(model.save_model("saved"))
    result += [*model.history["loss"], *model.feature_importances_, *loaded.predict_proba(x[:2])[:, 0]]
print("result:", [float(each) for each in result])
