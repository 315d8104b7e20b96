"""Matrix products."""

import flowshim as fs
from flowshim import nn

from ..trial import Trials, against_cpu

TF32_ALLOWED = 5e-3  # it keeps 10 bits of each factor
WITHOUT_TF32 = 2e-5  # a tenth of what TF32 would give


def _with_tf32() -> float | str | None:
    fs.backends.cuda.matmul.allow_tf32 = True
    try:
        return against_cpu(fs.mm, (128, 256), (256, 128), allowed=TF32_ALLOWED)()
    finally:
        fs.backends.cuda.matmul.allow_tf32 = False


def trials() -> Trials:
    yield "mm, with TF32 off by default", against_cpu(fs.mm, (128, 256), (256, 128), allowed=WITHOUT_TF32)
    yield "mm of transposed factors", against_cpu(lambda a, b: a.t() @ b.t(), (37, 65), (129, 37))
    yield "mm in float64", against_cpu(fs.mm, (37, 65), (65, 129), dtype=fs.float64)
    yield "bmm", against_cpu(fs.bmm, (5, 37, 65), (5, 65, 19))
    yield "matmul that broadcasts", against_cpu(fs.matmul, (3, 1, 37, 65), (4, 65, 19))
    yield "mv, dot", against_cpu(lambda a, v: (a @ v, v @ v), (37, 1025), (1025,))
    yield "Linear", against_cpu(nn.Linear(65, 33), (4, 9, 65))
    yield "mm with TF32 on", _with_tf32
    yield "mm with TF32 off again", against_cpu(fs.mm, (128, 256), (256, 128), allowed=WITHOUT_TF32)
