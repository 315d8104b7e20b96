"""Which GPU is current, what may meet on it, and how data gets there."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flowshim as torch
from compat_tests.simulated_cuda import counted
from flowshim import nn
from flowshim.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.on_gpu


def where_things_go():
    made = [
        torch.ones(1).cuda(),
        torch.ones(1, device="cuda:0").to("cuda"),
        torch.ones(1, device="cuda:1").cuda(),
        torch.randn(1, device=torch.device("cuda")),
        torch.cuda.FloatTensor(2),
        torch.ones(1).type("torch.cuda.LongTensor"),
        nn.Linear(1, 1).cuda().weight,
        nn.Linear(1, 1).to("cuda").weight,
    ]
    return {torch.cuda.current_device(), torch.cuda.current_stream().device.index, *(x.device.index for x in made)}


def test_cuda_means_the_current_gpu_of_the_thread():
    with torch.cuda.device(1):
        assert where_things_go() == {1}
        with ThreadPoolExecutor(1) as other:
            assert other.submit(where_things_go).result() == {0}
        with torch.cuda.device_of(torch.ones(1, device="cuda:0")):
            assert where_things_go() == {0}
        with torch.cuda.device(-1), torch.device("cuda"):
            assert torch.zeros(1).device == torch.get_default_device() == torch.device("cuda", 1)
    assert where_things_go() == {0}
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.cuda.set_device(2)


def test_a_device_without_an_index_is_not_the_first():
    current, first = torch.device("cuda"), torch.device("cuda:0")
    assert (str(current), repr(current), current.index) == ("cuda", "device(type='cuda')", None)
    assert current != first and first != current and not first == current and len({current, first}) == 2
    assert pickle.loads(pickle.dumps(current)) == copy.deepcopy(current) == current
    assert torch.ones(1, device=current).device == first == torch.device(0) and isinstance(current, torch.device)


def test_gradients_cross_between_gpus():
    x = torch.ones(2, device="cuda:1", requires_grad=True)
    (x.to("cuda:0") * 3).cpu().sum().backward()
    assert (x.grad.device.index, x.grad.tolist()) == (1, [3, 3])


MIXED = """
    g+c; c*g.sum(); c[gi]; c[g>0]; g[gi.to(1)]; c.__setitem__(g>0,1); c.__setitem__(gi,c); g.__setitem__(gi,c);
    c.index_put_((i,),g); g.index_select(0,i)
