"""The classes of storages, mapped files and DLPack."""
# ruff: noqa: E501

import mmap
import subprocess
import sys

import numpy as np
import pytest
import torch

import flowshim
from compat_tests.snippets import cases, check

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")

PROGRAMS = r"""
s = torch.FloatStorage([1, 2]); s[0] = 5; repr(s), repr(s.untyped()), s.type(), len(s), s.nbytes(), s.element_size(), list(s.long()), s.clone().fill_(2).tolist()
s = A(2).storage(); isinstance(s, torch.FloatStorage), isinstance(s, torch.LongStorage), isinstance(s, torch.UntypedStorage), torch.is_storage(s), type(s).__name__  # cpu
s = torch.LongStorage([1, 2, 3]); x = torch.LongTensor(s); x += 1; s.tolist(), x
!torch.FloatTensor(torch.LongStorage([1]))
x = A(4); y = torch.empty(0).set_(x.untyped_storage(), 1, (2,), (2,)); y += 1; x, y.storage_offset()
x = A(4).bfloat16(); y = torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()); y[2:4] = 0; x, y
x = A(4).bfloat16(); y = x.view(torch.uint8).view(torch.bfloat16); y += 1; x
x = A(2); s = torch.storage.TypedStorage(wrap_storage=x.untyped_storage(), dtype=torch.int32, _internal=True); s[1] = 0; x, s.data_ptr() == x.data_ptr()
s = torch.UntypedStorage._new_shared(8); x = A(1).new(s); x.fill_(1); x, s.is_shared(), x.is_shared(), s.tolist()
s = A(1).storage()._new_shared(6); x = A(1).new(s).resize_(2, 3); torch.stack([A(3), A(3)], out=x); s.tolist()
s = torch.UntypedStorage(); s.resize_(3); s.copy_(torch.UntypedStorage([1, 2, 3])); s.tolist(), s[1:].tolist(), s[-1]
s = torch.UntypedStorage(3).fill_(1); s.resize_(5); s.tolist()[:3], s.size()
b = bytes(range(9)); torch.IntStorage.from_buffer(b, "big", offset=1).tolist(), torch.ByteStorage.from_buffer(b, count=2).tolist(), torch.UntypedStorage.from_buffer(b[:4], "little", dtype=torch.float32).tolist()
!torch.IntStorage.from_buffer(bytes(5), "little")
s = A(2).untyped_storage(); s.byteswap(torch.float32); s.tolist()
s = A(3).storage(); a, b = pickle.loads(pickle.dumps(s)), copy.deepcopy(s); s.fill_(0); a.tolist(), b.tolist(), str(a.dtype)
x = A(3); f = io.BytesIO(); torch.save([x.storage(), x[1:]], f); f.seek(0); s, y = torch.load(f); y += 1; s.tolist()
f = io.BytesIO(); torch.save(A(2), f); f.seek(0); seen = []; torch.load(f, lambda s, at: seen.append((type(s).__name__, s.nbytes(), at)) or s.cpu()), seen  # cpu
x = A(6); y = torch._utils._rebuild_tensor_v2(x.storage(), 1, (2, 2), (2, 1), False, {}); y += 1; x
import tempfile; f = tempfile.NamedTemporaryFile(); x = torch.from_file(f.name, True, 3); x += 2; y = torch.FloatTensor(torch.FloatStorage.from_file(f.name, False, 2)); y += 1; np.fromfile(f.name, "f4").tolist(), y  # cpu
!import tempfile; f = tempfile.NamedTemporaryFile(); torch.from_file(f.name, False, 3)
# DLPack
x = A(3, 4)[1:, ::2]; y = torch.from_dlpack(torch.utils.dlpack.to_dlpack(x)); y += 1; x, y.stride()
x = A(4).bfloat16()[1:]; y = torch.utils.dlpack.from_dlpack(x.__dlpack__()); y += 1; x, y
a = np.arange(3); x = torch.from_dlpack(a); y = torch.from_dlpack(a, copy=True); x += 1; a.tolist(), y, np.from_dlpack(x > 1).tolist()
!c = torch.to_dlpack(A(2)); torch.from_dlpack(c); torch.from_dlpack(c)
# Modules that an older PyTorch pickled
m = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Upsample(scale_factor=2), nn.Softmax(), nn.AvgPool3d(1)); del m[0].padding_mode, m[1].recompute_scale_factor, m[2].dim, m[3].padding, m._backward_pre_hooks; m = pickle.loads(pickle.dumps(m)); m[:2](R(1, 2, 2)), m[2].dim, m[3].padding
m = nn.TransformerEncoderLayer(2, 1, 2, 0); del m.activation, m.self_attn._qkv_same_embed_dim; pickle.loads(pickle.dumps(m))(R(2, 1, 2))
m = nn.TransformerEncoderLayer(2, 1, 2, 0, nn.Tanh()); pickle.loads(pickle.dumps(m))(R(2, 1, 2))
# Named results and generators
r = pickle.loads(pickle.dumps(A(2, 2).max(0))); r.indices, type(r)((1, 2)).values, repr(type(r)((1, 2), {})), copy.deepcopy(r).values, r.n_fields
!torch.return_types.max((1,))
g = torch.Generator().manual_seed(3); torch.rand(2, generator=g); g.__reduce__()[2][:2], torch.rand(2, generator=pickle.loads(pickle.dumps(g)))
[copy.deepcopy(x) is x and pickle.loads(pickle.dumps(x)) is x for x in (torch.bfloat16, torch.sparse_coo)], copy.deepcopy(A(2).shape)
"""


