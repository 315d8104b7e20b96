# needs: piq==0.8.0 lpips==0.1.4
"""Measures the quality of a noisy image, and descends on two of the measures."""

import lpips
import piq
import torch

torch.manual_seed(0)
clean = torch.nn.functional.interpolate(torch.rand(2, 3, 24, 24), size=168, mode="bilinear")
noisy = (clean + 0.1 * torch.randn_like(clean)).clamp(0, 1).requires_grad_()
names = (
    "psnr ssim multi_scale_ssim vif_p fsim gmsd multi_scale_gmsd vsi mdsi haarpsi srsim dss information_weighted_ssim"
)
result = [getattr(piq, name)(noisy, clean).item() for name in names.split()]
result.append(piq.FID()(torch.randn(50, 6), torch.randn(50, 6) + 1).item())
distance = lpips.LPIPS(net="alex", pnet_rand=True, verbose=False)(noisy, clean, normalize=True).mean()
(distance + piq.SSIMLoss()(noisy, clean)).backward()
print("result:", [*result, distance.item(), noisy.grad.norm().item()])
