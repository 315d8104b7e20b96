"""What programs do to all of a table's weight, against PyTorch's dense one."""

import copy
import pickle
import textwrap
import warnings

import numpy as np
import pytest
import torch

import flowshim
from compat_tests.oracle import assert_same, plain, randn
from flowshim.embedding import large_tables
from flowshim.nn._rows import InChunks

ROWS, WIDTH = 67, 6

VALUES = """
w.norm(); w.norm(1); w.norm(p=3, dim=0); w.norm(dim=1); torch.linalg.norm(w); torch.linalg.vector_norm(w, float("inf"))
(w.norm(dim=1) - 1).relu().sum(); w.pow(2).sum(); w.abs().mean(); w.mean(0); w.sum(1, keepdim=True); (w * v).sum(1)
w.var(); w.std(0); torch.var_mean(w, 0, correction=0); w.max(); w.min(0); w.argmax(); w.argmin(0); w.max(1); w.aminmax()
w.logsumexp(0); (w / 9 + 1).prod(0); w.amax((0, 1)); (w > 0).sum(); w.count_nonzero(0); w.isfinite().all()
(w > 9).any(); F.normalize(w); F.normalize(w, 1, 0); w.renorm(2, 0, 1.0); w.softmax(0); F.log_softmax(w, 1); w.cumsum(1)
w.sort(1); w / w.norm(dim=1, keepdim=True).expand_as(w); w.clamp(-1, 1) * q[0]; torch.where(w > 0, w, v)
w.masked_fill(v > 0, 2); F.mse_loss(w, v); F.l1_loss(w, big, reduction="sum"); torch.dist(w, v)
F.layer_norm(w, (6,), q[0]); w.double().sum(); q @ w.T; q @ w.t() + big[:, 0]; w @ q[0]; w.T @ w / 67; w.T @ big
F.linear(q, w, big[:, 0]); torch.addmm(big[:, 1], q, w.T); (q @ w.T).topk(5); (q @ w.T).softmax(-1) @ v
(q @ w.T).argmax(1); (q @ w.T)[[0, 1], [66, 3]]; (q @ w.T).sort(0); F.cross_entropy(q @ w.T, ids[:4])
F.cross_entropy(q @ w.T, ids[:4], ignore_index=3, label_smoothing=0.1)
F.cross_entropy((q.view(2, 2, 6) @ w.T).view(-1, 67), ids[:4], reduction="none"); (q @ w.T).gather(1, ids[:4, None])
torch.cdist(q, w); torch.cdist(w, q, 1); torch.cdist(q[None], w[None]).topk(3, largest=False)
(q[:, None] - w).norm(dim=-1); torch.einsum("bd,nd->bn", q, w); torch.einsum("nd,ne->de", w, v)
torch.einsum("...d,nd", q, w); F.cosine_similarity(w, q[:1]); F.pairwise_distance(w, q[0])
torch.sparse.mm(big[:, :3].T.relu().detach().to_sparse(), w); w[3]; w[-1, 2]; w[5:60:7]; w[:, 1]; w[:, 1:4].sum(0)
w[ids]; w[ids.view(2, 3), 1:]; w[[1, -1]]; w[ids, ids % 6]; w[:, [0, 2]]; w[big[:, 0] > 1]; w[None, ..., ids % 6]
w.T[:, ids]; w.index_select(0, ids); w.index_select(1, ids % 6); w[4:4]; w.view(67, 2, 3).norm(dim=2)
w.view(-1)[7:200:13]; w.flatten().norm(); w.reshape(6, 67).sum(1); w.t().contiguous().sum(0)
w.unsqueeze(0).expand(2, 67, 6).sum(0); w.chunk(2, 1)[1] * 2; w.split(30)[1].sum(); w.diagonal(); list(w)[5]
torch.cat([w, q]); torch.cat([w, v], 1).sum(1); torch.stack([w, v]).mean(0); torch.cat([q, w])[ids]; w.clone().mul_(2)
F.embedding(ids, w); F.embedding(ids, w, 3); F.embedding(ids, w * 2, 3); F.embedding(ids, w, scale_grad_by_freq=True)
F.embedding_bag(ids.view(2, 3), w, mode="max"); F.embedding_bag(ids, w, offsets, padding_idx=3); torch.embedding(w, ids)
F.embedding_bag(ids, w, offsets, mode="sum", per_sample_weights=q[0]); F.embedding_bag(ids[:0], w, offsets[:1])
torch.zeros_like(w); torch.full_like(w, 3).sum(); w.new_ones(2); q.type_as(w); q[0].expand_as(w); q.to(w)
torch.tensor(w.equal(v)); torch.tensor(torch.allclose(w, w + 0)); torch.empty_like(big).copy_(w.detach())
"""

