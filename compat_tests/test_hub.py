"""hub.load, from a folder and from a local server that plays GitHub."""

import http.server
import io
import json
import threading
import zipfile

import pytest

import flowshim
from compat_tests.test_redirect import printed
from flowshim import _hub_repositories

HUBCONF = '''
dependencies = ["json"]
def answer(times=1):
    """Multiplies."""
    return 21 * times
def _hidden(): pass
'''


@pytest.fixture
def github(tmp_path, monkeypatch):
    """The paths that were asked for."""
    archive, asked = io.BytesIO(), []
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("someone-models-abc123/hubconf.py", HUBCONF)
    pages = {
        "/someone/models/zipball/master": archive.getvalue(),
        "/someone/models/zipball/fork": archive.getvalue(),
        "/repos/someone/models/branches?per_page=100&page=1": json.dumps(
            [{"name": "master", "commit": {"sha": "abc"}}]
        ),
        "/repos/someone/models/branches?per_page=100&page=2": "[]",
        "/repos/someone/models/tags?per_page=100&page=1": "[]",
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            page = pages.get(self.path, b"")
            self.send_response(200 if page else 404)
            self.end_headers()
            self.wfile.write(page.encode() if isinstance(page, str) else page)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("SITE", "API"):
            monkeypatch.setattr(_hub_repositories, name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TORCH_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("GITHUB_TOKEN", raising=False)
        yield asked
        server.shutdown()


def test_a_repository_is_fetched_once_into_the_folder_that_pytorch_reads(github, tmp_path):
    import torch

    assert flowshim.hub.load("someone/models", "answer", 2, trust_repo=True) == 42
    assert (tmp_path / "hub/trusted_list").read_text() == "someone_models\n"
    assert (tmp_path / "hub/someone_models_master/hubconf.py").is_file()
    github.clear()
    for hub in (flowshim.hub, torch.hub):
        assert hub.list("someone/models:master") == ["answer"]
        assert hub.help("someone/models:master", "answer") == "Multiplies."
        with pytest.raises(RuntimeError, match="Cannot find callable absent"):
            hub.load("someone/models:master", "absent")
    assert github == []


def test_nothing_is_fetched_without_trust_or_from_a_fork(github, monkeypatch):
    import torch  # noqa: F401  (so that hub does not redirect this process)

    monkeypatch.setattr("builtins.input", lambda _: "")
    with pytest.raises(RuntimeError, match="Untrusted"):
        flowshim.hub.load("someone/models:master", "answer")
    with pytest.raises(ValueError, match="Cannot find fork"):
        flowshim.hub.load("someone/models:fork", "answer", trust_repo=True)
    assert not any("zipball" in path for path in github)
    assert flowshim.hub.load("someone/models:fork", "answer", skip_validation=True) == 21


def test_a_folders_code_gets_flowshim_for_torch(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/layers.py").write_text("from torch.nn import Linear")
    (tmp_path / "repo/hubconf.py").write_text("dependencies = ['torch']\nfrom layers import Linear as net")
    program = (
        "import flowshim as fs; print(int(type(fs.hub.load('repo', 'net', 1, 2, source='local')) is fs.nn.Linear))"
    )
    assert printed(tmp_path, program) == 1
