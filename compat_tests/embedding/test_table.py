import copy
import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import scipy.stats
import torch

import flowshim
from compat_tests.embedding.transe import batches, margin_loss
from compat_tests.oracle import randn
from flowshim.embedding import LargeEmbedding


def assert_trains_as_pytorch(table, call, device, sparse=True, **options):
    start = randn(table.num_embeddings, 8)
    table.weight.data = flowshim.tensor(start)
    normalize = options.pop("normalize", None)
    twin = torch.nn.Embedding.from_pretrained(torch.tensor(start), False, sparse=sparse, **options)
    optimizers = [
        eval(call, {**vars(framework.optim), "p": model.parameters()})
        for framework, model in ((torch, twin), (flowshim, table))
    ]
    for step, batch in enumerate(batches(50, 100)):
        if normalize:
            twin.weight.data = torch.nn.functional.normalize(twin.weight.data, normalize)
        want = margin_loss(torch, twin, torch.tensor(start).__getitem__, batch)
        got = margin_loss(flowshim, table, flowshim.tensor(start, device=device).__getitem__, batch, device)
        assert got.item() == pytest.approx(want.item(), abs=1e-5)
        for loss, optimizer in zip((want, got), optimizers):
            loss.backward()
            if step % 5:  # every fifth gradient is added to the next
                optimizer.step()
                optimizer.zero_grad()
    whole = torch.nn.functional.normalize(twin.weight, normalize) if normalize else twin.weight
    np.testing.assert_allclose(table.to_dense().numpy(), whole.detach().numpy(), rtol=0, atol=1e-5)


@pytest.mark.filterwarnings("error:With these settings")
@pytest.mark.parametrize(
    "call", ["SGD(p,0.1)", "Adagrad(p,0.1,0.01,initial_accumulator_value=0.1)", "SparseAdam(p,0.01)"]
)
@pytest.mark.parametrize(
    "options",
    [{}, *(pytest.param(x, marks=pytest.mark.long) for x in ({"padding_idx": 3, "max_norm": 2.5}, {"normalize": 2}))],
)
def test_a_hundred_steps_match_pytorch(make_table, device, call, options):
    assert_trains_as_pytorch(make_table(50, 8, **options), call, device, **options)


@pytest.mark.filterwarnings("error:With these settings")
@pytest.mark.parametrize("call", ["Adam(p,0.001)", "SGD(p,0.03,0.9,0.2)"])
@pytest.mark.parametrize("options", [{}, {"normalize": 2}, pytest.param({"normalize": 3}, marks=pytest.mark.long)])
def test_a_hundred_steps_of_a_dense_rule_match_pytorch(make_table, device, call, options):
    assert_trains_as_pytorch(make_table(50, 8, **options), call, device, sparse=False, **options)