WRITES = """
w.data.mul_(2); w.data.clamp_(-1, 1); w.data.add_(v, alpha=-2); w.data.div_(w.data.norm(dim=1, keepdim=True))
w.data.sub_(0.1 * w.data); w.data.copy_(big); w.data.copy_(F.normalize(w.data)); w.data.copy_(q[0]); w.data.zero_()
w.data = F.normalize(w.data); w.data = F.normalize(w, 1); w.data = big.detach() + 1; w.data = v.data; w.data *= 3
w.data = F.normalize(w.data.view(67, 2, 3), dim=-1).view(67, 6); w.data = w.data[:50] * 2; w.data = w.data.double()
w.data.renorm_(2, 0, 1.0); torch.div(w.data, 2, out=w.data); F.normalize(w.data, out=w.data)
F.relu(w.data, inplace=True); w.data[3] = 1; w.data[3].copy_(q[0]); w.data[3, 2] = 5; w.data[ids[:3]] = q[:3]
w.data[ids[:3]] *= 2; w.data[:, 0] = 7; w.data[:, [1, 3]] = big[:, :2]; w.data[w.data > 1] = 0
w.data[big[:, 0] > 0] = q[0]; w.data[10:20] = w.data[30:40]; w.data[:40] = w.data[27:].clone(); w.data[:] = v
w.data.T[1].zero_(); w.data.view(-1)[5:300:11] = 9; w.data[2, 1].add_(1); w.data.index_add_(0, ids, big[:6])
w.data.index_fill_(0, ids, 2); w.data.index_copy_(0, ids[:3], q[:3]); w.data.index_put_((ids,), q[0], accumulate=True)
w.data.scatter_(0, ids[None], q[:1]); w.data.add_(big.detach().relu().to_sparse(1)); F.embedding(ids, w, max_norm=1.0)
torch._foreach_mul_([w.data, v.data], 2.0); w.data.lerp_(v, 0.25); w.data.addcdiv_(v, big)
"""

DRAWS = """
m.reset_parameters(); init.xavier_uniform_(w); init.kaiming_normal_(w.data); init.trunc_normal_(w, std=2)
init.orthogonal_(w, 2); init.eye_(w); init.sparse_(w, 0.3); init.constant_(w, 3); w.data.exponential_()
w.data.bernoulli_(0.3); w.data.random_(9); w.data.add_(torch.randn_like(w)); w.data[5:].normal_()
w.data[:, :4].uniform_(); init.normal_(w.data.view(67, 2, 3))
"""


def each(text):
    return [statement.strip() for line in text.strip().splitlines() for statement in line.split(";")]


def names_for(framework, device):
    framework.manual_seed(0)
    device = "cpu" if framework is torch else device
    m, other = (framework.nn.Embedding(ROWS, WIDTH).to(device) for _ in range(2))
    q, big = (framework.tensor(randn(rows, WIDTH, seed=rows), device=device, requires_grad=True) for rows in (4, ROWS))
    ids, offsets = (framework.tensor(x, device=device) for x in ([3, 66, 0, 3, 17, 40], [0, 2, 2]))
    names = {"m": m, "w": m.weight, "v": other.weight, "q": q, "big": big, "ids": ids, "offsets": offsets}
    return {"torch": framework, "F": framework.nn.functional, "init": framework.nn.init, "np": np, **names}


def values_of(tensor):
    return None if tensor is None else np.array(tensor.detach().cpu().to_dense().numpy())


def with_gradients(framework, expression, device):
    names = names_for(framework, device)
    result = eval(expression, names)
    results = list(result) if isinstance(result, tuple) else [result]
    found = [(str(x.dtype), x.requires_grad, values_of(x)) for x in results]
    if losses := [(x + 1).sin().sum() for x in results if x.requires_grad]:
        sum(losses).backward()
    return found, [values_of(names[name].grad) for name in ("w", "v", "q", "big")]


def after(framework, program, device):
    names = names_for(framework, device)
    exec(textwrap.dedent(program), {**names, "copy": copy, "pickle": pickle, "seen": (seen := [])})
    seen = [values_of(x) if isinstance(x, framework.Tensor) else x for x in seen]
    return values_of(names["w"]), values_of(names["v"]), seen, framework.rand(1).item()


def assert_alike(run, text, device):
    assert_same(plain(torch, run(torch, text, device)), plain(flowshim, run(flowshim, text, device)), atol=2e-5)


@pytest.fixture(params=["in chunks", pytest.param("whole", marks=pytest.mark.cpu_only)])
def sized(request, large):
    if request.param == "in chunks":
        request.getfixturevalue("streams")


@pytest.mark.parametrize("expression", each(VALUES))
def test_values_and_gradients(sized, device, expression):
    assert_alike(with_gradients, expression, device)


