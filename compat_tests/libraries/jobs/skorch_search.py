# needs: skorch==1.4.0
"""A classifier is tuned by scikit-learn's grid search, and pickled."""

import pickle

import numpy as np
import torch
from sklearn.model_selection import GridSearchCV
from skorch import NeuralNetClassifier, callbacks, toy

torch.manual_seed(0)
x = np.random.default_rng(0).normal(size=(60, 20)).astype("float32")
y = (x[:, 0] > x[:, 1]).astype("int64")
extras = [
    callbacks.LRScheduler("StepLR", step_size=2),
    callbacks.GradientNormClipping(1.0),
    callbacks.Checkpoint(load_best=True),
]
net = NeuralNetClassifier(
    toy.make_classifier(dropout=0.1),
    max_epochs=3,
    batch_size=16,
    iterator_train__shuffle=True,
    callbacks=extras,
    verbose=0,
)
search = GridSearchCV(net, {"lr": [0.05, 0.2]}, cv=2, scoring="neg_log_loss", error_score="raise").fit(x, y)
best = pickle.loads(pickle.dumps(search.best_estimator_))
print(
    "result:",
    [
        *search.cv_results_["mean_test_score"].tolist(),
        *best.history[:, "train_loss"],
        *best.predict_proba(x[:4])[:, 0].tolist(),
    ],
)
