# needs: torchvision==0.29.1
"""Takes inner features of three classifiers through torch.fx, and trains on them."""

import copy

import torch
from torchvision import models
from torchvision.models.feature_extraction import create_feature_extractor, get_graph_node_names

torch.manual_seed(0)
images, result = torch.rand(2, 3, 64, 64), []
for model, wanted in [
    (models.resnet18(), ["layer2", "layer3.1.add", "flatten"]),
    (models.efficientnet_b0(), ["features.2.1.stochastic_depth", "features.3"]),
    (models.VisionTransformer(64, 16, 2, 2, 16, 32), ["encoder.layers.encoder_layer_1.add_1", "getitem_5"]),
]:
    extractor = create_feature_extractor(model, wanted)
    sum(each.square().mean() for each in extractor(images).values()).backward()
    torch.optim.SGD(extractor.parameters(), 0.01).step()
    result += [float(len(names)) for names in get_graph_node_names(model)]
    result += [each.std().item() for each in copy.deepcopy(extractor).eval()(images).values()]
print("result:", result)