@cases(PROGRAMS)
def test_same_as_torch(program):
    check(program)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "int64"])
@pytest.mark.parametrize(("giver", "taker"), [(torch, flowshim), (flowshim, torch)], ids=["from torch", "to torch"])
@pytest.mark.cpu_only
def test_dlpack_shares_memory_with_pytorch(giver, taker, dtype):
    given = giver.arange(6).to(getattr(giver, dtype)).reshape(2, 3)[:, 1:]
    taken = [taker.from_dlpack(given), taker.from_dlpack(giver.utils.dlpack.to_dlpack(given))]
    given[0] = 0
    assert [(x.tolist(), str(x.dtype)) for x in taken] == [(given.tolist(), str(given.dtype))] * 2


@pytest.mark.every_mode
def test_mmap_maps_the_file(tmp_path):
    path = tmp_path / "mapped.pt"
    torch.save([torch.ones(3), torch.ones(3, dtype=torch.bfloat16)], path)
    for tensor in flowshim.load(path, mmap=True):
        tensor += 1
    assert [x.tolist() for x in flowshim.load(path)] == [[1] * 3] * 2
    with flowshim.serialization.set_default_mmap_options(mmap.MAP_SHARED):
        tensors = flowshim.load(path, mmap=True)
    assert [x.add_(2).tolist() for x in tensors] == [x.tolist() for x in torch.load(path)] == [[3] * 3] * 2


MEASURE = """
import sys, flowshim
def peak(): return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line) / 1024
flowshim.load, flowshim.ones(2).as_strided([1], [1])
for path, mmap in ((sys.argv[1], True), (sys.argv[1], False), (sys.argv[2], False)):
    open("/proc/self/clear_refs", "w").write("5")
    before = peak()
    loaded = flowshim.load(path, mmap=mmap)
    print(peak() - before)
    del loaded
"""


def test_loading_takes_the_memory_once_and_mapping_none(tmp_path):
    megabytes, paths = 64, [tmp_path / "zip.pt", tmp_path / "legacy.pt"]
    for path, zipped in zip(paths, (True, False)):
        torch.save(torch.ones(megabytes << 19, dtype=torch.bfloat16), path, _use_new_zipfile_serialization=zipped)
    done = subprocess.run([sys.executable, "-c", MEASURE, *paths], capture_output=True, text=True, check=True)
    assert np.all(np.array(done.stdout.split(), float) < [8, megabytes + 8, megabytes + 8]), done.stdout
