"""torch.cuda.random. Nothing here starts a GPU or waits for one, so a forked worker may call it too."""

from collections.abc import Iterable

from .._backend import flow
from .._core import devices
from .._core.generator import gpu_generators
from .._core.state import context
from .._core.tensor import Tensor

__all__ = [
    "get_rng_state", "get_rng_state_all", "initial_seed", "manual_seed", "manual_seed_all", "seed", "seed_all",
    "set_rng_state", "set_rng_state_all",
]  # fmt: skip


def manual_seed(seed: int) -> None:
    if gpu_generators:
        gpu_generators[context.current_gpu].manual_seed(seed)
        flow.manual_seed(int(seed) % 2**63)  # for nn.Graph


def manual_seed_all(seed: int) -> None:
    for generator in gpu_generators:
        generator.manual_seed(seed)
    manual_seed(seed)


def seed() -> None:
    if gpu_generators:
        manual_seed(gpu_generators[context.current_gpu].seed())


def seed_all() -> None:
    if gpu_generators:
        manual_seed_all(gpu_generators[0].seed())


def initial_seed() -> int:
    return gpu_generators[devices.gpu_index()].initial_seed()


def get_rng_state(device: devices.Named = "cuda") -> Tensor:
    return gpu_generators[devices.gpu_index(device)].get_state()


def set_rng_state(new_state: Tensor, device: devices.Named = "cuda") -> None:
    if devices.cuda_problem() is None:
        gpu_generators[devices.gpu_index(device)].set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    return [] if devices.cuda_problem() else [generator.get_state() for generator in gpu_generators]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    for index, new_state in enumerate(new_states):
        set_rng_state(new_state, index)
