# needs: torchvision==0.29.1
"""Reads an image, and augments it together with its boxes and masks in a loader."""

import torch
from torchvision import io, ops, tv_tensors, utils
from torchvision.transforms import v2

torch.manual_seed(0)
io.write_jpeg(torch.randint(256, (3, 40, 48), dtype=torch.uint8), "image.jpg")
image = tv_tensors.Image(io.decode_image("image.jpg"))
boxes = tv_tensors.BoundingBoxes([[2, 3, 30, 25], [10, 12, 44, 38]], format="XYXY", canvas_size=(40, 48))
sample = {"image": image, "boxes": boxes, "labels": torch.tensor([1, 2]), "masks": tv_tensors.Mask(image[:2] > 128)}
result = []
for transform in [
    v2.Compose([v2.RandomPhotometricDistort(p=1), v2.RandomZoomOut(p=1), v2.RandomIoUCrop(),
                v2.SanitizeBoundingBoxes()]),
    v2.RandomResizedCrop(24), v2.Resize(57, v2.InterpolationMode.BICUBIC), v2.RandomAffine(20, (0.1, 0.1), shear=5),
    v2.RandomPerspective(p=1), v2.ElasticTransform(), v2.RandomRotation(30, expand=True), v2.GaussianBlur(5),
    v2.RandomEqualize(1), v2.RandomPosterize(3, 1), v2.RandomAdjustSharpness(2, 1), v2.JPEG(50),
    v2.RandomAutocontrast(1),
]:  # fmt: skip
    changed = transform(sample)
    result += [changed[key].float().mean().item() for key in ("image", "boxes", "masks")]
prepare = v2.Compose([v2.RandAugment(4), v2.TrivialAugmentWide(), v2.AugMix(), v2.ToDtype(torch.float32, scale=True)])
batch = torch.utils.data.default_collate([(prepare(image), label) for label in range(4)])
result += [each.square().mean().item() for mix in (v2.CutMix, v2.MixUp) for each in mix(num_classes=4)(batch)]
drawn = utils.draw_segmentation_masks(utils.draw_bounding_boxes(image, boxes, colors="red"), sample["masks"], 0.5)
result += [drawn.float().mean().item(), ops.complete_box_iou(boxes.float(), boxes.float() + 3).sum().item()]
print("result:", result)
