import pytest

from compat_tests.migrate.helpers import assert_migrates, assert_unchanged

HEADER = "import flowshim.nn.functional as F\n"


@pytest.mark.parametrize(
    "before, after",
    [
        ("F.relu(input=x)", "F.relu(x)"),
        ("F.relu(input = (a + b), inplace=True)", "F.relu((a + b), inplace=True)"),
        ("F.softmax(dim=1, input=x)", "F.softmax(x, dim=1)"),
        ("act = F.relu\nact(input=F.relu(input=x))", "act = F.relu\nact(F.relu(x))"),
        (
            "try: G = F\nexcept NameError: G = None\nG.relu(input=x)",
            "try: G = F\nexcept NameError: G = None\nG.relu(x)",
        ),
    ],
)
def test_first_argument(before, after):
    assert_migrates(before, after, header=HEADER)


@pytest.mark.parametrize(
    "code",
    [
        "def f(F): F.relu(input=x)",
        "[F.relu(input=x) for F in fs]",
        "F = Own\nF.relu(input=x)",
        "if c: F = Own\nF.relu(input=x)",
        "for i in r:\n F.relu(input=x)\n F = Own",
        "with own() as F: F.relu(input=x)",
        "F.softmax(dim=next(it), input=next(it))",
    ],
)
def test_left_alone(code):
    assert_unchanged(code, header=HEADER)


def test_plain_oneflow_gets_its_own_names():
    before = "import torch\ntorch.multiply(torch.sum(x, axis=1, keepdims=True), torch.cat(tensors=xs))"
    after = "import oneflow as torch\ntorch.mul(torch.sum(x, dim=1, keepdim=True), torch.cat(xs))"
    assert_migrates(before, after, "--target", "oneflow")
