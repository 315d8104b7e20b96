"""Indices and labels are checked on the GPU, and a bad one raises at the next read."""

import threading

import pytest

from compat_tests.simulated_cuda import counted, launches, run

pytestmark = pytest.mark.on_gpu
USES = [
    "F.embedding(i, x)", "x[i]", "x[:, i]", "x.index_select(0, i)", "x.gather(1, i[None])", "x.take(i * 5)",
    "x.clone().index_add_(0, i, x[:3])", "x.scatter(1, i[None], 1.0)", "x.clone().index_put_((i,), x[:3])",
    "F.cross_entropy(x[:3], i)", "F.nll_loss(x[:3], i, x[0])", "F.one_hot(i, 5)",
    "F.binary_cross_entropy(i / 4, x[0, :3] * 0)", "12 // (i - 5)",
]  # fmt: skip
READS = [
    "y.tolist()", "y.sum().item()", "y.cpu()", "y.numpy()", "str(y)", "bool(y.sum())", "T.cuda.synchronize()",
    "T.zeros(y.shape).copy_(y)", "T.save(y, __import__('io').BytesIO())", "T.cuda.current_stream().synchronize()",
]  # fmt: skip


def names(indices):
    import flowshim as T

    x = T.arange(25.0, device="cuda").view(5, 5)
    return {"T": T, "F": T.nn.functional, "x": x, "i": T.tensor(indices, device="cuda") + 0}


@pytest.mark.parametrize("code", USES)
def test_good_values_cost_no_wait(code):
    scope = names([4, 0, 2])
    with counted() as counts:
        result = eval(code, scope)
    assert not counts["device_to_host"]
    on_cpu = eval(code, {**scope, "x": scope["x"].cpu(), "i": scope["i"].cpu()})
    assert scope["T"].allclose(result.cpu(), on_cpu)


@pytest.mark.parametrize("code", USES)
def test_a_bad_value_raises_once_at_the_next_read(code):
    scope = names([4, 5, 2])
    result = eval(code, scope)
    with pytest.raises(RuntimeError, match="device-side assert"):
        result.tolist()
    assert scope["x"].sum().item() == 300


@pytest.mark.parametrize("read", READS)
def test_each_kind_of_read_raises(read):
    scope = names([-6, 1, 2])
    scope["y"] = scope["x"][scope["i"]]
    with pytest.raises(IndexError, match="index -6 is out of bounds for dimension 0 with size 5"):
        eval(read, scope)


def test_a_fault_outlasts_many_steps():
    scope = names([1, 2, 3])
    x, i = scope["x"], scope["i"]
    with counted() as counts:
        for step in range(100):
            x[i * 2 if step == 3 else i]
    assert not counts["device_to_host"]
    with pytest.raises(IndexError, match="index 6"):
        x.tolist()


def test_the_thread_that_made_a_fault_hears_of_it_too():
    scope, heard = names([7]), []
    result = scope["x"][scope["i"]]
    reader = threading.Thread(target=lambda: heard.append(pytest.raises(IndexError, result.tolist)))
    reader.start()
    reader.join()
    assert heard
    with pytest.raises(IndexError):
        result.tolist()


@pytest.mark.parametrize(
    "source",
    [
        "T.tensor([[9, 4], [9, 0]]).cuda()[:, 1]", "T.tensor([4, 0], device='cuda').int().clone()",
        "T.arange(1, 5, 2, device='cuda')",
        "T.randint(5, (2,), device='cuda')", "T.randperm(5, device='cuda')", "T.zeros(70000).long().cuda()[:2]",
        "T.tensor([4, 0]).cuda()[T.tensor([1]).cuda()]", "T.tensor([4, 0]).to('cuda:1').to('cuda:0')",
    ],
)  # fmt: skip
def test_values_that_the_host_knows_need_no_check(source):
    scope = names([0])
    index = eval(source, scope)
    with counted() as counts:
        scope["x"].index_select(0, index)
        scope["T"].cuda.synchronize()
    assert not counts["device_to_host"] and not counts["op reduce_max"] and launches(counts) <= 2


@pytest.mark.parametrize(
    "write", ["i.add_(5)", "i[1:].fill_(5)", "i.data.mul_(9)", "i.resize_(4).copy_(i * 9)", "i.data = i + 5"]
)
def test_what_the_host_knows_ends_with_a_write(write):
    scope = names([0])
    scope["i"] = scope["T"].tensor([1, 2], device="cuda")
    exec(write, scope)
    with pytest.raises(IndexError):
        scope["x"][scope["i"]].tolist()


def test_ignored_labels_need_no_check():
    scope = names([0])
    labels = scope["T"].tensor([1, -100, 4, -100, 0]).cuda()
    with counted() as counts:
        scope["F"].cross_entropy(scope["x"], labels)
        scope["T"].cuda.synchronize()
    assert not counts["device_to_host"]
    with pytest.raises(IndexError, match="Target -100"):
        scope["F"].cross_entropy(scope["x"], labels, ignore_index=1).item()


def test_launch_blocking_raises_at_the_call():
    done = run("import flowshim as T; T.ones(3).cuda()[T.tensor([3]).cuda()]; print('passed')", CUDA_LAUNCH_BLOCKING=1)
    assert "index 3 is out of bounds" in done.stderr and not done.stdout
