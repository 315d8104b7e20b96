# needs: torchvision==0.29.1
"""Takes a training step with five detectors, and detects with each."""

import torch
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

torch.manual_seed(0)
images = [torch.rand(3, 96, 96), torch.rand(3, 80, 96)]
boxes = torch.tensor([[5.0, 8, 50, 60], [32, 20, 90, 70]])
points = torch.tensor([[[10.0, 20, 1]], [[40, 50, 1]]])
targets = [dict(boxes=boxes, labels=torch.tensor([1, 2]), masks=(x[:2] > 0.5).byte(), keypoints=points) for x in images]
small = dict(num_classes=3, min_size=96, max_size=96)
few = dict(rpn_post_nms_top_n_train=8, rpn_post_nms_top_n_test=8, box_detections_per_img=3)


def backbone():
    return resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d)


result = []
for make in [
    lambda: detection.MaskRCNN(backbone(), **small, **few),
    lambda: detection.KeypointRCNN(backbone(), num_keypoints=1, **small, **few),
    lambda: detection.RetinaNet(backbone(), score_thresh=0.005, **small),
    lambda: detection.FCOS(backbone(), score_thresh=0.01, **small),
    lambda: detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3),
]:
    model = make()
    losses = model(images, targets)
    sum(losses.values()).backward()
    torch.optim.SGD(model.parameters(), 1e-4).step()
    with torch.no_grad():
        found = model.eval()(images[:1])[0]
    result += [*(loss.item() for loss in losses.values()), *found["scores"][:2].tolist()]
print("result:", result)
