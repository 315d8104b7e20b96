# needs: lightning==2.6.6
"""Trainer fits with weight averaging and logging, resumes and predicts. Fabric runs a loop in bfloat16."""

import lightning as L
import torch
from lightning.pytorch import callbacks, loggers
from torch import nn

result = []


class Regressor(L.LightningModule):
    def __init__(self, width=8):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Dropout(0.1), nn.Linear(width, 1))

    def forward(self, x):
        return self.net(x)

    def training_step(self, x, index):
        loss = (self(x) - x[:, :1]).square().mean()
        self.log("loss", loss, on_epoch=True)
        result.append(loss.item())
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.02)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {
                "scheduler": torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0),
                "monitor": "loss",
            },
        }


L.seed_everything(0)
loader = torch.utils.data.DataLoader(torch.randn(16, 4), batch_size=4)
for epochs, start in ((2, None), (4, "last.ckpt")):
    extras = [callbacks.WeightAveraging(), callbacks.EarlyStopping("loss", patience=9), callbacks.LearningRateMonitor()]
    trainer = L.Trainer(
        max_epochs=epochs,
        callbacks=extras,
        logger=loggers.CSVLogger("logs"),
        accumulate_grad_batches=2,
        gradient_clip_val=0.5,
    )
    trainer.fit(Regressor(), loader, ckpt_path=start)
    trainer.save_checkpoint("last.ckpt")
result += trainer.predict(Regressor.load_from_checkpoint("last.ckpt"), loader)[0].flatten().tolist()

fabric, model = L.Fabric(precision="bf16-mixed"), nn.Linear(4, 1)
model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
for x in fabric.setup_dataloaders(loader):
    optimizer.zero_grad()
    fabric.backward(model(x).square().mean())
    optimizer.step()
fabric.save("fabric.ckpt", {"model": model})
print("result:", result + fabric.load("fabric.ckpt")["model"]["weight"].flatten().tolist())
