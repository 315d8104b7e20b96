# needs: ultralytics==8.4.190
"""Takes training steps with YOLO's own loss, then saves, loads and predicts."""

import os

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=os.getcwd())

import numpy as np  # noqa: E402
import torch  # noqa: E402
from ultralytics import YOLO, settings  # noqa: E402
from ultralytics.cfg import get_cfg  # noqa: E402

settings.update(sync=False)
torch.manual_seed(0)
yolo = YOLO("yolo11n.yaml")
model, result = yolo.model.train(), []
model.args = get_cfg()
boxes = torch.tensor([[0.4, 0.5, 0.5, 0.6], [0.6, 0.4, 0.3, 0.5]])
batch = dict(
    img=torch.rand(2, 3, 128, 128), cls=torch.tensor([[1.0], [5.0]]), bboxes=boxes, batch_idx=torch.arange(2.0)
)
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
for _ in range(2):
    loss, _ = model(batch)
    optimizer.zero_grad()
    loss.sum().backward()
    optimizer.step()
    result += loss.tolist()
yolo.save("trained.pt")
picture = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
(found,) = YOLO("trained.pt").predict(picture, imgsz=128, conf=1e-5, max_det=3, verbose=False)
print("result:", result + (found.boxes.conf * 1000).tolist())
