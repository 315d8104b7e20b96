# needs: captum==0.9.0
"""Thirteen methods attribute a convolutional model's output to its input and to a layer."""

import numpy as np
import torch
from captum import attr
from torch import nn

torch.manual_seed(0)
np.random.seed(0)
model = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 3)).eval()
x = torch.randn(2, 1, 6, 6, requires_grad=True)
result = []
for method, options in (
    (attr.Saliency(model), {}),
    (attr.IntegratedGradients(model), {"n_steps": 8}),
    (attr.DeepLift(model), {}),
    (attr.GradientShap(model), {"baselines": torch.randn(4, 1, 6, 6)}),
    (attr.GuidedBackprop(model), {}),
    (attr.Deconvolution(model), {}),
    (attr.NoiseTunnel(attr.InputXGradient(model)), {"nt_samples": 3}),
    (attr.Occlusion(model), {"sliding_window_shapes": (1, 3, 3)}),
    (attr.FeaturePermutation(model), {}),
    (attr.ShapleyValueSampling(model), {"n_samples": 2}),
    (attr.LayerGradCam(model, model[0]), {}),
    (attr.LayerConductance(model, model[1]), {"n_steps": 8}),
    (attr.LayerIntegratedGradients(model, model[0]), {"n_steps": 8}),
):
    scores = method.attribute(x, target=1, **options)
    result += [scores.sum().item(), scores.abs().max().item()]
print("result:", result)
