"""Runs `flowmigrate verify` on 21 families of vision models, and prints a table.

    python benchmarks/models.py [--cswin DIR] [--crossformer DIR] [--steps 20] [NAME...]
    python benchmarks/models.py --steps 1000 --free-run small-swin

The models are torchvision's and timm's, unchanged. The two DIRs are checkouts of microsoft/CSWin-Transformer and
cheerss/CrossFormer; without them those two rows are skipped.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from flowmigrate.verify import Result, compare
from flowmigrate.verify.text import details, headline

TRAIN = Path(__file__).with_name("models_train.py")
# Name: where the model comes from, what builds it, the side of its input, and its other arguments.
FAMILIES = {
    "ResNet-50": ("torchvision", "resnet50", 32, {}),
    "AlexNet": ("torchvision", "alexnet", 64, {}),
    # With the full 4096-wide head, the four runs would need 10 GiB.
    "VGG-16": ("timm", "vgg16", 32, {"mlp_ratio": 0.125}),
    "SqueezeNet": ("torchvision", "squeezenet1_1", 64, {}),
    "DenseNet-161": ("torchvision", "densenet161", 32, {}),
    "Inception-v3": ("torchvision", "inception_v3", 107, {"aux_logits": False, "init_weights": True}),
    "GoogLeNet": ("torchvision", "googlenet", 64, {"init_weights": True}),
    "ShuffleNet-v2": ("torchvision", "shufflenet_v2_x1_0", 64, {}),
    "MobileNet-v2": ("torchvision", "mobilenet_v2", 64, {}),
    "MobileNet-v3": ("torchvision", "mobilenet_v3_large", 64, {}),
    "ResNeXt-50": ("torchvision", "resnext50_32x4d", 32, {}),
    "Wide-ResNet-50": ("torchvision", "wide_resnet50_2", 32, {}),
    "MNASNet": ("torchvision", "mnasnet1_0", 64, {}),
    "ConvMixer": ("timm", "convmixer_768_32", 28, {}),
    "ResMLP": ("timm", "resmlp_12_224", 64, {"img_size": 64}),
    "ViT": ("timm", "vit_tiny_patch16_224", 64, {"img_size": 64}),
    "Swin": ("torchvision", "swin_t", 64, {}),
    "CSWin": (
        "cswin",
        "CSWinTransformer",
        64,
        {
            "img_size": 64,
            "patch_size": 4,
            "embed_dim": 64,
            "depth": [1, 2, 21, 1],
            "split_size": [1, 2, 2, 2],
            "num_heads": [2, 4, 8, 16],
        },
    ),
    "CrossFormer": (
        "crossformer",
        "CrossFormer",
        64,
        {
            "img_size": 64,
            "patch_size": [4, 8, 16, 32],
            "embed_dim": 64,
            "depths": [1, 1, 8, 6],
            "num_heads": [2, 4, 8, 16],
            "group_size": [2, 2, 2, 2],
            "mlp_ratio": [4, 4, 4, 4],
            "merge_size": [[2, 4], [2, 4], [2, 4]],
        },
    ),
    "PVT": ("timm", "pvt_v2_b0", 64, {}),
    "MLP-Mixer": ("timm", "mixer_s16_224", 64, {"img_size": 64}),
}
SMALL_SWIN = {"img_size": 32, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}
MODELS = {**FAMILIES, "small-swin": ("timm", "swin_tiny_patch4_window7_224", 32, SMALL_SWIN)}


def typical(result: Result, phase: str) -> float:
    """The worst for outputs. Otherwise the median, since some gradients cancel to nothing but rounding."""
    errors = sorted(entry.error for entry in result.modules if entry.phase == phase) or [float("nan")]
    return errors[-1] if phase == "forward" else errors[len(errors) // 2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cswin", type=Path, metavar="DIR")
    parser.add_argument("--crossformer", type=Path, metavar="DIR")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--free-run", action="store_true", help="also let the runs drift, and print how far they do")
    parser.add_argument("names", nargs="*", metavar="NAME")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"no model is named {', '.join(sorted(unknown))}; there are {', '.join(MODELS)}")
    print("| Model | Verdict | Tensors | Forward, worst | Gradient, median | Update, median | Seconds |")
    print("|---|---|---|---|---|---|---|")
    failures = 0
    for name in args.names or FAMILIES:
        source, builder, side, options = MODELS[name]
        if source in ("cswin", "crossformer"):
            if getattr(args, source) is None:
                print(f"| {name} | skipped: needs --{source} | | | | | |")
                continue
            source = str(getattr(args, source) / "models" / f"{source}.py")
        start = time.monotonic()
        result = compare(
            TRAIN, [source, builder, str(side), json.dumps(options)], steps=args.steps, free_run=args.free_run
        )
        errors = " | ".join(f"{typical(result, phase):.0e}" for phase in ("forward", "backward", "optimizer"))
        verdict = headline(result) if result.status else "agrees"
        print(f"| {name} | {verdict} | {result.compared:,} | {errors} | {time.monotonic() - start:.0f} |", flush=True)
        for label, text in details(result):
            if result.status or label in ("free run", "finding"):
                print(f"  {label}: {text}", file=sys.stderr)
        print(result.output[-1500:], end="", file=sys.stderr)
        failures += result.status != 0
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