@pytest.mark.parametrize("call", ["Adam(p,0.1,weight_decay=0.1)", "Adamax(p)"])
def test_rules_that_cannot_catch_up_move_only_the_rows_that_were_read_and_warn_once(make_table, call):
    table = make_table(6, 3)
    before = table.to_dense().numpy()
    twin = torch.nn.Embedding.from_pretrained(torch.tensor(before[:2]), False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for framework, model in ((torch, twin), (flowshim, table)):
            optimizer = eval(call, {**vars(framework.optim), "p": model.parameters()})
            for _ in range(5):
                model.zero_grad()
                model(framework.tensor([[0, 1], [1, 1]])).sin().sum().backward()
                optimizer.step()
    assert ["only the rows" in str(warning.message) for warning in caught] == [True]
    np.testing.assert_allclose(table.to_dense().numpy(), np.concatenate([twin.weight.detach(), before[2:]]), atol=1e-5)


def test_rows_depend_on_the_seed_and_their_number_alone(make_table, tmp_path):
    small, large = make_table(9, 5, seed=7), LargeEmbedding(10**7, 5, path=tmp_path / "large", seed=7, store="disk")
    large(flowshim.tensor([9_999_999, 4]))
    with flowshim.no_grad():
        assert large(flowshim.arange(9)).tolist() == small(flowshim.arange(9)).tolist()
    assert LargeEmbedding(9, 5, path=tmp_path / "other", seed=8).to_dense().ne(small.to_dense()).all()


@pytest.mark.parametrize(
    ("initializer", "reference"),
    [
        (None, ("norm",)),
        (lambda weight: flowshim.nn.init.uniform_(weight, -1, 3), ("uniform", (-1, 4))),
        (flowshim.nn.init.xavier_normal_, ("norm", (0, 0.01))),
    ],
)
def test_rows_follow_the_initializer_and_are_independent(tmp_path, initializer, reference):
    rows = LargeEmbedding(19_979, 21, path=tmp_path, initializer=initializer, seed=0, store="disk").to_dense().numpy()
    assert scipy.stats.kstest(rows.ravel(), *reference).pvalue > 0.001
    assert np.abs(np.corrcoef(np.hstack([rows[1:], rows[:-1]]).T) - np.eye(42)).max() < 5 / len(rows) ** 0.5


def test_padding_freezing_and_setting_rows(make_table):
    table = make_table(5, 2, padding_idx=-1)
    table.weight[[0, 0]] = flowshim.tensor([[1.0, 1], [2, 3]])
    assert table(flowshim.tensor([4, 0])).tolist() == [[0, 0], [2, 3]]
    assert table(flowshim.zeros(0, 3, dtype=flowshim.int64)).shape == (0, 3, 2)
    assert not table.requires_grad_(False)(flowshim.tensor(1)).requires_grad
    assert sum(parameter.numel() for parameter in table.parameters()) == 10


def test_autograd_grad_leaves_the_tables_gradient_alone(make_table):
    table = make_table(5, 2)
    rows = table(flowshim.tensor([1]))
    flowshim.autograd.grad(rows.sum(), rows)
    assert table.weight.grad is None


@pytest.mark.parametrize("p", [None, 1, 2])
@mock.patch("flowshim.embedding._search._SCORES_AT_ONCE", 21)
def test_topk_in_chunks(make_table, device, p):
    table, queries = make_table(100, 4, normalize=2, seed=0), randn(3, 4)
    table(flowshim.arange(0, 100, 3))
    rows = torch.tensor(table.to_dense().numpy())
    scores = torch.tensor(queries) @ rows.T if p is None else torch.cdist(torch.tensor(queries), rows, p)
    for want, got in zip(
        scores.topk(10, largest=p is None), table.topk(flowshim.tensor(queries, device=device), 10, p=p)
    ):
        np.testing.assert_allclose(got.cpu().numpy(), want, atol=1e-5)


@pytest.mark.parametrize("p", [None, 1, 2])
@mock.patch("flowshim.embedding._search._SCORES_AT_ONCE", 21)
def test_filtered_ranks(make_table, device, p):
    table, queries, targets = make_table(60, 4), randn(3, 4), [59, 0, 7]
    table.weight[[8, 30]] = table.weight[7]  # one ties, and the other is excluded
    exclude = [{1, 2, 3, 59}, [], flowshim.tensor([8, 8, 50])]
    rows = torch.tensor(table.to_dense().numpy())
    scores = torch.tensor(queries) @ rows.T if p is None else -torch.cdist(torch.tensor(queries), rows, p)
    want = []
    for row, target, excluded in zip(scores.numpy(), targets, ([1, 2, 3], [], [8, 50])):
        kept = np.delete(np.arange(60), excluded)
        want.append(scipy.stats.rankdata(-row[kept].round(5))[kept == target].item())
    assert table.ranks(flowshim.tensor(queries, device=device), targets, exclude=exclude, p=p).tolist() == want
    assert want[2] % 1 == 0.5


def test_the_whole_weight_streams(make_table, device, streams):
    table = make_table(67, 6, initializer=flowshim.nn.init.orthogonal_)
    twin = torch.nn.Embedding.from_pretrained(torch.tensor(table.to_dense().numpy()), False)
    np.testing.assert_allclose(twin.weight.detach().T @ twin.weight.detach(), np.eye(6), atol=1e-5)
    for framework, model in ((torch, twin), (flowshim, table)):
        optimizer, queries = framework.optim.Adam(model.parameters(), 0.01), framework.tensor(randn(3, 6))
        for step in range(6):
            model.weight.data = framework.nn.functional.normalize(model.weight.data) * 1.5
            loss = model(framework.tensor([step, 66])).sin().sum()
            if step % 2:
                loss = loss + framework.cdist(queries.to(model.weight.device), model.weight).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    np.testing.assert_allclose(table.weight.detach().cpu().numpy(), twin.weight.detach(), atol=1e-5)


def test_lookups_from_threads(make_table):
    table = make_table(4000, 4, seed=0)
    want, ids = table.to_dense(), flowshim.arange(4000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda part: table(part).sum().backward(), ids.split(16 if table.plan is None else 250)))
    assert table(ids).cpu().equal(want)
    assert table.weight.grad.ids.tolist() == ids.tolist() and (table.weight.grad.values == 1).all()


