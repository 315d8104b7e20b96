"""torch.quasirandom. SciPy has the same direction numbers as PyTorch, those of Joe and Kuo."""

import numpy as np
from numpy.typing import NDArray

import flowshim as fs
from flowshim._core.dtypes import DType
from flowshim._core.tensor import Tensor

__all__ = ["SobolEngine"]


class SobolEngine:
    MAXBIT = 30
    MAXDIM = 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        from scipy.stats import qmc

        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(f"Supported range of dimensionality for SobolEngine is [1, {self.MAXDIM}]")
        self.dimension, self.scramble, self.seed, self.num_generated = dimension, scramble, seed, 0
        directions = qmc.Sobol(dimension, scramble=False, bits=self.MAXBIT)._sv.astype(np.int64)
        shift = np.zeros(dimension, np.int64)
        if scramble:
            directions, shift = self._scrambled(directions)
        self.sobolstate, self.shift = fs.tensor(directions, device="cpu"), fs.tensor(shift, device="cpu")
        self._first_point = (self.shift / 2**self.MAXBIT).reshape(1, -1)

    def _scrambled(self, directions: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """A random triangular matrix over the bits of each dimension, and a random shift."""
        generator = None if self.seed is None else fs.Generator().manual_seed(self.seed)
        shift, mixing = (
            fs.randint(2, (self.dimension, *[self.MAXBIT] * rank), generator=generator, device="cpu").numpy()
            for rank in (1, 2)
        )
        weights = 1 << np.arange(self.MAXBIT)
        mixing = np.tril(mixing, -1) + np.eye(self.MAXBIT, dtype=np.int64)
        bits = directions[:, :, None] // weights[::-1] % 2
        return (bits @ mixing.transpose(0, 2, 1) % 2) @ weights[::-1], shift @ weights

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: DType = None) -> Tensor:
        if self.num_generated + n > 2**self.MAXBIT:
            raise RuntimeError(f"a SobolEngine has only 2**{self.MAXBIT} points")
        numbers = np.arange(self.num_generated, self.num_generated + n)
        gray, points = numbers ^ (numbers >> 1), np.tile(self.shift.numpy(), (n, 1))
        for bit in range((self.num_generated + n).bit_length() - (self.num_generated + n == 2**self.MAXBIT)):
            points ^= (gray[:, None] >> bit & 1) * self.sobolstate.numpy()[:, bit]
        result = fs.tensor(points / 2**self.MAXBIT, dtype=dtype or fs.get_default_dtype(), device="cpu")
        if n and not self.num_generated:
            result[0] = self._first_point[0]
        self.num_generated += n
        return result if out is None else out.resize_as_(result).copy_(result)

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: DType = None) -> Tensor:
        total = self.num_generated + 2**m
        if total & (total - 1):
            raise ValueError(f"The balance properties of Sobol' points require a power of 2, but the total is {total}")
        return self.draw(2**m, out, dtype)

    def reset(self) -> "SobolEngine":
        self.num_generated = 0
        return self

    def fast_forward(self, n: int) -> "SobolEngine":
        self.num_generated += n
        return self

    def __repr__(self) -> str:
        settings = [f"dimension={self.dimension}", *["scramble=True"] * self.scramble]
        return f"{type(self).__name__}({', '.join(settings + [f'seed={self.seed}'] * (self.seed is not None))})"
