# needs: monai==1.6.2
"""A 3D U-Net trains on augmented volumes, and segments one by a sliding window."""

import monai
import torch
from monai import transforms

monai.utils.set_determinism(0)
volumes = torch.rand(4, 1, 12, 12, 12)
keys = ["image", "label"]
augment = transforms.Compose(
    [transforms.RandSpatialCropd(keys, 8), transforms.RandFlipd(keys, 0.5), transforms.RandGaussianSmoothd("image")]
)
data = monai.data.Dataset([{"image": volume, "label": (volume > 0.5).float()} for volume in volumes], augment)
model = monai.networks.nets.UNet(3, 1, 1, (4, 8), (2,), num_res_units=1)
optimizer, criterion, result = torch.optim.SGD(model.parameters(), 0.1), monai.losses.DiceCELoss(sigmoid=True), []
for batch in monai.data.DataLoader(data, batch_size=2, shuffle=True):
    optimizer.zero_grad()
    loss = criterion(model(batch["image"]), batch["label"])
    loss.backward()
    optimizer.step()
    result.append(loss.item())
with torch.no_grad():
    whole = monai.inferers.sliding_window_inference(volumes[:1], 8, 2, model.eval(), mode="gaussian")
print("result:", result + whole[0, 0, 5, 5].tolist())
