"""torch.backends.cuda."""

from .. import _standins
from ._switches import AllowsTf32, Precision


class _Products:
    allow_tf32 = AllowsTf32("matmul", otherwise="ieee")
    fp32_precision = Precision("matmul")
    # Hints.
    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = True
    allow_fp16_accumulation = False


matmul = _Products()
_standins.add_to(globals())
