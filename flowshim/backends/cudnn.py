"""torch.backends.cudnn."""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType

from .. import _standins
from .._core import precision
from ._switches import AllowsTf32, Precision, checked_flag

allow_tf32, deterministic, fp32_precision = True, False, "none"  # for dir() and editors: _Cudnn answers for them


class _Convolutions:
    fp32_precision = Precision("conv")


class _Recurrences:
    fp32_precision = Precision("rnn")


conv, rnn = _Convolutions(), _Recurrences()


class _Cudnn(ModuleType):
    allow_tf32 = AllowsTf32("conv", "rnn", otherwise="none")
    fp32_precision = Precision("cuda")

    @property
    def deterministic(self) -> bool:
        return precision.deterministic["cudnn"]

    @deterministic.setter
    def deterministic(self, value: bool) -> None:
        precision.set_determinism(cudnn=checked_flag("deterministic", value))


@contextlib.contextmanager
def _changed(wanted: dict[str, object]) -> Iterator[None]:
    module = sys.modules[__name__]
    before = {name: getattr(module, name) for name in ("enabled", "benchmark", "deterministic")}
    with precision.kept():
        try:
            for name, value in wanted.items():
                if value is not None:
                    setattr(module, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(module, name, value)


def flags(
    enabled: bool = False,
    benchmark: bool = False,
    benchmark_limit: int = 10,
    deterministic: bool = False,
    allow_tf32: bool = True,
    fp32_precision: str = "none",
    depthwise_kernel: str = "auto",
) -> contextlib.AbstractContextManager[None]:
    switches = {"enabled": enabled, "benchmark": benchmark, "deterministic": deterministic, "allow_tf32": allow_tf32}
    return _changed({**switches, "fp32_precision": fp32_precision})


_standins.add_to(globals())
sys.modules[__name__].__class__ = _Cudnn
