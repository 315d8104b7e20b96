# needs: kornia==0.8.2
"""Augments, filters and matches images, and recovers a warp by descent."""

import kornia as K
import torch

torch.manual_seed(0)
images = K.filters.gaussian_blur2d(torch.rand(2, 3, 48, 48), (5, 5), (1.5, 1.5))
A = K.augmentation
augment = A.AugmentationSequential(
    A.RandomAffine(20, 0.1, p=1), A.ColorJiggle(0.2, 0.2, 0.2, 0.1), A.RandomPerspective(0.3, p=1),
    A.RandomResizedCrop((32, 32)), A.RandomErasing(p=1), A.RandomMotionBlur(3, 30.0, 0.5, p=1),
    A.RandomElasticTransform(p=1), data_keys=["input", "keypoints"],
)  # fmt: skip
gray = K.color.rgb_to_grayscale(images)
found = [*augment(images, torch.rand(2, 4, 2) * 40), K.color.rgb_to_lab(images), K.color.rgb_to_hsv(images)]
found += [
    K.filters.canny(images)[0],
    K.filters.median_blur(images, 3),
    K.filters.bilateral_blur(images, 3, 0.1, (1, 1)),
]
found += [K.enhance.equalize_clahe(images, grid_size=(2, 2)), K.morphology.opening(images, torch.ones(3, 3))]
found += [
    K.feature.harris_response(gray) * 1e6,
    K.feature.SIFTDescriptor(48)(gray),
    K.metrics.ssim(images, images**2, 5),
]
points = torch.rand(1, 12, 2)
found += [K.geometry.find_homography_dlt(points, points * 2 + 0.01 * torch.rand(1, 12, 2))]
found += [
    K.geometry.conversions.rotation_matrix_to_quaternion(K.geometry.axis_angle_to_rotation_matrix(torch.rand(3, 3)))
]
result = [each.square().mean().item() for each in found]
angle, target = torch.zeros(2, requires_grad=True), K.geometry.rotate(images, torch.tensor([4.0, -3.0]))
optimizer = torch.optim.Adam([angle], 0.5)
for _ in range(4):
    optimizer.zero_grad()
    K.losses.ssim_loss(K.geometry.rotate(images, angle + 0.3), target, 5).backward()
    optimizer.step()
print("result:", result + angle.tolist())