def test_mistakes(make_table):
    table = make_table(5, 2, optimizer="sgd")
    for ids in ([5], [-1]):
        with pytest.raises(IndexError, match="5 rows"):
            table(flowshim.tensor(ids))
    with pytest.raises(RuntimeError, match="integer"):
        table(flowshim.ones(1))
    for action in (lambda: copy.deepcopy(table), table.double):
        with pytest.raises(NotImplementedError, match="LargeEmbedding"):
            action()
    table.close()
    with pytest.raises(RuntimeError, match="closed"):
        table(flowshim.tensor([1]))


def test_a_table_too_large_for_memory_is_not_made_dense(tmp_path, monkeypatch):
    monkeypatch.setattr(flowshim.nn._memory, "free_host_memory", lambda: 10**8)
    with pytest.raises(RuntimeError, match="needs 0.4 GB"):
        LargeEmbedding(10**6, 100, path=tmp_path, store="disk").to_dense()


def test_one_embedding_without_a_gpu_is_an_error_and_no_abort(tmp_path):
    if flowshim.cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(RuntimeError, match="no usable GPU"):
        LargeEmbedding(5, 2, path=tmp_path, store="one_embedding")
    assert LargeEmbedding(5, 2, path=tmp_path).plan is None


def test_what_the_first_release_took(make_table):
    table = make_table(5, 2)
    table.weight[np.array([3, 0], np.uint8)] = [[1, 2], [3, 4]]
    table(flowshim.tensor([3, 3])).sum().backward()
    table.weight.grad.values *= 0.5
    flowshim.optim.SGD(table.parameters(), 1.0).step()
    assert table(flowshim.tensor([0, 3])).tolist() == [[3, 4], [0, 1]]
    table.close()
    assert "closed" in repr(table.weight)


@pytest.mark.cpu_only
@pytest.mark.parametrize("first_steps", [0, 1])
def test_a_forked_reader_beside_a_training_parent(tmp_path, large, first_steps):
    tables = LargeEmbedding(None, 2, path=tmp_path / "keys"), flowshim.nn.Embedding(400, 2)
    optimizer = flowshim.optim.Adam([table.weight for table in tables], 1e-4)

    def train(steps):
        for step in range(steps):
            optimizer.zero_grad()
            sum(table(flowshim.tensor([0, step])).sum() for table in tables).backward()
            optimizer.step()

    def read(link):
        link.recv()
        with flowshim.no_grad(), pytest.raises(NotImplementedError, match="after its parent has changed it"):
            link.send(tables[0](flowshim.tensor([0, 200])).tolist())
            tables[1](flowshim.tensor(0))

    train(first_steps)
    ours, theirs = multiprocessing.Pipe()
    (child := multiprocessing.get_context("fork").Process(target=read, args=[theirs])).start()
    train(300)
    ours.send("go")
    child.join(60)
    assert child.exitcode == 0
    np.testing.assert_allclose(
        ours.recv(), tables[0](flowshim.tensor([0, 200])).tolist(), atol=0.031
    )  # 300 steps' worth
