# needs: pytorch-ignite==0.5.5
"""A trainer and an evaluator run with metrics, a schedule and a checkpoint that is loaded again."""

import torch
from ignite import engine, handlers, metrics, utils
from torch import nn

utils.manual_seed(0)
x = torch.randn(48, 5)
loader = torch.utils.data.DataLoader(list(zip(x, x[:, :3].argmax(1))), batch_size=12, shuffle=True)
model, loss = nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 3)), nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
trainer = engine.create_supervised_trainer(model, optimizer, loss, deterministic=True)
measured = {
    "accuracy": metrics.Accuracy(),
    "loss": metrics.Loss(loss),
    "f1": metrics.Fbeta(1),
    "overlap": metrics.mIoU(metrics.ConfusionMatrix(3)),
}
evaluator, result = engine.create_supervised_evaluator(model, measured), []
kept = {"model": model, "optimizer": optimizer, "trainer": trainer}
saver = handlers.Checkpoint(kept, "checkpoints")
trainer.add_event_handler(
    engine.Events.ITERATION_STARTED, handlers.CosineAnnealingScheduler(optimizer, "lr", 0.1, 0.01, 8)
)
trainer.add_event_handler(engine.Events.EPOCH_COMPLETED(once=2), saver)
trainer.add_event_handler(
    engine.Events.EPOCH_COMPLETED, lambda: result.extend(map(float, evaluator.run(loader).metrics.values()))
)
trainer.run(loader, max_epochs=3)
handlers.Checkpoint.load_objects(kept, torch.load(saver.last_checkpoint, weights_only=False))
trainer.run(loader)
print("result:", result)
