"""The eight-bit floating point formats."""

import functools
import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    mantissa_bits: int
    bias: int
    last_finite: int  # the code of the greatest number
    nan: int  # the code that a cast gives
    has_infinity: bool = False  # at the code after the last finite one
    is_signed: bool = True

    @property
    def has_negative_zero(self) -> bool:
        return self.is_signed and self.nan != 0x80

    def value_of(self, code: int) -> float:
        if not self.is_signed:
            return math.nan if code == self.nan else 2.0 ** (code - self.bias)
        sign, size = -1.0 if code & 0x80 else 1.0, code & 0x7F
        if size > self.last_finite or code == self.nan:
            return sign * math.inf if self.has_infinity and size == self.last_finite + 1 else math.nan
        return sign * self.size_of(size)

    def size_of(self, code: int) -> float:
        """As if the numbers went on beyond the last finite one."""
        exponent, mantissa = divmod(code, 1 << self.mantissa_bits)
        if not self.is_signed:
            return 2.0 ** (exponent - self.bias)
        return (bool(exponent) + mantissa / (1 << self.mantissa_bits)) * 2.0 ** (max(exponent, 1) - self.bias)

    @functools.cached_property
    def greatest(self) -> float:
        return self.size_of(self.last_finite)

    @property
    def least_normal(self) -> float:
        return 2.0 ** (self.is_signed - self.bias)


FLOAT8_FORMATS = {
    "float8_e4m3fn": Format(3, 7, 0x7E, 0x7F),
    "float8_e5m2": Format(2, 15, 0x7B, 0x7F, has_infinity=True),
    "float8_e4m3fnuz": Format(3, 8, 0x7F, 0x80),
    "float8_e5m2fnuz": Format(2, 16, 0x7F, 0x80),
    "float8_e8m0fnu": Format(0, 127, 0xFE, 0xFF, is_signed=False),
}
