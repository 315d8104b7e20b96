# needs: recbole==1.2.1
"""Five recommenders train and are evaluated."""

import sys
from pathlib import Path

import numpy as np
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import Trainer
from recbole.utils import get_model, init_seed

del sys.argv[1:]
rows = np.unique(np.random.default_rng(0).integers([30, 40], size=(500, 2)), axis=0)
Path("data/toy").mkdir(parents=True, exist_ok=True)
lines = [f"{user}\t{item}\t{time * 7919 % 1000}" for time, (user, item) in enumerate(rows)]
Path("data/toy/toy.inter").write_text("\n".join(["user_id:token\titem_id:token\ttimestamp:float", *lines]))
common = dict(data_path="data", epochs=2, use_gpu=False, load_col=None, embedding_size=8, hidden_size=8)
in_order = dict(train_neg_sample_args=None, MAX_ITEM_LIST_LENGTH=5)
result = []
for name, settings in [("BPR", {}), ("NeuMF", {}), ("SGL", {}), ("SASRec", in_order), ("GRU4Rec", in_order)]:
    config = Config(name, "toy", config_dict={**common, **settings})
    init_seed(0, True)
    train, valid, test = data_preparation(config, create_dataset(config))
    trainer = Trainer(config, get_model(name)(config, train._dataset))
    trainer.fit(train, valid, verbose=False)
    result += [float(np.sum(trainer.train_loss_dict[1])), float(trainer.evaluate(test, False)["ndcg@10"])]
print("result:", result)
