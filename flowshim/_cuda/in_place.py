"""In-place arithmetic that autograd does not follow. The kernel writes to the target, which saves a copy."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from .._backend import C
from .._core import dtypes
from .._core.declare import ops
from .._core.memory import base_of, memory_of
from .._core.promotion import Body
from .._core.raw import bare, needs_grad
from .._core.tensor import Tensor
from .._core.writes import before_write, check_writable, note_write
from .entry import WIDE, are_ordinary, is_packed, is_plain_number, packed, record_of

Operand = Tensor | float


@contextlib.contextmanager
def writing_to(targets: Sequence[Tensor]) -> Iterator[None]:
    for target in targets:
        check_writable(target)
        before_write(target)
    yield
    for target in targets:
        note_write(target)


def _suits(target: Tensor, other: Operand) -> bool:
    if not isinstance(other, Tensor):
        return abs(other) < 2**63 if type(other) is int else type(other) is float and target.dtype in WIDE
    is_alike = other.dtype is target.dtype and (other.shape == target.shape or not other.shape)
    return is_alike and memory_of(other) is not memory_of(target) and are_ordinary([target, other])


def _in_place(op: Body, allowed: Sequence[dtypes.DType] = WIDE) -> Callable[[Body], Body]:
    """The kernel is given the target and its operands."""

    def install(kernel: Body) -> Body:
        count, keywords = kernel.__code__.co_argcount - 1, set(kernel.__kwdefaults__ or ())

        def write(target: Tensor, *operands: Operand, **settings: float) -> bool:
            if target.dtype not in allowed or needs_grad(target, base_of(target), *operands) or len(operands) != count:
                return False
            if not are_ordinary([target]) or not is_packed(target) or not all(_suits(target, x) for x in operands):
                return False
            if settings and not (
                settings.keys() <= keywords and target.dtype in WIDE and is_plain_number(*settings.values())
            ):
                return False
            with writing_to([target]):
                kernel(bare(target), *(packed(x) if isinstance(x, Tensor) else x for x in operands), **settings)
            return True

        record_of(op).cuda_in_place = write
        return kernel

    return install


def _scaled(operand: Operand, factor: float) -> Operand:
    return operand if factor == 1 else operand * factor


@_in_place(ops.add, (*WIDE, dtypes.int64))
def add(target: Tensor, other: Operand, *, alpha: float = 1) -> None:
    C.add(target, _scaled(other, alpha), inplace=True)


@_in_place(ops.sub, (*WIDE, dtypes.int64))
def sub(target: Tensor, other: Operand, *, alpha: float = 1) -> None:
    C.sub(target, _scaled(other, alpha), inplace=True)


@_in_place(ops.mul)
def mul(target: Tensor, other: Operand) -> None:
    C.mul_(target, other)


@_in_place(ops.div)
def div(target: Tensor, other: Operand) -> None:
    C.div_(target, other if isinstance(other, Tensor) else float(other))


@_in_place(ops.addcmul)
def addcmul(target: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> None:
    C.add(target, _scaled(tensor1, value) * tensor2, inplace=True)


@_in_place(ops.addcdiv)
def addcdiv(target: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> None:
    C.add(target, _scaled(tensor1, value) / tensor2, inplace=True)


@_in_place(ops.relu, (*WIDE, dtypes.float16))
def relu(target: Tensor) -> None:
    C.relu(target, inplace=True)
