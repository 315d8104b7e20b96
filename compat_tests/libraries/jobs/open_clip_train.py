# needs: open-clip-torch==4.3.0
"""Trains a tiny CLIP on captions, and ranks them for an image."""

import open_clip
import torch

torch.manual_seed(0)
vision = dict(image_size=32, patch_size=8, width=32, head_width=16, layers=2, patch_dropout=0.25)
model = open_clip.CLIP(16, vision, dict(context_length=12, width=32, heads=2, layers=2))
texts = open_clip.tokenize(["a dog", "two cats asleep", "a red bus", "snow"], 12)
images, optimizer, result = torch.rand(4, 3, 32, 32), torch.optim.AdamW(model.parameters(), 1e-3), []
for _ in range(3):
    loss = open_clip.ClipLoss()(*model(images, texts))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    result.append(loss.item())
with torch.no_grad():
    scores = model.eval().encode_image(images[:1], normalize=True) @ model.encode_text(texts, normalize=True).T
print("result:", result + scores[0].tolist())
