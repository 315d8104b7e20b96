"""Other people's libraries, unchanged, under flowshim.redirect."""
# ruff: noqa: E501

import json
import subprocess
import sys

import numpy as np
import pytest

LIBRARIES = """
import json, importlib.metadata, importlib.util
import einops, safetensors.torch, tensorboardX, timm, torch, torchvision, transformers
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

seen = {"version": int(importlib.metadata.version("torch").split(".")[0]), "absent": bool(importlib.util.find_spec("torch.absent"))}


def note(name, model, *inputs, **named):
    output = model(*inputs, **named)
    output = output if torch.is_tensor(output) else output[0]
    output.square().mean().backward()
    seen[name] = [*output.flatten()[:8].tolist(), next(model.parameters()).grad.norm().item()]


torch.manual_seed(0)
images, ids = torch.rand(2, 3, 32, 32), torch.randint(50, (2, 6))
torchvision.utils.save_image(images, "grid.png")
picture = Image.open("grid.png")
augment = [transforms.RandomResizedCrop(16), transforms.RandomHorizontalFlip(), transforms.ColorJitter(0.3, 0.3, 0.3, 0.1)]
on_tensors = [transforms.RandomRotation(20), transforms.GaussianBlur(3), transforms.Resize(9), transforms.RandomErasing(1)]
seen["transforms"] = transforms.Compose([*augment, transforms.ToTensor(), *augment, *on_tensors, transforms.Normalize(0.5, 0.5)])(picture).flatten().tolist()
seen["v2"] = v2.Compose([v2.ToImage(), v2.RandomCrop(8, padding=2), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.5])])(picture).flatten().tolist()
seen["dataset"] = torchvision.datasets.FakeData(2, (1, 2, 2), transform=transforms.ToTensor())[1][0].flatten().tolist()
seen["einops"] = einops.reduce(einops.rearrange(images, "b c (h p) w -> b h (p c) w", p=4), "b h k w -> h", "mean").tolist()
note("torchvision", torchvision.models.squeezenet1_1(num_classes=8), images)
note("timm", timm.create_model("vit_tiny_patch16_224", img_size=32, depth=1, drop_path_rate=0.1), images)
small = dict(vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
note("bert", transformers.BertModel(transformers.BertConfig(**small)), ids, attention_mask=(ids > 5).long())
gpt = transformers.GPT2LMHeadModel(transformers.GPT2Config(**small))
note("gpt2", gpt, ids)
gpt.save_pretrained("gpt")
again = transformers.GPT2LMHeadModel.from_pretrained("gpt")
for options in ({"do_sample": True, "top_p": 0.9}, {"num_beams": 2}):
    seen[str(options)] = again.generate(ids, max_new_tokens=4, pad_token_id=0, **options).flatten().tolist()
safetensors.torch.save_file({"a": images[0].bfloat16(), "b": ids}, "both.safetensors")
seen["safetensors"] = [t.float().sum().item() for _, t in sorted(safetensors.torch.load_file("both.safetensors").items())]
with tensorboardX.SummaryWriter("events") as writer:
    writer.add_scalar("loss", images.mean(), 0)
    writer.add_histogram("pixels", images, 0)
print(json.dumps([torch.__package__, seen]))
"""


def python(folder, program):
    (folder / "main.py").write_text(program)
    return subprocess.run([sys.executable, "main.py"], capture_output=True, text=True, timeout=400, cwd=folder)


def printed(folder, program):
    done = python(folder, program)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_libraries_give_pytorchs_numbers(tmp_path):
    (_, want), (name, got) = (printed(tmp_path, first + LIBRARIES) for first in ("", "import flowshim.redirect"))
    assert name == "flowshim"
    for key, values in want.items():
        np.testing.assert_allclose(got[key], values, rtol=1e-3, atol=1e-5, err_msg=key)


def test_spawned_workers_and_child_interpreters_are_redirected(tmp_path):
    program = """
import flowshim.redirect, json, subprocess, sys, torch.nn.functional, flowshim.nn.functional
child = subprocess.check_output([sys.executable, "-c", "import torch; print(torch.__package__)"], text=True)
print(json.dumps([child.strip(), sys.modules["torch.nn.functional"] is flowshim.nn.functional]))
"""
    assert printed(tmp_path, program) == ["flowshim", True]


def test_pytorch_loaded_first_is_an_error(tmp_path):
    assert "real PyTorch was loaded before" in python(tmp_path, "import torch, flowshim.redirect").stderr


@pytest.mark.parametrize(
    "mix",
    [
        lambda fs, theirs: fs.ones(2) + theirs,
        lambda fs, theirs: theirs * fs.ones(2),
        lambda fs, theirs: fs.nn.Linear(2, 2)(theirs),
        lambda fs, theirs: fs.exp(theirs),
        lambda fs, theirs: fs.cat([fs.ones(2), theirs]),
        lambda fs, theirs: fs.tensor(theirs),
        lambda fs, theirs: fs.ones(2)[theirs.long()],
        lambda fs, theirs: fs.ones(2).copy_(theirs),
    ],
)
def test_a_tensor_of_pytorchs_is_named(mix):
    import torch

    import flowshim

    with pytest.raises(TypeError, match="real PyTorch"):
        mix(flowshim, torch.ones(2))