@pytest.mark.parametrize("statement", each(WRITES))
def test_writes(sized, device, statement):
    assert_alike(after, f"with torch.set_grad_enabled({'.data = ' in statement}): {statement}", device)


@pytest.mark.cpu_only
@pytest.mark.parametrize("statement", each(DRAWS))
def test_initializers_give_the_seeds_rows(sized, statement):
    assert_alike(after, statement, "cpu")


PROGRAMS = {
    "a result keeps the values of its moment": """
        old, doubled, row = w.detach().clone(), w * 2, w.data[3]
        w.data.add_(1)
        m(ids).sum().backward()
        torch.optim.SGD([w], 1.0).step()
        seen += [old, doubled, row, (w - old).abs().max()]
    """,
    "data is an alias until it is assigned": """
        before, state = w.data, m.state_dict()
        w.data.mul_(2)
        w.data = new = F.normalize(w.data)
        w.data.add_(1)
        seen += [before, state["weight"], new]
    """,
    "a penalty's gradient is that of its own forward pass": """
        loss = w.exp().sum()
        w.data.zero_()
        loss.backward(retain_graph=True)
        loss.backward()
        seen += [w.grad]
    """,
    "copies are apart": """
        twin, again = copy.deepcopy(m), pickle.loads(pickle.dumps(m))
        w.data.mul_(2)
        twin(ids).sum().backward()
        torch.optim.Adam(twin.parameters()).step()
        seen += [twin.weight, again.weight, w.grad, type(again.weight) == torch.nn.Parameter]
    """,
    "hooks, clipping and autograd.grad": """
        w.register_hook(lambda grad: grad * 2)
        w.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.norm()))
        for _ in range(2):
            m(ids).square().sum().backward()
        seen += [torch.nn.utils.clip_grad_norm_([w], 1.0), w.grad.clone(), *torch.autograd.grad(m(ids).sum(), w)]
        torch.nn.utils.clip_grad_value_([w], 0.1)
        w.grad[3] = 0
        w.grad.add_(w.data, alpha=0.1)
        seen += [w.grad.clone()]
        m.zero_grad(set_to_none=False)
        seen += [w.grad]
    """,
    "sparse and dense gradients add up": """
        F.embedding(ids, w, sparse=True).sum().backward()
        seen += [w.grad.is_sparse, w.grad.coalesce().indices()]
        w.norm().backward()
        F.embedding(ids, w, sparse=True).sum().backward()
        seen += [w.grad.is_sparse, w.grad]
    """,
    "tied weights": """
        head = torch.nn.Linear(6, 67).to(w.device)
        head.bias.data.zero_()
        head.weight = w
        optimizer = torch.optim.AdamW([w], 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            F.cross_entropy(head(m(ids)), ids.flip(0)).backward()
            optimizer.step()
    """,
    "writes to a result": """
        scores = q @ w.T
        scores += big[:, 0]
        scores.masked_fill_(big[:, 1] > 1, 0).sum().backward()
        with torch.no_grad():
            scores = q @ w.T
            scores[[0, 1], [5, 66]] = -9
            scores[2] = 0
        seen += [w.grad, big.grad, scores]
    """,
    "a write outside autograd keeps a result in the graph": """
        scores = q @ w.T
        scores.data[[0, 1], [5, 66]] = -9
        scores.sin().sum().backward()
        seen += [w.grad, q.grad, scores]
    """,
    "only the leaves that were asked for, and are not frozen": """
        loss = (m(ids)[:4] * q).sum() + v.norm()
        loss.backward(inputs=[w], retain_graph=True)
        seen += [w.grad.clone(), v.grad, q.grad]
        w.requires_grad_(False)
        loss.backward()
        seen += [w.grad, v.grad]
    """,
    "hooks outlast a change of dtype": """
        w.register_hook(lambda grad: grad * 2)
        m.double().float()(ids).sum().backward()
        seen += [w.grad]
    """,
    "ties share a gradient": """
        w.data[::9] = 7
        (w.max() + w.norm(float("inf"), 0).sum()).backward()
        seen += [w.grad]
    """,
    "a contiguous copy is no alias": """
        w.data.T.contiguous().zero_()
        torch.testing.assert_close(w[:2], w[:2].clone())
    """,
    "a loop of results stays short": """
        mean = w.detach().clone()
        for _ in range(40):
            w.data.add_(1)
            mean = 0.9 * mean + 0.1 * w.data
        seen += [mean]
    """,
    "a function of the program's own": """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, grad):
                return 2 * ctx.saved_tensors[0] * grad

        Square.apply(w[3]).sum().backward()
        seen += [w.grad]
    """,
    "other dtypes train too": """
        optimizer = torch.optim.Adam(m.double().parameters(), 0.1)
        for batch in ids.split(2):
            optimizer.zero_grad()
            m(batch).sin().sum().backward()
            optimizer.step()
        seen += [str(w.dtype), m.float().weight is w]
    """,
    "what it says of itself": """
        seen += [isinstance(m, torch.nn.Embedding), isinstance(w, torch.nn.Parameter), w.is_leaf, w.stride()]
        seen += [repr(m), repr(w.data.round_().cpu()), w.numel(), len(w), w[2:].storage_offset(), w.tolist()[5]]
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(sized, device, name):
    assert_alike(after, PROGRAMS[name], device)


@pytest.mark.cpu_only
def test_numpy_shares_the_weights_memory(sized):
    program = """
        optimizer, array = torch.optim.Adam([w], 0.1), w.detach().numpy()
        for step, batch in enumerate(ids.repeat(2).split(2)):
            optimizer.zero_grad()
            m(batch).sin().sum().backward()
            optimizer.step()
            if step < 2:
                array[step] = 5
                seen.append(array.copy())
            array = array if step < 2 else None
            if step == 3:
                w.data.numpy()[:, 0] /= 2
    """
    assert_alike(after, program, "cpu")


def test_what_cannot_stream_is_loaded_if_it_fits_and_else_refused(large, request):
    assert_alike(with_gradients, "w.cumsum(0)", "cpu")
    request.getfixturevalue("streams")
    with pytest.raises(NotImplementedError, match=r"cumsum .* \(67, 6\).* slices"):
        flowshim.nn.Embedding(ROWS, WIDTH).weight.cumsum(0)


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        ("w.mul_(2)", RuntimeError, "leaf Variable"),
        ("w[0] = 1", RuntimeError, "leaf Variable"),
        ("m(ids + 1)", IndexError, "67 rows"),
        ("w + q", RuntimeError, "must match"),
        ("w.numpy()", RuntimeError, "requires grad"),
        ("torch.nn.Embedding(10**12, 1000)", OSError, "needs 4000000.0 GB, and the disk has"),
        ("m.share_memory()", NotImplementedError, "share_memory_"),
        ("torch.autograd.grad(m(ids).sin().sum(), w, create_graph=True)", NotImplementedError, "create_graph"),
        ("w.data = big.data; big.data.zero_()", NotImplementedError, "became a large table's weight"),
        ("w.data[3].numpy()[0] = 1", ValueError, "read-only"),
    ],
)
def test_mistakes_and_refusals(large, streams, program, error, message):
    with pytest.raises(error, match=message):
        after(flowshim, program, "cpu")


@pytest.mark.parametrize(("penalty", "count"), [("m.weight.norm()", 1), ("m(ids).norm()", 0)])
def test_a_pass_in_each_step_is_said_once(large, penalty, count):
    names = names_for(flowshim, "cpu")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(9):
            eval(penalty, names).backward()
    assert ["cheaper" in str(warning.message) for warning in caught] == [True] * count


@pytest.mark.filterwarnings("error:The 67 x 2")
def test_a_tensor_that_would_have_trained_with_the_table_is_named(large):
    flowshim.nn.Embedding.from_pretrained(flowshim.ones(ROWS, 2), freeze=False)(flowshim.tensor(0)).sum().backward()
    table = flowshim.nn.Embedding.from_pretrained(kept := flowshim.ones(ROWS, 3), freeze=False)
    with pytest.warns(UserWarning, match=f"{len(kept)} x 3 table has a copy"):
        table(flowshim.tensor(0)).sum().backward()


@pytest.mark.cpu_only
def test_which_tables_are_large(tmp_path, monkeypatch):
    def is_large(module):
        return isinstance(module.weight, InChunks)

    nn = flowshim.nn
    with large_tables(tmp_path, min_rows=10):
        late = nn.Embedding(3, 2)
        late.weight = nn.Parameter(flowshim.ones(10, 2))
        assert all(map(is_large, [nn.EmbeddingBag(10, 2), nn.Embedding.from_pretrained(flowshim.ones(10, 2)), late]))
        assert not any(map(is_large, [nn.Embedding(9, 2), nn.Embedding(10, 2, device="meta"), nn.Linear(10, 10)]))
        assert is_large(nn.Embedding(10, 2, device="meta").to_empty(device="cpu"))
    assert not is_large(nn.Embedding(10, 2))
    with large_tables(tmp_path):
        assert is_large(nn.Embedding(10**6, 1)) and not is_large(nn.Embedding(10**5, 1))
        monkeypatch.setattr("flowshim.embedding._placement.total_host_memory", lambda: 1 << 20)
        assert is_large(nn.Embedding(10**5, 1))
    assert not list(tmp_path.iterdir())
