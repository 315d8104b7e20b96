import pytest

from flowmigrate.codemod.support import Support

NAMES = {
    "device": "ones zeros relu sum cat norm multiply Tensor.sum Tensor.relu nn.functional.relu",
    "python": "embedding device Tensor LongTensor FloatTensor nn.Linear autograd.Variable autograd.grad",
    "host": "linalg.svd Tensor.svd",
    "hint": "compile",
    "refused": "onnx.export",
    "missing": "fft Tensor.to_mkldnn Tensor.angle",
}


@pytest.fixture(autouse=True)
def small_table(monkeypatch, request, tmp_path_factory):
    """The rules' tests do not change as flowshim gains ops."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    if request.node.get_closest_marker("real_table"):
        return
    table = {
        "version": 1,
        "follows": "2.14.1",
        "modules": [f"torch.{name}" for name in "nn nn.functional autograd linalg onnx".split()],
        "names": {f"torch.{name}": status for status, names in NAMES.items() for name in names.split()},
        "oneflow": {"torch.linalg.svd": "missing", "torch.multiply": "missing", "torch.cat": "differs"},
        "oneflow_differences": {"torch.cat": "aborts now and then"},
    }
    monkeypatch.setattr(Support, "load", lambda: Support(table))
