import os
import subprocess
import sys
import textwrap

import pytest

from compat_tests.oracle import compare


@pytest.fixture
def plugin():
    from flowshim import _native

    if os.environ.get("FLOWSHIM_NATIVE") == "0":
        pytest.skip("FLOWSHIM_NATIVE=0")
    assert _native.plugin is not None, _native.status()
    if not _native.runs_host_ops_inline():
        pytest.skip("the kernels need OneFlow to run ops on the calling thread")
    return _native.plugin


@pytest.fixture
def natively(plugin):
    """Like same_as_torch, and checks that none of flowshim's Python ops had a part in the forward pass."""

    def check(function, *inputs, **options):
        fallbacks = []

        def notice(frame, event, _):
            is_entry_point = frame.f_code.co_name in ("call", "call_in_place")
            if event == "call" and is_entry_point and frame.f_code.co_filename.endswith("_core/dispatch.py"):
                fallbacks.append(frame.f_back.f_code.co_name)

        def watched(torch, *arguments):
            before = plugin.bodies_run()
            sys.setprofile(notice)
            try:
                return function(torch, *arguments)
            finally:
                sys.setprofile(None)
                fallbacks.extend(["a body"] * (plugin.bodies_run() - before))

        result = compare(watched, *inputs, **options)
        assert not fallbacks
        return result

    return check


@pytest.fixture
def python():
    """Runs a program in a child process, and returns what it printed on its two streams."""

    def run(program, **environment):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program)],
            env={**os.environ, "FLOWSHIM_NATIVE": "1", **environment},
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip(), done.stderr

    return run
