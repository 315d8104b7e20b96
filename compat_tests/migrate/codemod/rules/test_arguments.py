import pytest

import flowshim
from compat_tests.migrate.helpers import findings

pytestmark = pytest.mark.real_table
HEAD = "import torch\nx = torch.ones(2)\n"


@pytest.mark.parametrize(
    "code",
    [
        "x.to('mps')",
        "torch.zeros(1, device='xpu:0')",
        "device = torch.device('mps')\nx.to(device)",
        "x.new_zeros(1, dtype=torch.qint8)",
        "x.to(torch.quint8)",
        "torch.ones(2, 2, layout=torch.sparse_csr)",
        "torch.optim.Adam([x], differentiable=True)",
        "torch.distributed.init_process_group('gloo', store=x)",
        "torch.onnx.export(torch.nn.ReLU(), (x,), opset_version=9)",
        "torch.__future__.set_swap_module_params_on_conversion(True)",
    ],
)
def test_a_blocker_is_really_refused(code):
    assert [found[2] for found in findings(HEAD + code, "arguments")] == ["blocker"]
    assert findings(HEAD + code, "unsupported") == []
    with pytest.raises(NotImplementedError):
        exec(code, {"torch": flowshim, "x": flowshim.ones(2)})


@pytest.mark.parametrize(
    "code, severity",
    [
        ("torch.profiler.profile(profile_memory=True)", "warning"),
        ("torch.nn.DataParallel(m, [0, 1])", "warning"),
        ("torch.vmap(f, randomness='different')", "note"),
        ("torch.device('mps'); x.to('cuda'); torch.zeros(1, layout=torch.sparse_coo)", None),
        ("if torch.backends.mps.is_available():\n x.to('mps')", None),
        ("x.to('mps' if has_mps else 'cpu')", None),
        ("device = 'cpu'\nif a: device = 'mps'\nx.to(device)", None),
        ("torch.optim.SGD([x], differentiable=False); torch.onnx.export(m, x, opset_version=n)", None),
    ],
)
def test_the_rest_is_no_blocker(code, severity):
    assert [found[2] for found in findings(HEAD + code, "arguments")] == [severity] * bool(severity)
