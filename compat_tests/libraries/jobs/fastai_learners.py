# needs: fastai==2.8.12
"""Tabular, collaborative and image learners fit one cycle. One is exported and loaded."""

import numpy as np
import pandas as pd
import torch
from fastai import collab
from fastai.tabular import all as tabular
from fastai.vision import all as vision

vision.set_seed(0)
random = np.random.default_rng(0)
frame = pd.DataFrame(
    {"user": random.integers(5, size=64), "item": random.integers(6, size=64), "rating": random.random(64)}
)
frame["liked"] = np.where(frame.rating > 0.5, "yes", "no")
pictures = [vision.PILImage.create(random.integers(256, size=(20, 20, 3), dtype="uint8")) for _ in range(32)]
block = vision.DataBlock(
    (vision.ImageBlock, vision.CategoryBlock),
    get_x=lambda index: pictures[index],
    get_y=lambda index: index % 2,
    batch_tfms=vision.aug_transforms(size=16),
)
steps = [tabular.Categorify, tabular.Normalize]
rows = tabular.TabularDataLoaders.from_df(
    frame, cat_names=["user", "item"], cont_names=["rating"], y_names="liked", procs=steps, bs=16
)
learners = [
    tabular.tabular_learner(rows, layers=[8], metrics=tabular.accuracy),
    collab.collab_learner(collab.CollabDataLoaders.from_df(frame, bs=16), n_factors=4, y_range=(0, 1)),
    vision.Learner(block.dataloaders(range(32), bs=8, num_workers=2), vision.SimpleCNN([3, 4, 2]), cbs=vision.MixUp()),
]
result = []
for learner in learners:
    with learner.no_bar():
        learner.fit_one_cycle(2, 0.01)
    result += [float(value) for epoch in learner.recorder.values for value in epoch]
learners[0].export("learner.pkl")
result += torch.as_tensor(tabular.load_learner("learner.pkl").predict(frame.iloc[0])[2]).tolist()
print("\nresult:", result)  # after a progress bar
