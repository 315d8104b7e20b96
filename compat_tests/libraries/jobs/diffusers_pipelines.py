# needs: diffusers==0.41.0
"""A conditional UNet trains on a VAE's latents and samples with four schedulers. A pipeline is saved and loaded."""

import diffusers as df
import torch

torch.manual_seed(0)
SMALL = dict(block_out_channels=(8, 16), layers_per_block=1, norm_num_groups=4)
vae = df.AutoencoderKL(down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2, **SMALL)
unet = df.UNet2DConditionModel(
    8,
    down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
    up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    cross_attention_dim=8,
    attention_head_dim=2,
    **SMALL,
)
text, noising, result = torch.randn(2, 3, 8), df.DDPMScheduler(), []
latents = vae.encode(torch.rand(2, 3, 16, 16)).latent_dist.sample().detach()
optimizer, average = torch.optim.AdamW(unet.parameters(), 1e-4), df.EMAModel(unet.parameters())
for _ in range(3):
    noise, times = torch.randn_like(latents), torch.randint(1000, (2,))
    loss = torch.nn.functional.mse_loss(unet(noising.add_noise(latents, noise, times), times, text).sample, noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    average.step(unet.parameters())
    result.append(loss.item())
average.copy_to(unet.parameters())
torch.set_grad_enabled(False)
for kind in (
    df.DDIMScheduler,
    df.EulerAncestralDiscreteScheduler,
    df.DPMSolverMultistepScheduler,
    df.UniPCMultistepScheduler,
):
    scheduler = kind()
    scheduler.set_timesteps(3)
    sample = torch.randn_like(latents) * scheduler.init_noise_sigma
    for time in scheduler.timesteps:
        sample = scheduler.step(
            unet(scheduler.scale_model_input(sample, time), time, text).sample, time, sample
        ).prev_sample
    result.append(vae.decode(sample).sample.std().item())
plain = df.UNet2DModel(
    8, down_block_types=("DownBlock2D", "AttnDownBlock2D"), up_block_types=("AttnUpBlock2D", "UpBlock2D"), **SMALL
)
df.DDPMPipeline(plain, noising).save_pretrained("pipeline")
images = df.DiffusionPipeline.from_pretrained("pipeline")(
    generator=torch.Generator().manual_seed(1), num_inference_steps=3, output_type="np"
).images
print("result:", result + images[0, 0, :, 0].tolist())
