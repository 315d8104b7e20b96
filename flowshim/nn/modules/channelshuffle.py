"""Interleaving groups of channels."""

from flowshim._core.tensor import Tensor
from flowshim.nn import functional as F
from flowshim.nn.modules.module import Module

__all__ = ["ChannelShuffle"]


class ChannelShuffle(Module):
    _repr_fields = "groups"

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)
