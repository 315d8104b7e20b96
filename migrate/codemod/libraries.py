"""Tells which of other people's libraries import torch, and which are compiled against it. Imports none of them."""

import importlib.util
import itertools
import os
import re
import sys
from functools import cache, cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .discovery import Tree
from .library_cache import LibraryCache

if TYPE_CHECKING:
    from importlib.metadata import Distribution

# Libraries that import torch, or look for it among the loaded modules. Others are found where they are installed.
_USE_TORCH = frozenset(
    """accelerate allennlp botorch captum catalyst clip diffusers efficientnet_pytorch einops
    ema_pytorch fairscale fastai flair functorch fvcore geoopt gpytorch higher ignite kornia learn2learn
    lightning lightning_fabric lpips monai nflows opacus open_clip peft pretrainedmodels ptflops pykeen
    pyro pytorch_lightning pytorch_metric_learning pytorch_msssim pytorch_pretrained_bert pytorch_transformers
    recbole safetensors segmentation_models_pytorch sentence_transformers skorch stable_baselines3 tensorboardX
    tensordict thop tianshou timm torch_geometric torch_optimizer torchaudio torchcrf torchdata torchdiffeq torchinfo
    torchmetrics torchnet torchrl torchsde torchsummary torchtext torchvision torchviz transformers trl
    ultralytics vit_pytorch x_transformers""".split()
)
# These import torch only for those who use it.
SERVE_TORCH = frozenset(
    "albumentations datasets huggingface_hub hydra opt_einsum ray spacy visdom wandb webdataset".split()
)
COMPILED = frozenset(
    """apex bitsandbytes causal_conv1d deepspeed detectron2 dgl fbgemm_gpu flash_attn horovod.torch k2 kaolin
    mamba_ssm MinkowskiEngine mmcv.ops pyg_lib pytorch3d spconv torch_cluster torch_npu torch_scatter torch_sparse
    torch_spline_conv torch_tensorrt torch_xla torchcodec torchrec torchvision._C transformer_engine
    triton vllm xformers""".split()
)
# These mention torch somewhere, and work without being redirected.
_INDEPENDENT = frozenset(
    "numpy scipy sklearn pandas matplotlib PIL cv2 tqdm yaml pytest setuptools flowshim oneflow".split()
)
_IMPORTS_TORCH = re.compile(rb"(?m)^[ \t]*(?:import|from)[ \t]+(?:torch|torchvision|timm|transformers)\b")
_FILES_READ = 200


