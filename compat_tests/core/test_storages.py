"""Storages that move, shrink, or go into a pickle or a pipe, and what their tensors see afterwards."""
# ruff: noqa: E501

import os
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest

import flowshim
from compat_tests.snippets import cases, check

pytestmark = pytest.mark.every_mode

PROGRAMS = r"""
# Shared memory
a = np.arange(4.0); x = torch.from_numpy(a); v = x[1:]; x.share_memory_(); x += 1; a.tolist(), v, v.is_shared()
a = np.arange(8.0); x = torch.from_numpy(a[1::2]); v = x[1:]; v.share_memory_(); x += 1; a.tolist(), v, x.is_shared(), x.stride()
x = A(4); v = x[1:]; x.numpy(); x.share_memory_(); x += 1; v, v.is_shared()
x = A(4); v = x.view(torch.int32); x.share_memory_(); x[1:].zero_(); v, v.is_shared()
x = torch.arange(7, dtype=torch.uint8); v = x[2:6].view(torch.int8)[2:].view(torch.half); v.share_memory_(); v.zero_(); x, x.is_shared(), v.untyped_storage().nbytes()
!torch.arange(8, dtype=torch.uint8)[1:5].view(torch.int32)
x = A(4).bfloat16(); v = x[2:]; x.share_memory_(); x += 1; v, v.is_shared()
x = A(4) > 1; x.untyped_storage().share_memory_(); x, x.is_shared(), x.untyped_storage().is_shared()
x = G(3); y = (x * x).sum(); x.share_memory_(); y.backward(); x.grad
# Shrinking
x = A(4); s = x.untyped_storage(); s.resize_(0); empty = s.nbytes(), s.data_ptr(); s.resize_(16); x.copy_(A(4) + 1); empty, x
x = A(4); v = x[:2]; x.untyped_storage().resize_(8); v.resize_(1); v.untyped_storage().nbytes(), v.storage().tolist()
x = A(4); v = x[:1]; x.untyped_storage().resize_(4); v.resize_(3); v.untyped_storage().nbytes(), v[0]
!torch.from_numpy(np.ones(4)).untyped_storage().resize_(8)
# Pickles
x = A(6); a, b = pickle.loads(pickle.dumps([x, x[2:4]])); a += 1; b, b.storage_offset(), b.untyped_storage().nbytes()
x = pickle.loads(pickle.dumps(A(2).expand(3, 2))); x[0, 0] = 7; x, x.stride()
x = pickle.loads(pickle.dumps(A(3, 4)[:, 1:3])); x, x.stride(), x.as_strided((2,), (1,), 0)
x = pickle.loads(pickle.dumps(nn.Parameter(A(3, 4).bfloat16()[1:].t()), 5)); x.sum().backward(); x, x.stride(), x.grad, type(x).__name__
xs = pickle.loads(pickle.dumps([A(3)[1], A(3)[:0], A(2, 3).t()])); xs, xs[2].stride()
# Views whose elements overlap
x = A(300); x[50:].unfold(0, 100, 1).copy_(x[50:].unfold(0, 100, 1) * 2); x
x = A(300).bfloat16(); x[50:250].unfold(0, 100, 2).fill_(3); x
"""
SENT = r"""
x = A(3, 4)[1:, ::2]; y = send(x); y += 1; x, y.stride(), y.storage_offset(), y.untyped_storage().nbytes()
x = A(4).bfloat16(); y = send(x[1:]); x += 1; y
x = nn.Parameter(A(2)); y = send(x); y.data.zero_(); x, type(y).__name__, y.requires_grad
x = nn.parameter.Parameter(A(2), False); y = send(send(x)); y += 1; x
from compat_tests.core.test_storages import subclass_of; x = A(2).as_subclass(subclass_of(torch)); y = send(x); y += 1; x.tolist(), type(y) is type(x)
x = A(2, 2).to_sparse(); y = send(x); y._values().mul_(2); x.to_dense()
send(A(0, 2)), send(T(True))
!send(G(2) * 2)
"""


def subclass_of(torch):
    name = f"Of_{torch.__name__}"
    return globals().setdefault(name, type(name, (torch.Tensor,), {"__module__": __name__}))


@cases(PROGRAMS)
def test_same_as_torch(program):
    check(program)


@pytest.mark.cpu_only
@cases(SENT)
def test_what_is_sent_is_shared(program):
    sending = "from multiprocessing.reduction import ForkingPickler as P; send = lambda x: pickle.loads(P.dumps(x)); "
    check("!" * program.startswith("!") + sending + program.removeprefix("!"))


def test_an_array_outlives_the_move_of_its_tensor():
    tensor = flowshim.ones(1 << 20)
    array = tensor.numpy()
    tensor.share_memory_().zero_()
    del tensor
    flowshim.zeros(1 << 20).sum().item()
    assert array.min() == array.max() == 1


def test_a_shared_tensor_holds_one_descriptor():
    pickle.loads(ForkingPickler.dumps(flowshim.ones(1)))
    before = len(os.listdir("/proc/self/fd"))
    tensors = [flowshim.ones(2).share_memory_() for _ in range(50)]
    assert len(os.listdir("/proc/self/fd")) <= before + len(tensors)


def test_an_op_in_place_on_overlapping_elements_is_refused():
    with pytest.raises(NotImplementedError, match="overlap"):
        flowshim.ones(3, 20)[:, :5].unfold(1, 3, 1).cumsum_(0)


def test_a_pickle_of_format_three_opens():
    stored = b"cflowshim\n_rebuild_tensor\n(I3\n(lF1\naF2\naF3\nacflowshim\nfloat32\nVcpu\ncflowshim\nTensor\nI00\n(I0\nI1\nt(I2\nI2\ntI1\ntR."
    assert pickle.loads(stored).tolist() == [[2, 3], [2, 3]]
