"""torch.random: seeds, and the state of the default generators."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ._backend import flow
from ._core.generator import Generator, default_generator, gpu_generators
from ._core.tensor import Tensor


def manual_seed(seed: int) -> Generator:
    for generator in (default_generator, *gpu_generators):
        generator.manual_seed(seed)
    flow.manual_seed(default_generator.initial_seed() % 2**63)
    return default_generator


def seed() -> int:
    return manual_seed(default_generator.seed()).initial_seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


@contextlib.contextmanager
def fork_rng(
    devices: Any = None, enabled: bool = True, _caller: str = "", _devices_kw: str = "", device_type: str = "cuda"
) -> Iterator[None]:
    from . import cuda

    if not enabled:
        yield
        return
    gpus = list(range(cuda.device_count()) if devices is None else devices)
    on_host, on_gpus = get_rng_state(), [cuda.get_rng_state(gpu) for gpu in gpus]
    try:
        yield
    finally:
        set_rng_state(on_host)
        for gpu, saved in zip(gpus, on_gpus):
            cuda.set_rng_state(saved, gpu)