"""


@pytest.mark.parametrize("call", MIXED.replace(";", " ").split())
def test_tensors_on_different_devices_do_not_meet(call):
    c, i = torch.eye(3), torch.arange(3)
    with pytest.raises(RuntimeError, match="same device"):
        eval(call, globals(), {"c": c, "g": c.cuda(), "other": c.cuda(1), "i": i, "gi": i.cuda()})


def test_scalars_indices_and_copies_travel():
    c, i = torch.eye(3), torch.tensor([2, 0])
    g = c.cuda(1) * torch.tensor(2.0)
    g[i], g[1] = torch.tensor(5.0), c[1]
    c[torch.tensor(0).cuda()] = g[0]
    assert g[i].tolist() == [[5] * 3] * 2 and g[c > 0].tolist() == [5, 5, 5, 1, 5]


VIEWS = [
    lambda x: x,
    lambda x: x.t(),
    lambda x: x[1:, ::2],
    lambda x: x[1, 2],
    lambda x: x[:1].expand(3, 4),
    lambda x: x.view(1, 3, 2, 2).contiguous(memory_format=torch.channels_last),
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_pinned_memory_holds_what_a_clone_would(dtype):
    for view in VIEWS:
        x = view((torch.arange(12) % 5).view(3, 4).to(getattr(torch, dtype)))
        pinned = x.pin_memory()
        assert pinned.is_pinned() and not x.is_pinned() and not pinned.clone().is_pinned()
        assert pinned.pin_memory() is pinned and pinned.stride() == x.clone().stride()
        assert pinned.cuda(non_blocking=True).tolist() == pinned.tolist() == x.tolist()


def test_factories_pin():
    x = torch.ones(2)
    made = [torch.zeros(2, pin_memory=True), torch.tensor([1], pin_memory=True), torch.rand_like(x, pin_memory=True)]
    made += [torch.empty_like(x, pin_memory=True), x.new_ones(2, pin_memory=True), torch.arange(2, pin_memory=True)]
    assert all(each.is_pinned() and each[:1].is_pinned() for each in made)
    assert made[0].copy_(x.cuda() * 3, non_blocking=True).numpy().tolist() == [3, 3] and made[0].is_pinned()
    with pytest.raises(RuntimeError, match="only dense CPU tensors"):
        x.cuda().pin_memory()


@pytest.mark.parametrize("pinned", [False, True])
def test_an_array_can_be_reused_once_its_copy_is_issued(pinned):
    staging = torch.zeros(1000, pin_memory=True) if pinned else torch.from_numpy(np.zeros(1000, "float32"))
    array, busy, copies = staging.numpy(), torch.ones(200, 200).cuda(), []
    routes = [staging.cuda, lambda: busy.new_empty(1000).copy_(staging), lambda: staging[::2].to(0, torch.half)]
    for k in range(12):
        busy @ busy
        array[:] = k
        copies.append(routes[k % 3]())
    staging.copy_((busy @ busy).view(-1)[:1000])
    assert array[-1] == 200 and [x[-1].item() for x in copies] == list(range(12))


def test_a_tensor_can_be_changed_once_its_copy_is_issued():
    staging, busy, copies = torch.zeros(1000), torch.ones(200, 200).cuda(), []
    for _ in range(12):
        busy @ busy
        copies.append(staging.cuda())
        staging += 1
    assert [x[-1].item() for x in copies] == list(range(12))


def test_a_view_as_another_dtype_shares_memory_and_does_not_wait():
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).cuda()
    with counted() as counts:
        bits, halves = x.view(torch.int32), x[1].view(torch.bfloat16)
        bits[0, 0], halves[3] = 0, 7
        x[0, 1] = -0.0
    assert not counts["device_to_host"]
    assert x.tolist() == [[0, 0], [3, 7]] and bits.t()[1, 0].item() == -(2**31)
    assert x.view(torch.int64).view(torch.uint8).tolist() == x.cpu().view(torch.uint8).tolist()
    with pytest.raises(RuntimeError, match="cannot view"):
        x.t().view(torch.uint8)


def in_worker(number):
    torch.manual_seed(number)
    torch.cuda.manual_seed_all(number)
    torch.cuda.empty_cache()
    assert torch.cuda.is_available() and torch.cuda.device_count() == 2 and torch.cuda.get_device_name()
    with pytest.raises(RuntimeError, match="forked subprocess"):
        torch.ones(1).cuda()


def test_forked_workers_follow_the_use_of_a_gpu():
    torch.randn(2, device="cuda")
    data = TensorDataset(torch.arange(6).cuda().cpu(), torch.arange(6).pin_memory())
    batches = list(DataLoader(data, 2, num_workers=1, pin_memory=True, worker_init_fn=in_worker, timeout=60))
    assert all(x.is_pinned() for batch in batches for x in batch)
    assert [torch.cat(column).tolist() for column in zip(*batches)] == [list(range(6))] * 2


def test_map_location():
    file = io.BytesIO()
    torch.save([torch.ones(2, device="cuda:1"), torch.ones(2)], file)

    def loaded(where):
        return " ".join(str(x.device) for x in torch.load(io.BytesIO(file.getvalue()), map_location=where))

    assert loaded(None) == "cuda:1 cpu" and loaded({"cuda:1": "cuda:0"}) == "cuda:0 cpu"
    assert loaded("cuda") == "cuda:0 cuda:0" and loaded(lambda storage, _: storage) == "cpu cpu"
    with torch.cuda.device(1):
        assert loaded(torch.device("cuda")) == loaded(lambda storage, _: storage.cuda()) == "cuda:1 cuda:1"


def test_streams_and_events():
    side, start, end = torch.cuda.Stream(1), torch.cuda.Event(True), torch.cuda.Event(True)
    start.record()
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        x = torch.ones(2, device="cuda") + 1
    assert torch.cuda.current_stream(1) == torch.cuda.default_stream(1) and torch.cuda.current_device() == 0
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(end)
    assert side.record_event(end).query() and start.elapsed_time(end) > 0 and x.device.index == 1
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(side.record_event())