def normal(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()


def imports_torch(path: Path, deep: bool = True) -> bool:
    """Whether a module, or one of a package's first few hundred, imports torch."""
    files = (path.rglob("*.py") if deep else path.glob("*.py")) if path.is_dir() else [path]
    return any(_IMPORTS_TORCH.search(head(file)) for file in itertools.islice(files, _FILES_READ))


class Installed(NamedTuple):
    paths: list[Path]  # a module's file, or a package's folders
    version: str
    cache: LibraryCache


class Libraries:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.needs_torch = cache(self._needs_torch)
        self.mentions_torch = cache(self._mentions_torch)
        self._found: dict[str, Installed | None] = {}
        self._links_torch = cache(self._find_torch_links)
        self._requires: dict[str, bool] = {}

    def installed(self, top: str) -> Installed | None:
        if top not in self._found:
            self._found[top] = self._find_installed(top)
        return self._found[top]

    def save_caches(self) -> None:
        for installed in filter(None, self._found.values()):
            installed.cache.save()

    @cached_property
    def releases(self) -> list[str]:
        return sorted(folder.name for folder in self._metadata.values())

    def is_foreign(self, name: str, weak_claim: bool) -> bool:
        """Whether `import name` passes over a file of that name in the project, which may not be on sys.path."""
        if not weak_claim:
            return name in sys.builtin_module_names
        if name == self._tree.root.name or (self._tree.root / "src" / name).is_dir():
            return False
        return name in sys.stdlib_module_names or name in _USE_TORCH or name in _INDEPENDENT or name in COMPILED

    def compiled_part(self, module: str) -> str | None:
        parts = module.split(".")
        known = next((name for name in (parts[0], ".".join(parts[:2])) if name in COMPILED), None)
        return known or (parts[0] if self._links_torch(parts[0]) else None)

    def looks_like_torch(self, module: str) -> bool:
        return "torch" in module.lower() and self.installed(module.partition(".")[0]) is None

    def _needs_torch(self, module: str) -> bool:
        top, *rest = module.split(".")
        if top in sys.stdlib_module_names or top in _INDEPENDENT:
            return False
        if top in _USE_TORCH or top in COMPILED or ".".join((top, *rest[:1])) in COMPILED:
            return True
        if (installed := self.installed(top)) is None:
            return "torch" in module.lower() and normal(top) in self._declared
        path = installed.paths[0]
        inner = path.joinpath(*rest[:1])
        if imports_torch(path, deep=False) or (
            rest and imports_torch(inner if inner.is_dir() else inner.with_suffix(".py"))
        ):
            return True
        return any(map(self._requires_torch, self._providers.get(top, ())))

    def _mentions_torch(self, top: str) -> bool:
        """Whether any of its modules imports torch, be it only for those who ask."""
        installed = None if top in sys.stdlib_module_names or top in _INDEPENDENT else self.installed(top)
        if installed is None or self.needs_torch(top):
            return installed is not None
        known = installed.cache.get("mentions torch", installed.version) if installed.version else None
        if known is None:
            files = (file for path in installed.paths for file in path.rglob("*.py"))
            known = any(b"torch" in (text := head(file)) and _IMPORTS_TORCH.search(text) for file in files)
            installed.cache.put("mentions torch", installed.version, known)
            installed.cache.save()
        return bool(known)

    def _find_torch_links(self, top: str) -> bool:
        if top in _USE_TORCH or top in _INDEPENDENT or top in sys.stdlib_module_names:
            return False
        path = installed.paths[0] if (installed := self.installed(top)) else None
        binaries = [] if path is None else path.glob("*.so") if path.is_dir() else [path] * (path.suffix == ".so")
        return any(b"libtorch" in head(file) for file in binaries)

    def _find_installed(self, top: str) -> Installed | None:
        spec = PathFinder.find_spec(top, self._search_path)
        if spec is None and top.isidentifier() and top not in sys.modules:  # an editable install may bring a finder
            spec = importlib.util.find_spec(top)
        paths = [Path(path) for path in spec.submodule_search_locations or [spec.origin or ""] if path] if spec else []
        if not paths:
            return None
        names = [normal(top)] if normal(top) in self._metadata else self._providers.get(top, [])
        version = self._versions[names[0]] if names else ""
        return Installed(paths, version, LibraryCache(top, version, paths[0]))

    @cached_property
    def _versions(self) -> dict[str, str]:
        return {name: folder.stem.partition("-")[2].partition("-")[0] for name, folder in self._metadata.items()}

    def _requires_torch(self, name: str) -> bool:
        if name not in self._requires:
            self._requires[name] = False  # requirements may form a circle
            distribution = self._distributions.get(name)
            lines = [line for line in (distribution and distribution.requires) or () if "extra" not in line]
            needs = [normal(re.split(r"[^\w.-]", line)[0]) for line in lines]
            self._requires[name] = "torch" in needs or any(map(self._requires_torch, needs))
        return self._requires[name]

    @cached_property
    def _search_path(self) -> list[str]:
        environments = [
            *self._tree.environments,
            *(Path(os.environ[v]) for v in ("VIRTUAL_ENV", "CONDA_PREFIX") if v in os.environ),
        ]
        own = [str(found) for folder in environments for found in folder.glob("lib/*/site-packages")]
        lines = (
            line.strip() for folder in own for file in Path(folder).glob("*.pth") for line in head(file).splitlines()
        )
        editable = [os.fsdecode(line) for line in lines if line.startswith(b"/")]
        return [*own, *editable, *(entry for entry in sys.path if entry and Path(entry) != self._tree.root)]

    @cached_property
    def _distributions(self) -> "dict[str, Distribution]":
        from importlib.metadata import Distribution

        return {name: Distribution.at(folder) for name, folder in self._metadata.items()}

    @cached_property
    def _metadata(self) -> dict[str, Path]:
        """The folder's name gives the distribution's, and its version; reading each one's files would take a second."""
        folders = (found for entry in reversed(self._search_path) for found in Path(entry).glob("*.*-info"))
        return {normal(folder.stem.partition("-")[0]): folder for folder in folders}

    @cached_property
    def _providers(self) -> dict[str, list[str]]:
        providers: dict[str, list[str]] = {}
        for name, distribution in self._distributions.items():
            listed = distribution.read_text("top_level.txt") or ""
            recorded = (
                () if listed else re.findall(r"(?m)^(\w+)(?:/__init__)?\.py,", distribution.read_text("RECORD") or "")
            )
            for top in {name, *listed.split(), *recorded}:
                providers.setdefault(top, []).append(name)
        return providers

    @cached_property
    def _declared(self) -> set[str]:
        """Every word of the project's requirements files."""
        files = [*self._tree.companions, self._tree.root / "setup.py"]
        return {normal(word) for file in files for word in re.findall(r"[\w-]+", head(file).decode("latin-1"))}


def head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(2**20)
    except OSError:
        return b""
