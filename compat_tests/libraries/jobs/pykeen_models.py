# needs: pykeen==1.11.1
"""TransE, TransH, RotatE, ComplEx and HolE train on a random graph, and are ranked with filtering."""

import numpy as np
from pykeen.pipeline import pipeline
from pykeen.triples import TriplesFactory

triples = np.unique(np.random.default_rng(0).integers([20, 3, 20], size=(300, 3)), axis=0).astype(str)
training, testing = TriplesFactory.from_labeled_triples(triples).split(0.8, random_state=0)
result = []
for model in ("TransE", "TransH", "RotatE", "ComplEx", "HolE"):
    done = pipeline(
        training=training,
        testing=testing,
        model=model,
        model_kwargs={"embedding_dim": 8},
        optimizer="sgd",
        optimizer_kwargs={"lr": 0.1},
        lr_scheduler="exponential",
        lr_scheduler_kwargs={"gamma": 0.9},
        training_kwargs={"num_epochs": 3, "batch_size": 64},
        random_seed=0,
        device="cpu",
        use_tqdm=False,
    )
    result += [*done.losses, float(done.get_metric("mrr"))]
print("result:", result)
