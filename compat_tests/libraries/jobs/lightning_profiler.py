# needs: lightning==2.6.6
"""Trains under Lightning's PyTorchProfiler and its pruning callback."""

from pathlib import Path

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelPruning
from lightning.pytorch.profilers import PyTorchProfiler


class Regression(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(6, 2)

    def training_step(self, x):
        return (self.layer(x) - x[:, :2]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


L.seed_everything(0)
model, profiler = Regression(), PyTorchProfiler("profile", "run")
pruning = ModelPruning("l1_unstructured", amount=0.2, use_lottery_ticket_hypothesis=False)
trainer = L.Trainer(max_epochs=2, profiler=profiler, callbacks=[pruning], logger=False, accelerator="cpu")
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(32, 6), 4))
report = Path("profile/fit-run.txt").read_text()
written = [float("training_step" in report), float(len(list(Path("profile").glob("*.json"))))]
print("result:", written + model.layer.weight.flatten().tolist())
