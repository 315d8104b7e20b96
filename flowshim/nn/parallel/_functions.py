"""Copies between the GPUs of one process. Hand-written synchronised batch norms import these."""

from typing import Any

from flowshim._core.errors import refuse


class _BetweenGpus:
    @classmethod
    def apply(cls, *args: Any) -> None:
        refuse(f"nn.parallel's {cls.__name__}", "a process drives one GPU: use DistributedDataParallel")


class Broadcast(_BetweenGpus):
    pass


class ReduceAddCoalesced(_BetweenGpus):
    pass


class Gather(_BetweenGpus):
    pass


class Scatter(_BetweenGpus):
    pass
