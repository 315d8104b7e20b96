"""A softmax over many classes, approximated by clusters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.nn import functional as F
from flowshim.nn.modules.container import ModuleList, Sequential
from flowshim.nn.modules.linear import Linear
from flowshim.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        cutoffs = list(cutoffs)
        if not cutoffs or cutoffs != sorted(set(map(int, cutoffs))) or cutoffs[0] <= 0 or cutoffs[-1] >= n_classes:
            raise ValueError("cutoffs should be unique, increasing integers between 1 and n_classes-1")
        self.in_features = in_features
        self.n_classes = n_classes
        self.cutoffs = [*cutoffs, n_classes]
        self.div_value = div_value
        self.head_bias = head_bias
        self.shortlist_size = cutoffs[0]
        self.n_clusters = len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (start, stop) in enumerate(zip(self.cutoffs, self.cutoffs[1:]), 1):
            width = int(in_features // div_value**depth)
            self.tail.append(
                Sequential(
                    Linear(in_features, width, False, device, dtype), Linear(width, stop - start, False, device, dtype)
                )
            )

    def reset_parameters(self) -> None:
        for layer in (self.head, *(layer for cluster in self.tail for layer in cluster)):
            layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        if target_.dim() > 1 or tuple(input_.shape[:-1]) != tuple(target_.shape):
            raise RuntimeError(f"an input of size {input_.shape} does not fit a target of size {target_.shape}")
        input, target = input_.reshape(-1, self.in_features), target_.reshape(-1)
        if ((target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(f"Target values should be in [0, {self.n_classes - 1}]")
        output, head_target = input.new_zeros(len(target)), target
        for i, cluster in enumerate(self.tail):
            inside = (target >= self.cutoffs[i]) & (target < self.cutoffs[i + 1])
            rows = inside.nonzero().flatten()
            if len(rows):
                within = F.log_softmax(cluster(input[rows]), 1).gather(1, (target[rows] - self.cutoffs[i]).unsqueeze(1))
                output = output.index_add(0, rows, within.squeeze(1))
                head_target = head_target.masked_fill(inside, self.shortlist_size + i)
        output = output + F.log_softmax(self.head(input), 1).gather(1, head_target.unsqueeze(1)).squeeze(1)
        return _ASMoutput(output.reshape(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        shortlist, *gates = F.log_softmax(self.head(input), 1).split([self.shortlist_size] + [1] * self.n_clusters, 1)
        return fs.cat(
            [shortlist, *(F.log_softmax(cluster(input), 1) + gate for cluster, gate in zip(self.tail, gates))], 1
        )

    def predict(self, input: Tensor) -> Tensor:
        return self.log_prob(input).argmax(1)
