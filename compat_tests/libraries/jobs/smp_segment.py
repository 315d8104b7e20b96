# needs: segmentation-models-pytorch==0.6.0
"""Trains four decoders with the library's losses, scores them, and saves and loads one."""

import segmentation_models_pytorch as smp
import torch

torch.manual_seed(0)
images, masks = torch.rand(2, 3, 64, 64), torch.randint(3, (2, 64, 64))
L, result = smp.losses, []
for name, criterion in [
    ("Unet", L.DiceLoss),
    ("FPN", L.FocalLoss),
    ("DeepLabV3Plus", L.LovaszLoss),
    ("Segformer", L.TverskyLoss),
]:
    model = smp.create_model(name, "mit_b0" if name == "Segformer" else "resnet18", None, classes=3)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for _ in range(2):
        loss = criterion("multiclass")(model(images), masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        result.append(loss.item())
model.save_pretrained("saved")
counts = smp.metrics.get_stats(
    smp.from_pretrained("saved").predict(images).argmax(1), masks, "multiclass", num_classes=3
)
print("result:", [*result, smp.metrics.iou_score(*counts, reduction="micro").item()])
