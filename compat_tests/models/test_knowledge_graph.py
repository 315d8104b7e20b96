"""The example project, before and after its migration."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

from compat_tests.migrate.helpers import flowmigrate, python, write

ROOT = Path(__file__).parents[2]
EXAMPLE, UMLS = ROOT / "examples/knowledge_graph", ROOT.parent / "shared/data/umls"


def load(path):
    spec = importlib.util.spec_from_file_location(f"{path.parent.name}_{path.stem}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


triples = load(EXAMPLE / "triples.py")


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    copy = tmp_path_factory.mktemp("migrated")
    assert flowmigrate("--strict", "-o", copy, EXAMPLE).exit_code == 0
    return copy


def losses(project, graph, name, optimizer, p, steps, device):
    models = load(project / "models.py")
    torch, random = models.torch, np.random.default_rng(0)
    model = getattr(models, name)(len(graph.entities), len(graph.relations), 32, 1.0, p)
    weights = {
        key: random.uniform(-0.3, 0.3, value.shape).astype("float32") for key, value in model.state_dict().items()
    }
    model.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    update = getattr(torch.optim, optimizer)(model.to(device).parameters(), lr=0.5 if optimizer == "SGD" else 0.003)
    found = []
    for _ in range(steps):
        positive = graph.train[random.integers(len(graph.train), size=128)]
        negative = positive.copy()
        negative[np.arange(128), random.choice([0, 2], 128)] = random.integers(len(graph.entities), size=128)
        loss = model(torch.tensor(positive, device=device), torch.tensor(negative, device=device))
        update.zero_grad()
        loss.backward()
        update.step()
        found.append(loss.item())
    return np.array(found)


# With L1, rounding flips signs: after a few hundred steps PyTorch's own float32 and float64 part by 1e-2.
@pytest.mark.parametrize("p, steps, tolerance", [(2, 1000, 1e-3), (1, 100, 1e-4)])
@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
@pytest.mark.parametrize("name", ["TransE", "TransH"])
@pytest.mark.parametrize("data", ["own", pytest.param("umls", marks=pytest.mark.long)])
def test_losses_follow_pytorchs(migrated, device, data, name, optimizer, p, steps, tolerance):
    if data == "umls" and not UMLS.is_dir():
        pytest.skip("../shared/data/umls is not here")
    graph = triples.load_graph(UMLS) if data == "umls" else triples.make_graph()
    want = losses(EXAMPLE, graph, name, optimizer, p, steps, "cpu")
    np.testing.assert_allclose(losses(migrated, graph, name, optimizer, p, steps, device), want, rtol=tolerance)
    assert want[-10:].mean() < want[:10].mean()


def test_the_migrated_example_ranks_as_well_as_the_original(migrated, tmp_path):
    hits = []
    for project in (EXAMPLE, migrated):
        done = python(project / "train.py", "--results", tmp_path / "results.json")
        assert done.returncode == 0, done.stderr
        hits.append(json.loads((tmp_path / "results.json").read_text())["hits@10"])
    assert hits[1] >= 0.9 and abs(hits[0] - hits[1]) <= 0.02


@pytest.mark.parametrize(
    "content",
    [
        "a\tlikes\tb\nb\tlikes\tç",
        '\ufeffHead,Relation,Tail\r\n\r\na, likes ,b,,\r\n,,\r\n"b",likes,ç\r\n',
        "# two triples\na  likes b\n  b likes\tc\u0327\n",
        "sep=;\nid;subject;object;predicate\r1;a;b;likes\r2;b;ç;likes\r",
        "h\tr\tt\na\tlikes\tb\nb\tlikes\tç".encode("utf-16"),
    ],
)
def test_triples_as_people_save_them(tmp_path, content):
    assert triples.read_triples(write(tmp_path, {"t": content}) / "t") == [("a", "likes", "b"), ("b", "likes", "ç")]


def test_names_may_hold_other_separators(tmp_path):
    path = write(tmp_path, {"t": 'Paris, Texas\tlies in\t"the" US'}) / "t"
    assert triples.read_triples(path) == [("Paris, Texas", "lies in", '"the" US')]


@pytest.mark.parametrize("last", [b"a\tr", b"a\t\tb", b"a\tr\tb\t0.5", b"a\tr\t\xe9"])
def test_a_line_that_cannot_be_read_is_named(tmp_path, last):
    with pytest.raises(triples.DataError, match=r"train\.tsv:4: "):
        triples.load_graph(write(tmp_path, {"train.tsv": b"a\tr\tb\n\nb\tr\ta\n" + last}))
