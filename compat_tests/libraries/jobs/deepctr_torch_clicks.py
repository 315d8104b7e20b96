# needs: deepctr-torch==0.3.0
"""Four click models fit, are saved and loaded, and predict."""

from unittest import mock

import numpy as np
import torch

with mock.patch("threading.Thread"):  # which would look for a newer version
    from deepctr_torch import inputs, models

rng = np.random.default_rng(0)
x = {"user": rng.integers(10, size=64), "item": rng.integers(20, size=64), "price": rng.random(64)}
x["tags"], y = rng.integers(5, size=(64, 3)), rng.integers(2, size=64)
columns = [inputs.SparseFeat("user", 10), inputs.SparseFeat("item", 20), inputs.DenseFeat("price", 1)]
columns.append(inputs.VarLenSparseFeat(inputs.SparseFeat("tags", 5), 3))
result = []
for kind in (models.DeepFM, models.xDeepFM, models.AutoInt, models.DCN):
    model = kind(columns, columns, dnn_hidden_units=(16,), init_std=0.1)
    model.compile("adam", "binary_crossentropy", metrics=["auc"])
    losses = model.fit(dict(x), y, batch_size=32, epochs=2, verbose=0).history["loss"]
    torch.save(model.state_dict(), "model.pt")
    model.load_state_dict(torch.load("model.pt"))
    result += [float(losses[-1]), float(model.predict(dict(x)).mean())]
print("result:", result)
