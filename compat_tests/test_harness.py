"""The machinery that the other tests rest on: workers, modes, known gaps and the rule on skips."""

import os
import subprocess
import sys
import textwrap
import time

import pytest

from compat_tests.workers import MODES, ROOT, Worker, WorkerDied

PLUGINS = ["-p", "compat_tests.options", "-p", "compat_tests.conftest"]


@pytest.fixture
def worker():
    made = Worker("default")
    yield made
    made.close()


def test_an_abort_fails_one_call(worker):
    first = worker.call(os.getpid)
    assert worker.call(os.getpid) == first != os.getpid()
    with pytest.raises(WorkerDied, match="(?s)ended.*Aborted"):
        worker.call(os.abort)
    assert worker.call(os.getpid) != first


def test_a_hang_fails_one_call(worker):
    first, usual = worker.call(os.getpid), worker.timeout
    worker.timeout = 0.2
    with pytest.raises(WorkerDied, match="no answer"):
        worker.call(time.sleep, 60)
    worker.timeout = usual
    assert worker.call(os.getpid) != first


def test_a_worker_inherits_no_other_mode(worker, monkeypatch):
    monkeypatch.setenv("FLOWSHIM_NATIVE", "0")
    assert worker.call(os.getenv, "FLOWSHIM_NATIVE") is None


@pytest.mark.every_mode
def test_each_mode_is_in_force(mode):
    from flowshim import _native
    from flowshim._backend import flow

    switches = MODES.get(mode, os.environ)
    assert (_native.plugin is None) == (switches.get("FLOWSHIM_NATIVE") == "0"), _native.status()
    assert _native.runs_host_ops_inline() == (switches.get("FLOWSHIM_INLINE") != "0") or flow.cuda.is_available()


@pytest.fixture
def outcomes(tmp_path):
    """Runs a file of tests under this suite's conftest.py, and gives what became of each."""

    def run(source, *options):
        (tmp_path / "test_inner.py").write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-v", "--tb=no", "-rN", *PLUGINS, *options],
            cwd=tmp_path, env={**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path}", "PYTEST_ADDOPTS": ""},
            capture_output=True, text=True, timeout=300,
        )  # fmt: skip
        lines = [line.partition("::")[2].split() for line in done.stdout.splitlines() if "::" in line]
        return done.returncode, {words[0]: words[1] for words in lines}

    return run


def test_a_marked_test_runs_in_each_mode_or_in_the_one_asked_for(outcomes):
    source = """
        import os, pytest
        @pytest.mark.every_mode
        def test_it():
            if os.getenv("FLOWSHIM_INLINE") == "0": os.abort()
            assert os.getenv("FLOWSHIM_NATIVE") == "0"
    """
    want = {"test_it[default]": "FAILED", "test_it[inline0]": "FAILED", "test_it[native0]": "PASSED"}
    assert outcomes(source) == (1, want)
    assert outcomes(source, "--mode", "native0") == (0, {"test_it[native0]": "PASSED"})


def test_a_gap_must_fail_and_in_its_own_way(outcomes):
    source = """
        import os, pytest
        from compat_tests.databases import conftest
        from compat_tests.databases.conftest import gap
        from compat_tests.databases.known_gaps import Gap
        conftest.find = lambda *_: Gap("a reason", NotImplementedError, "complex", {})
        @pytest.mark.every_mode
        @pytest.mark.parametrize("name", ["known", "closed", "text", "kind", "abort"])
        @pytest.mark.parametrize("variant", ["v"])
        def test_it(variant, name, gap):
            if name == "abort": os.abort()
            if name == "kind": raise AssertionError("complex")
            if name != "closed": raise NotImplementedError("complex" if name == "known" else "other")
    """
    want = {f"test_it[default-v-{name}]": "FAILED" for name in ("closed", "text", "kind", "abort")}
    assert outcomes(source, "--mode", "default") == (1, {"test_it[default-v-known]": "XFAIL", **want})


def test_an_unlisted_skip_fails(outcomes):
    source = """
        import pytest
        def test_call(): pytest.skip("tired")
        @pytest.mark.skip
        def test_mark(): pass
        @pytest.mark.every_mode
        def test_worker(): pytest.skip("tired")
        @pytest.mark.xfail
        def test_gap(): assert False
    """
    want = {"test_call": "FAILED", "test_mark": "ERROR", "test_worker[default]": "FAILED", "test_gap": "XFAIL"}
    assert outcomes(source, "--mode", "default", "--strict-skips") == (1, want)
    assert outcomes(source, "--mode", "default")[0] == 0
    whole_file = "import pytest; pytest.importorskip('not_installed')"
    assert outcomes(whole_file, "--strict-skips")[0] == pytest.ExitCode.INTERRUPTED
